//! A mutex that needs no heap, and that a forked child can replace.
//!
//! The program's signal handlers wait while a thread holds one, since a handler may stop its thread
//! or jump away.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::fork::{self, Child};
use crate::thread;

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;
const SPINS: usize = 200;
/// The thread that was woken may have been stopped by a signal before it could wake the next.
const RETRY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };

/// The state comes first, to share a cache line with the start of the value.
#[repr(C)]
pub struct Lock<T> {
    state: AtomicU32,
    allows_signals: bool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// It lends `T` out, so it may be shared only if `T` may, and it stays on its thread.
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<*mut T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), allows_signals: false, value: UnsafeCell::new(value) }
    }

    /// For a lock that is held while the device is waited for, which a signal must not outwait.
    pub const fn allowing_signals(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), allows_signals: true, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.guard_if(|| self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok())
    }

    #[inline(always)]
    fn guard_if(&self, acquire: impl FnOnce() -> bool) -> Option<Guard<'_, T>> {
        let count = u32::from(!self.allows_signals);
        thread::current().hold_signals(count);
        if acquire() {
            return Some(Guard(self, PhantomData));
        }
        thread::current().release_signals(count);
        None
    }

    /// Takes the lock. It gives up in a child of `vfork` or `clone`, which may lack the holder.
    #[inline(always)]
    pub fn lock(&self) -> Option<Guard<'_, T>> {
        self.lock_while(|| !fork::is_foreign())
    }

    /// Runs `work` under the lock.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.lock().map(|mut value| work(&mut value))
    }

    /// Takes the lock. Before each sleep it asks `worth_waiting`, and gives up on a no.
    #[inline(always)]
    pub fn lock_while(&self, worth_waiting: impl Fn() -> bool) -> Option<Guard<'_, T>> {
        self.try_lock().or_else(|| self.wait_and_lock(worth_waiting))
    }

    #[cold]
    #[inline(never)]
    fn wait_and_lock(&self, worth_waiting: impl Fn() -> bool) -> Option<Guard<'_, T>> {
        for _ in 0..SPINS {
            if let Some(guard) =
                (self.state.load(Relaxed) == FREE).then(|| self.try_lock()).flatten()
            {
                return Some(guard);
            }
            std::hint::spin_loop();
        }
        loop {
            if let Some(guard) = self.guard_if(|| self.state.swap(AWAITED, Acquire) == FREE) {
                return Some(guard);
            }
            worth_waiting().then_some(())?;
            futex(&self.state, libc::FUTEX_WAIT, AWAITED, Some(&RETRY));
        }
    }

    /// Frees the lock and replaces its value. The old one may be half written, so it is not
    /// dropped.
    pub fn start_afresh(&self, _: &Child, value: T) {
        // SAFETY: the child's one thread holds no guard.
        unsafe { self.value.get().write(value) };
        self.state.store(FREE, Release);
    }

    /// Frees the lock and keeps its value, which a thread of the parent may have been changing.
    pub fn take_over(&self, _: &Child)
    where
        T: Copy,
    {
        self.state.store(FREE, Release);
    }
}

/// It may return early.
pub fn sleep_while_zero(word: &AtomicU32, longest: Duration) {
    let time =
        libc::timespec { tv_sec: longest.as_secs() as i64, tv_nsec: longest.subsec_nanos().into() };
    futex(word, libc::FUTEX_WAIT, 0, Some(&time));
}

#[cold]
#[inline(never)]
pub fn wake(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, 1, None);
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
    let operation = i64::from(operation | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the word and the timeout outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, u64::from(value), timeout) };
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if self.0.state.swap(FREE, Release) == AWAITED {
            wake(&self.0.state);
        }
        thread::current().release_signals(u32::from(!self.0.allows_signals));
    }
}
