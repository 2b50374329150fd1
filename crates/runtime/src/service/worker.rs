//! A thread that sleeps until it is roused, and ends on request. Some programs must have a single thread.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::{Duration, Instant};

use gpumem_sys::{kernel, lock};

const STARTING: i32 = -1;
const ROUSED: u32 = 1;
const MUST_END: u32 = 2;

pub struct Worker {
    /// The id of the last thread that was started.
    thread: AtomicI32,
    requests: AtomicU32,
}

pub struct Waking {
    pub was_roused: bool,
    pub must_end: bool,
}

impl Worker {
    pub const fn new() -> Self {
        Self { thread: AtomicI32::new(0), requests: AtomicU32::new(0) }
    }

    /// Returns whether it started. `run` must begin by calling [`Worker::arrive`]. `may_start` is asked
    /// once the thread counts as there.
    pub fn start(
        &self,
        name: &CStr,
        stack_bytes: usize,
        may_start: impl FnOnce() -> bool,
        run: extern "C" fn(*mut c_void) -> *mut c_void,
    ) -> bool {
        self.requests.store(ROUSED, SeqCst);
        self.thread.store(STARTING, SeqCst);
        let has_started = may_start() && kernel::spawn(name, stack_bytes, run);
        if !has_started {
            self.forget();
        }
        has_started
    }

    pub fn arrive(&self) {
        self.thread.store(kernel::thread_id(), SeqCst);
    }

    pub fn rouse(&self) {
        self.request(ROUSED);
    }

    /// Sleeps for at most this long.
    pub fn rest(&self, longest: Duration) -> Waking {
        lock::sleep_while_zero(&self.requests, longest);
        let requests = self.requests.fetch_and(!ROUSED, SeqCst);
        Waking { was_roused: requests & ROUSED != 0, must_end: requests & MUST_END != 0 }
    }

    pub fn must_end(&self) -> bool {
        self.requests.load(SeqCst) & MUST_END != 0
    }

    /// Declines a request to end.
    pub fn stay(&self) {
        self.requests.fetch_and(!MUST_END, SeqCst);
    }

    pub fn is_there(&self) -> bool {
        match self.thread.load(SeqCst) {
            0 => false,
            id => id == STARTING || kernel::has_thread(id),
        }
    }

    /// Asks the thread to end, and waits for that.
    pub fn end(&self, patience: Duration) {
        self.request(MUST_END);
        let began = Instant::now();
        while self.is_there()
            && self.requests.load(SeqCst) & MUST_END != 0
            && began.elapsed() < patience
        {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    pub fn forget(&self) {
        self.thread.store(0, SeqCst);
    }

    fn request(&self, request: u32) {
        self.requests.fetch_or(request, SeqCst);
        lock::wake(&self.requests);
    }
}
