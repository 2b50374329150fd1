//! Lets a file that a shell passes as a pipe, as in `<(...)`, be read by more than one process.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// More than any file of settings may have.
const MAX_BYTES: u64 = 1 << 20;

pub fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|about| about.file_type().is_fifo())
}

/// If the path of a pipe names one of this process's descriptors, replaces that with a file
/// in memory that has the pipe's content. Call this before `main`.
pub fn make_rereadable(path: &Path) -> Option<()> {
    let number = ["/dev/fd", "/proc/self/fd"].iter().find_map(|own| path.strip_prefix(own).ok());
    let number =
        number.map_or((path == "/dev/stdin").then_some(0), |own| own.to_str()?.parse().ok())?;
    // SAFETY: the name ends in a nul, and the descriptor is new.
    let mut copy = unsafe {
        let descriptor = libc::memfd_create(c"settings".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    io::copy(&mut File::open(path).ok()?.take(MAX_BYTES), &mut copy).ok()?;
    // SAFETY: the pipe was passed for gpumem to read, and the program has not begun.
    (unsafe { libc::dup2(copy.as_raw_fd(), number) } >= 0).then_some(())
}
