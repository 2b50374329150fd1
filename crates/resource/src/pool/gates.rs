//! What the program may be doing at any moment that forbids one of the pool's driver calls.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Synchronising a context spoils a capture in it, whatever the thread's mode.
pub static CAPTURES: Gate = Gate::new();
/// An event must not be touched while its context may be ending.
pub static ENDINGS: Gate = Gate::new();

pub struct Gate {
    closers: AtomicU32,
    passers: AtomicU32,
}

impl Gate {
    const fn new() -> Self {
        Self { closers: AtomicU32::new(0), passers: AtomicU32::new(0) }
    }

    /// Returns once no call is passing. None does until [`Gate::open`].
    pub fn close(&self) {
        self.closers.fetch_add(1, SeqCst);
        while self.passers.load(SeqCst) > 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn open(&self) {
        let _ = self.closers.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }

    pub fn is_closed(&self) -> bool {
        self.closers.load(SeqCst) > 0
    }

    /// Makes a call unless the gate is closed.
    pub fn pass<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        self.passers.fetch_add(1, SeqCst);
        let result = (!self.is_closed()).then(call);
        self.passers.fetch_sub(1, SeqCst);
        result
    }

    pub fn start_in_child(&self) {
        self.closers.store(0, SeqCst);
        self.passers.store(0, SeqCst);
    }
}
