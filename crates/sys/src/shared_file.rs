//! The file that a group's processes map, and the locks on it that show which of them live.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use crate::lock::Lock;
use crate::{kernel, memory};

/// A lock belongs to the open file, which the mapping keeps open until the process ends or calls
/// exec. So no descriptor is needed, for the program to close or a child to inherit.
pub struct SharedFile {
    path: PathBuf,
    identity: (u64, u64),
    /// The file that was mapped, until a slot has been locked through it.
    joining: Lock<Option<File>>,
    pub words: &'static [AtomicU64],
}

impl SharedFile {
    pub fn map(path: PathBuf, words: usize) -> io::Result<Self> {
        let file = options().create(true).mode(0o600).open(&path)?;
        let metadata = file.metadata()?;
        let is_own = metadata.uid() == kernel::user_id();
        if !(is_own && metadata.is_file() && metadata.mode() & 0o077 == 0 && metadata.nlink() == 1)
        {
            return Err(io::Error::other("it is not a private file of this user's"));
        }
        let (descriptor, bytes) = (file.as_raw_fd(), words * size_of::<AtomicU64>());
        // SAFETY: the descriptor is open. Its pages are allocated first, so that touching them
        // cannot raise SIGBUS. Any content is valid for atomic integers, and the
        // mapping is never removed. A forked child lacks it, and so starts afresh.
        let words = unsafe {
            if let error @ 1.. = libc::posix_fallocate(descriptor, 0, bytes as i64) {
                return Err(io::Error::from_raw_os_error(error));
            }
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let start =
                kernel::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, descriptor, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, bytes, libc::MADV_DONTFORK);
            std::slice::from_raw_parts(start.cast(), words)
        };
        let identity = (metadata.dev(), metadata.ino());
        Ok(Self { path, identity, joining: Lock::new(Some(file)), words })
    }

    /// Touching a file that has been cut short would raise SIGBUS, so this puts zeros of the process's
    /// own in the place of one.
    pub fn replace_if_truncated(&self) {
        let (range, errno) = (self.words.as_ptr_range(), kernel::errno());
        if !memory::is_readable(range.end.addr() - 1) && kernel::errno() == libc::EFAULT {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            let (access, bytes) = (libc::PROT_READ | libc::PROT_WRITE, size_of_val(self.words));
            // SAFETY: these pages are the mapping's, whose words may change at any time.
            unsafe { kernel::mmap(range.start as _, bytes, access, flags, -1, 0) };
        }
        kernel::set_errno(errno);
    }

    /// Whether the path no longer leads to the file that was mapped.
    pub fn is_lost(&self) -> bool {
        match fs::symlink_metadata(&self.path) {
            Ok(now) => (now.dev(), now.ino()) != self.identity,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Takes a slot's lock for the rest of this process's life, if it is free.
    pub fn try_hold(&self, slot: usize) -> bool {
        let Some(mut joining) = self.joining.lock() else { return false };
        joining.take_if(|file| lock(file, libc::F_OFD_SETLK, slot).is_some()).is_some()
    }

    /// Calls `unheld` for those of `slots` whose locks are certainly free.
    pub fn find_unheld(&self, slots: &[usize], unheld: impl FnMut(usize)) {
        let is_same =
            |file: &File| file.metadata().is_ok_and(|now| (now.dev(), now.ino()) == self.identity);
        let Some(file) = options().open(&self.path).ok().filter(is_same) else { return };
        let is_unheld = |slot: &usize| lock(&file, libc::F_OFD_GETLK, *slot) == Some(libc::F_UNLCK);
        slots.iter().copied().filter(is_unheld).for_each(unheld);
    }
}

/// It follows no link, and does not wait for the other end of a pipe.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Takes or tests the lock on one byte, without waiting. It returns the type of lock that it found.
fn lock(file: &File, command: i32, byte: usize) -> Option<i32> {
    let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
    let mut range = libc::flock { l_type, l_whence, l_start: byte as i64, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and the pointer is to a local.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) } == 0)
        .then_some(range.l_type.into())
}
