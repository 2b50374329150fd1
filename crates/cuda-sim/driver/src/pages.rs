//! The pages that stand in for device memory.

use std::sync::LazyLock;

use crate::api::{Error, Outcome};

/// Untouched pages cost nothing, so a large device fits a small machine.
const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A range of addresses, given back when dropped.
pub struct Pages {
    pub start: u64,
    bytes: u64,
}

/// The file behind physical memory, so that two mappings of it are the same bytes.
static FILE: LazyLock<i32> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and the descriptor is new.
    unsafe {
        let file = libc::memfd_create(c"cuda-sim".as_ptr(), libc::MFD_CLOEXEC);
        assert_eq!(libc::ftruncate(file, 1 << 60), 0, "the kernel has memfd_create");
        file
    }
});

/// Gives the kernel back a part of physical memory.
pub fn discard(offset: u64, bytes: u64) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: it takes no pointer.
    unsafe { libc::fallocate(*FILE, mode, offset as i64, bytes as i64) };
}

impl Pages {
    pub fn new(bytes: u64) -> Outcome<Self> {
        Self::with_protection(bytes, libc::PROT_READ | libc::PROT_WRITE)
    }

    /// Addresses that fault until [`Pages::map`] puts something behind them.
    pub fn reserve(bytes: u64) -> Outcome<Self> {
        Self::with_protection(bytes, libc::PROT_NONE)
    }

    /// Puts physical memory from an offset on behind some of these addresses, or nothing.
    pub fn map(&self, start: u64, bytes: u64, offset: Option<u64>) {
        assert!(self.contains(start) && self.contains(start + bytes - 1));
        let (protection, flags, file) = match offset {
            Some(_) => (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, *FILE),
            None => (libc::PROT_NONE, FLAGS, -1),
        };
        let (flags, offset) = (flags | libc::MAP_FIXED, offset.unwrap_or(0) as i64);
        // SAFETY: the range is this value's own.
        let placed =
            unsafe { libc::mmap(start as _, bytes as usize, protection, flags, file, offset) };
        assert_eq!(placed as u64, start, "the kernel has room for another mapping");
    }

    fn with_protection(bytes: u64, protection: i32) -> Outcome<Self> {
        // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, protection, FLAGS, -1, 0) };
        if start == libc::MAP_FAILED {
            Err(Error::OutOfMemory)
        } else {
            Ok(Self { start: start as u64, bytes })
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own.
        unsafe { libc::munmap(self.start as _, self.bytes as usize) };
    }
}
