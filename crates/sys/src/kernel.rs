//! System calls that go around gpumem's own hooks.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

pub use crate::arch::{SMALLEST_PAGE_BYTES, page_bytes};

#[inline]
pub fn errno() -> c_int {
    // SAFETY: libc gives every thread a valid errno.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(value: c_int) {
    // SAFETY: libc gives every thread a valid errno.
    unsafe { *libc::__errno_location() = value }
}

/// # Safety
/// As for mmap(2).
pub unsafe extern "C" fn mmap(
    address: *mut c_void,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    let [protection, flags, file] = [protection, flags, file].map(i64::from);
    // SAFETY: the caller's contract.
    unsafe { libc::syscall(libc::SYS_mmap, address, bytes, protection, flags, file, offset) as _ }
}

/// # Safety
/// As for munmap(2).
pub unsafe extern "C" fn munmap(address: *mut c_void, bytes: usize) -> c_int {
    // SAFETY: the caller's contract.
    unsafe { libc::syscall(libc::SYS_munmap, address, bytes) as c_int }
}

/// # Safety
/// As for mremap(2).
pub unsafe extern "C" fn mremap(
    old: *mut c_void,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    new: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller's contract.
    unsafe { libc::syscall(libc::SYS_mremap, old, old_bytes, bytes, i64::from(flags), new) as _ }
}

/// # Safety
/// As for mprotect(2).
pub unsafe extern "C" fn mprotect(address: *mut c_void, bytes: usize, protection: c_int) -> c_int {
    // SAFETY: the caller's contract.
    unsafe { libc::syscall(libc::SYS_mprotect, address, bytes, i64::from(protection)) as c_int }
}

/// mlockall(2). Returns whether it succeeded.
pub fn lock_all(flags: c_int) -> bool {
    // SAFETY: locking changes no memory.
    unsafe { libc::syscall(libc::SYS_mlockall, i64::from(flags)) == 0 }
}

/// Locks pages as they are touched and, if asked, touches those that allow it.
pub fn lock(range: Range<usize>, touches: bool) -> bool {
    let lock = |flags: u32| {
        // SAFETY: as above.
        unsafe { libc::syscall(libc::SYS_mlock2, range.start, range.len(), i64::from(flags)) == 0 }
    };
    let is_locked = lock(libc::MLOCK_ONFAULT);
    let _ = is_locked && touches && lock(0);
    is_locked
}

/// Fresh zeroed pages.
pub fn map_pages(bytes: usize) -> Option<NonNull<u8>> {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    let pages = unsafe { mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
    NonNull::new(pages.cast()).filter(|_| pages != libc::MAP_FAILED)
}

/// Makes `label` appear in this process's /proc/PID/maps until it ends or calls exec. The label
/// holds no descriptor and no memory, and forked children do not inherit it.
pub fn show_label(label: &CStr) {
    // SAFETY: the descriptor and the mapping are new, and nothing else refers to them.
    unsafe {
        let file = libc::memfd_create(label.as_ptr(), libc::MFD_CLOEXEC);
        if file >= 0 {
            let page = mmap(ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file, 0);
            libc::madvise(page, 1, libc::MADV_DONTFORK);
            libc::close(file);
        }
    }
}

#[inline]
pub fn clock_ns() -> u64 {
    read_clock_ns(libc::CLOCK_MONOTONIC)
}

/// A clock that is cheap to read, and good to a few milliseconds.
#[inline]
pub fn coarse_clock_ns() -> u64 {
    read_clock_ns(libc::CLOCK_MONOTONIC_COARSE)
}

/// The processor time that all threads have used.
pub fn processor_ns() -> u64 {
    read_clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_processor_ns() -> u64 {
    read_clock_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[inline]
fn read_clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn user_id() -> u32 {
    // SAFETY: it takes no argument, and cannot fail.
    unsafe { libc::geteuid() }
}

/// Starts a detached thread that takes none of the program's signals. Returns whether it could.
pub fn spawn(
    name: &CStr,
    stack_bytes: usize,
    run: extern "C" fn(*mut c_void) -> *mut c_void,
) -> bool {
    let (mut all, mut before, mut thread) = (signal_set(&[]), signal_set(&[]), 0);
    // SAFETY: the sets and attributes are valid, this thread's mask is put back, and the new thread cannot be
    // gone before it is detached.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let mut size = MaybeUninit::uninit();
        libc::pthread_attr_init(size.as_mut_ptr());
        libc::pthread_attr_setstacksize(size.as_mut_ptr(), stack_bytes);
        // The program's thread-local storage is taken from the stack, and may not fit in it.
        let has_started = [size.as_ptr(), ptr::null()]
            .into_iter()
            .any(|size| libc::pthread_create(&mut thread, size, run, ptr::null_mut()) == 0);
        if has_started {
            libc::pthread_setname_np(thread, name.as_ptr());
            libc::pthread_detach(thread);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        has_started
    }
}

pub fn thread_id() -> i32 {
    // SAFETY: it takes no argument, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// An address near the top of the stack that the process started on.
pub fn first_stack_top() -> usize {
    // SAFETY: it only reads what the kernel gave the process. The random bytes are on that stack.
    unsafe { libc::getauxval(libc::AT_RANDOM) as usize }
}

/// Whether this process has a thread of that id.
pub fn has_thread(id: i32) -> bool {
    signal_thread(id, 0)
}

/// Returns whether this process has that thread.
pub fn signal_thread(id: i32, number: c_int) -> bool {
    let [process, id, number] = [std::process::id() as i32, id, number].map(i64::from);
    // SAFETY: it takes any numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, process, id, number) == 0 }
}

/// Gives this thread an empty table of descriptors of its own, on Linux 5.9 or later.
pub fn leave_descriptors() {
    // SAFETY: it closes only this thread's copies.
    unsafe {
        libc::syscall(
            libc::SYS_close_range,
            0i64,
            i64::from(u32::MAX),
            i64::from(libc::CLOSE_RANGE_UNSHARE),
        )
    };
}

/// Sets what any thread does when it touches memory that it may not. `None` is to end the process.
pub fn on_fault(handler: Option<extern "C" fn(c_int)>) {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the handler is in this library, which is never unloaded.
        unsafe { libc::signal(signal, handler.map_or(libc::SIG_DFL, |handler| handler as usize)) };
    }
}

/// Ends the process without running any hook or handler.
pub fn exit_now(status: c_int) -> ! {
    loop {
        // SAFETY: this call does not return.
        unsafe { libc::syscall(libc::SYS_exit_group, i64::from(status)) };
    }
}

/// Runs `work` so that a closed pipe or a file size limit gives it an error, and not the program
/// a signal.
pub fn without_write_signals<T>(work: impl FnOnce() -> T) -> T {
    const SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    let (mut blocked, mut pending) = (signal_set(&[]), signal_set(&[]));
    // SAFETY: the sets are valid, and only this thread's mask changes.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set(&SIGNALS), &mut blocked);
        libc::sigpending(&mut pending);
    }
    let result = work();
    // SAFETY: as above. Only signals that were not pending before are taken.
    unsafe {
        for signal in SIGNALS.into_iter().filter(|&s| libc::sigismember(&pending, s) == 0) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            libc::sigtimedwait(&signal_set(&[signal]), ptr::null_mut(), &at_once);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, ptr::null_mut());
    }
    result
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
