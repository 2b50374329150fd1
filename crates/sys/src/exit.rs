//! What runs as a thread or the process ends.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::fork;

/// How long an exit waits for work of [`unless_exiting`].
const PATIENCE: Duration = Duration::from_secs(2);

static IS_WORKING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub type Handler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: Handler, library: *mut c_void) -> c_int;
}

/// Handlers that are registered before `main` and for no library run after every destructor.
pub fn run_last(at_exit: extern "C" fn(c_int, *mut c_void), at_quick_exit: Handler) {
    // SAFETY: the handlers are in this library, which is never unloaded.
    unsafe {
        on_exit(at_exit, ptr::null_mut());
        __cxa_at_quick_exit(at_quick_exit, ptr::null_mut());
    }
}

/// A handler for threads that end without ending the process.
#[derive(Clone, Copy)]
pub struct ThreadEnd(libc::pthread_key_t);

impl ThreadEnd {
    pub fn new(handler: Handler) -> Option<Self> {
        let mut key = 0;
        // SAFETY: the handler is in this library, which is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(handler)) } == 0).then_some(Self(key))
    }

    /// Has the handler run for this thread.
    pub fn arm(self) {
        // SAFETY: the key is live. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(self.0, ptr::dangling()) };
    }
}

/// Handlers run last to first, so this closes [`unless_exiting`] before any that exists by now.
pub fn stop_work_first() {
    extern "C" fn stop() {
        IS_EXITING.store(true, SeqCst);
        let began = Instant::now();
        while fork::is_own_process() && IS_WORKING.load(SeqCst) && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the handler is in this library, which is never unloaded.
    unsafe { libc::atexit(stop) };
}

/// For one thread's calls to libraries, which must not be called while their destructors run.
pub fn unless_exiting(work: impl FnOnce()) {
    IS_WORKING.store(true, SeqCst);
    if !IS_EXITING.load(SeqCst) {
        work();
    }
    IS_WORKING.store(false, SeqCst);
}

pub fn start_in_child(_: &fork::Child) {
    IS_WORKING.store(false, SeqCst);
}
