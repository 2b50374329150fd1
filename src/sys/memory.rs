//! Reads of the program's memory.

use std::ops::Range;

use super::kernel::{self, PAGE_BYTES};

/// # Safety
/// `address` is readable and holds a valid `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's contract.
    unsafe { (address as *const T).read_unaligned() }
}

/// # Safety
/// The range is readable, and stays unchanged while the slice is used.
pub unsafe fn bytes<'a>(address: usize, length: usize) -> &'a [u8] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(address as *const u8, length) }
}

/// Asks the kernel whether a page can be read. It changes `errno`.
pub fn is_readable(address: usize) -> bool {
    let page = address & !(PAGE_BYTES - 1);
    // SAFETY: the kernel copies the new mask in before it refuses the invalid first argument, so
    // the call changes nothing, and its error says whether the copy worked.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1i64, page, 0usize, 8usize) };
    page != 0 && kernel::errno() != libc::EFAULT
}

/// The size of the resident pages that a range touches, or `None` if it is not all mapped. It
/// changes `errno`.
pub fn resident_bytes(range: Range<u64>) -> Option<u64> {
    const CHUNK_PAGES: usize = 16 << 10;
    let (start, end) = (range.start as usize & !(PAGE_BYTES - 1), range.end as usize);
    let (mut flags, mut pages) = (Vec::<u8>::new(), 0);
    flags.try_reserve_exact(CHUNK_PAGES).ok()?;
    for chunk in (start..end).step_by(CHUNK_PAGES * PAGE_BYTES) {
        flags.resize((end - chunk).div_ceil(PAGE_BYTES).min(CHUNK_PAGES), 0);
        // SAFETY: the kernel only looks the pages up, and writes one byte for each to `flags`.
        let status =
            unsafe { libc::mincore(chunk as _, flags.len() * PAGE_BYTES, flags.as_mut_ptr()) };
        (status == 0).then_some(())?;
        pages += flags.iter().map(|flag| u32::from(flag & 1)).sum::<u32>() as usize;
    }
    Some((pages * PAGE_BYTES) as u64)
}

/// Copies bytes that may not be mapped.
pub fn try_read<const N: usize>(address: usize) -> Option<[u8; N]> {
    const { assert!(N > 0 && N <= PAGE_BYTES) };
    let readable = is_readable(address) && is_readable(address.checked_add(N - 1)?);
    // SAFETY: the kernel has just read both pages that the range can touch.
    readable.then(|| unsafe { read(address) })
}

/// The bytes up to a nul, or the first `most` of them, if they are mapped.
///
/// # Safety
/// They stay mapped and unchanged while the slice is used.
pub unsafe fn try_text<'a>(address: usize, most: usize) -> Option<&'a [u8]> {
    let mut length = 0;
    while length < most {
        let next = address.checked_add(length)?;
        if length == 0 || next.is_multiple_of(PAGE_BYTES) {
            is_readable(next).then_some(())?;
        }
        // SAFETY: the kernel has just read this page.
        if unsafe { read::<u8>(next) } == 0 {
            break;
        }
        length += 1;
    }
    // SAFETY: each of these bytes was just read.
    Some(unsafe { bytes(address, length) })
}
