//! The program's memory. A function that trusts an address is unsafe, or takes a proof.

use std::marker::PhantomData;
use std::ops::Range;

use crate::kernel::{self, SMALLEST_PAGE_BYTES};
use crate::{extent, thread};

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
    let page = address & !(SMALLEST_PAGE_BYTES - 1);
    // SAFETY: the kernel copies the new mask in before it refuses the invalid first argument, so
    // the call changes nothing, and its error says whether the copy worked.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1i64, page, 0usize, 8usize) };
    page != 0 && kernel::errno() == libc::EINVAL
}

/// The size of the resident pages that a range touches, or `None` if it is not all mapped. It
/// changes `errno`.
pub fn resident_bytes(range: Range<u64>) -> Option<u64> {
    const CHUNK_PAGES: usize = 16 << 10;
    let page_bytes = kernel::page_bytes();
    let (start, end) = (range.start as usize & !(page_bytes - 1), range.end as usize);
    let (mut flags, mut pages) = (Vec::<u8>::new(), 0);
    flags.try_reserve_exact(CHUNK_PAGES).ok()?;
    for chunk in (start..end).step_by(CHUNK_PAGES * page_bytes) {
        flags.resize((end - chunk).div_ceil(page_bytes).min(CHUNK_PAGES), 0);
        // SAFETY: the kernel only looks the pages up, and writes one byte for each to `flags`.
        let status =
            unsafe { libc::mincore(chunk as _, flags.len() * page_bytes, flags.as_mut_ptr()) };
        (status == 0).then_some(())?;
        pages += flags.iter().map(|flag| u32::from(flag & 1)).sum::<u32>() as usize;
    }
    Some((pages * page_bytes) as u64)
}

/// Copies bytes that may not be mapped.
pub fn try_read<const N: usize>(address: usize) -> Option<[u8; N]> {
    const { assert!(N > 0 && N <= SMALLEST_PAGE_BYTES) };
    let last = address.checked_add(N - 1)?;
    let can_read = |address| extent::is_own(thread::current(), address) || is_readable(address);
    let readable = can_read(address)
        && (address / SMALLEST_PAGE_BYTES == last / SMALLEST_PAGE_BYTES || can_read(last));
    // SAFETY: both pages that the range can touch have been read.
    readable.then(|| unsafe { read(address) })
}

/// Appends the bytes up to a nul, or the first `most` of them, as far as they are mapped. Returns
/// whether they all are.
pub fn copy_text(address: usize, most: usize, text: &mut Vec<u8>) -> bool {
    let (mut next, end) = (address, address.saturating_add(most));
    while next < end {
        if !is_readable(next) {
            return false;
        }
        let room = (SMALLEST_PAGE_BYTES - next % SMALLEST_PAGE_BYTES).min(end - next);
        // SAFETY: the kernel has just read this page.
        let part = unsafe { bytes(next, libc::strnlen(next as _, room)) };
        text.extend_from_slice(part);
        if part.len() < room {
            break;
        }
        next += room;
    }
    true
}

/// Where the program has asked a call to store an integer. It may be null.
#[derive(Clone, Copy)]
pub struct Place<'a, T>(usize, PhantomData<&'a mut T>);

impl<T: Copy + Into<u64>> Place<'_, T> {
    pub const NULL: Self = Self(0, PhantomData);

    /// # Safety
    /// `address` is null, or a `T` may be read and written there for as long as the result lives.
    pub unsafe fn new(address: u64) -> Self {
        Self(address as usize, PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Zero for a null place.
    pub fn get(self) -> u64 {
        // SAFETY: the contract of `new`.
        if self.is_null() { 0 } else { unsafe { read::<T>(self.0) }.into() }
    }

    pub fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: the contract of `new`.
            unsafe { (self.0 as *mut T).write_unaligned(value) };
        }
    }

    /// [`Place::set`], for a call that the driver has not seen. It would have refused a wild pointer.
    pub fn set_if_mapped(self, value: T) {
        let errno = kernel::errno();
        if is_readable(self.0) {
            self.set(value);
        }
        kernel::set_errno(errno);
    }
}

/// Words that stay readable for as long as this thread lives.
#[derive(Clone, Copy)]
pub struct ThreadWords {
    start: *const usize,
    count: usize,
}

impl ThreadWords {
    /// # Safety
    /// There are `count` such words at `address`.
    pub unsafe fn new(address: usize, count: usize) -> Self {
        Self { start: address as _, count }
    }

    #[inline]
    pub fn address(self) -> usize {
        self.start.addr()
    }

    /// Zero past the end.
    #[inline]
    pub fn get(self, index: usize) -> usize {
        // SAFETY: the contract of `new`.
        if index < self.count { unsafe { self.start.add(index).read_unaligned() } } else { 0 }
    }
}
