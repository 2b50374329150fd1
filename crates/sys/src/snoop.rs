//! Reads this process's memory through the kernel, so that a stale address is an error and no fault.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::{kernel, procfs};

pub struct Snoop {
    /// A seccomp filter may kill a process that calls `process_vm_readv`, and cannot be asked whether
    /// it would. So under any filter, memory is read from this file.
    file: Option<File>,
    thread: i32,
    /// Reading what a device backs could move its pages or touch its registers.
    devices: Vec<Range<usize>>,
}

impl Snoop {
    /// `None` if the kernel does not let this thread read its own process.
    pub fn open() -> Option<Self> {
        let status = procfs::read_text("/proc/thread-self/status");
        let is_filtered = status.is_empty() || procfs::number_after(&status, "Seccomp:") > Some(0);
        let file = if is_filtered { Some(File::open("/proc/thread-self/mem").ok()?) } else { None };
        let maps = procfs::Maps::own();
        let devices = maps.regions().filter(|region| region.path.starts_with(b"/dev/"));
        let devices = devices.map(|region| region.range).collect();
        let snoop = Self { file, thread: kernel::thread_id(), devices };
        let (known, mut read) = ([1u8], [0]);
        (snoop.read(known.as_ptr().addr(), &mut read) && read == known).then_some(snoop)
    }

    /// Fills all of `buffer`, or returns false. It changes `errno`.
    pub fn read(&self, address: usize, buffer: &mut [u8]) -> bool {
        let next = self.devices.partition_point(|device| device.end <= address);
        if self
            .devices
            .get(next)
            .is_some_and(|own| own.start < address.saturating_add(buffer.len()))
        {
            return false;
        }
        if let Some(file) = &self.file {
            return file.read_exact_at(buffer, address as u64).is_ok();
        }
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
        // SAFETY: the kernel writes only to `buffer`, and checks every address that it reads.
        let count = unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) };
        count == buffer.len() as isize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_mapped_is_read_and_what_is_not_is_refused() {
        let (snoop, text, mut buffer) = (Snoop::open().unwrap(), *b"holders", [0; 7]);
        assert!(snoop.read(text.as_ptr().addr(), &mut buffer) && buffer == text);
        assert!(!snoop.read(8, &mut buffer) && !snoop.read(usize::MAX - 3, &mut buffer));
    }
}
