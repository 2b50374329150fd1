//! One of gpumem's threads, which ends on request. Some programs must have a single thread.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::{Duration, Instant};

use crate::sys::{kernel, lock};

const STARTING: i32 = -1;

pub struct Worker {
    /// The id of the last thread that was started.
    thread: AtomicI32,
    must_end: AtomicU32,
}

impl Worker {
    pub const fn new() -> Self {
        Self { thread: AtomicI32::new(0), must_end: AtomicU32::new(0) }
    }

    /// `run` must begin by calling [`Worker::arrive`]. `may_start` is asked once the thread counts as
    /// there.
    pub fn start(
        &self,
        name: &CStr,
        stack_bytes: usize,
        may_start: impl FnOnce() -> bool,
        run: extern "C" fn(*mut c_void) -> *mut c_void,
    ) {
        self.must_end.store(0, SeqCst);
        self.thread.store(STARTING, SeqCst);
        if !may_start() || !kernel::spawn(name, stack_bytes, run) {
            self.forget();
        }
    }

    pub fn arrive(&self) {
        self.thread.store(kernel::thread_id(), SeqCst);
    }

    /// Sleeps for at most this long, and returns whether the thread must end.
    pub fn rest(&self, longest: Duration) -> bool {
        lock::sleep_while_zero(&self.must_end, longest);
        self.must_end.load(SeqCst) != 0
    }

    /// Declines a request to end.
    pub fn stay(&self) {
        self.must_end.store(0, SeqCst);
    }

    pub fn is_there(&self) -> bool {
        match self.thread.load(SeqCst) {
            0 => false,
            id => id == STARTING || kernel::has_thread(id),
        }
    }

    /// Asks the thread to end, and waits for that.
    pub fn end(&self, patience: Duration) {
        self.must_end.store(1, SeqCst);
        lock::wake(&self.must_end);
        let began = Instant::now();
        while self.is_there() && self.must_end.load(SeqCst) != 0 && began.elapsed() < patience {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    pub fn forget(&self) {
        self.thread.store(0, SeqCst);
    }
}
