//! Standard error, as long as descriptor 2 still is that.

use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::sync::OnceLock;

use crate::fork::Child;
use crate::lock::Lock;
use crate::{kernel, thread};

#[derive(Clone, Copy, PartialEq)]
struct Identity {
    device: u64,
    inode: u64,
    kind: u32,
}

static AT_START: OnceLock<Option<Identity>> = OnceLock::new();

/// What a thread with no standard error has to say, until one of the program's says it.
static OUTBOX: Lock<String> = Lock::new(String::new());

pub fn start_in_child(child: &Child) {
    OUTBOX.start_afresh(child, String::new());
}

pub fn remember() {
    AT_START.get_or_init(|| identity(libc::STDERR_FILENO));
}

pub fn write(text: &str) {
    if thread::current().is_mute.get() {
        OUTBOX.with(|outbox| outbox.push_str(text));
    } else {
        flush();
        let _ = write_now(text);
    }
}

pub fn flush() {
    if let Some(text) = OUTBOX.with(std::mem::take).filter(|text| !text.is_empty()) {
        let _ = write_now(&text);
    }
}

fn write_now(text: &str) -> io::Result<()> {
    if !is_for_messages() {
        return Err(io::Error::other("the program has closed standard error"));
    }
    // SAFETY: the descriptor is open, and is never closed through this handle.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    kernel::without_write_signals(|| file.write_all(text.as_bytes()))
}

/// A program that closes every descriptor gets number 2 back for a data file or a socket. A new
/// file there is taken for a log only if it is appended to, or is standard output as well.
fn is_for_messages() -> bool {
    let Some(now) = identity(libc::STDERR_FILENO) else { return false };
    // SAFETY: this only reads the descriptor's flags.
    let appends =
        || unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFL) } & libc::O_APPEND != 0;
    AT_START.get().is_none_or(|&then| then == Some(now))
        || !matches!(now.kind, libc::S_IFREG | libc::S_IFSOCK)
        || identity(libc::STDOUT_FILENO) == Some(now)
        || appends()
}

fn identity(descriptor: i32) -> Option<Identity> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: fstat fills the struct when it succeeds.
    let status = unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init())
    }?;
    Some(Identity {
        device: status.st_dev,
        inode: status.st_ino,
        kind: status.st_mode & libc::S_IFMT,
    })
}
