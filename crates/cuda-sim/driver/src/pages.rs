//! The pages that stand in for device memory.

use crate::api::{Error, Outcome};

/// Untouched pages cost nothing, so a large device fits a small machine.
const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A range of addresses, given back when dropped.
pub struct Pages {
    pub start: u64,
    bytes: u64,
}

impl Pages {
    pub fn new(bytes: u64) -> Outcome<Self> {
        // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                bytes as usize,
                libc::PROT_READ | libc::PROT_WRITE,
                FLAGS,
                -1,
                0,
            )
        };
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
