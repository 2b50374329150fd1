//! The one tracker, and its lock.
//!
//! Whoever holds the lock calls neither the program's allocator nor the loader, so it can be taken
//! under any lock of theirs. Taking it drains the threads' buffers, so the holder sees every event
//! that has been noted.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_record::NativeFrame;
use gpumem_stacks::NativeStack;
use gpumem_sys::arch::Rule;
use gpumem_sys::fork::{self, Child};
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{cache, own_heap};

use crate::config::Config;
use crate::{Tracker, buffers, store_watch};

static TRACKER: Lock<Option<Tracker>> = Lock::new(None);
static STOPPED: AtomicBool = AtomicBool::new(false);

pub fn start(config: &'static Config) {
    fork::claim();
    cache::forget_all();
    TRACKER.with(|tracker| *tracker = Some(Tracker::new(config)));
}

/// A forked child has empty ledgers.
pub fn start_in_child(child: &Child, config: &'static Config) {
    buffers::start_in_child(child);
    store_watch::start_in_child();
    config.frameworks.iter().for_each(|framework| framework.start_in_child(child));
    TRACKER.start_afresh(child, None);
    start(config);
}

/// Nothing is tracked from now on.
pub fn stop() {
    STOPPED.store(true, Relaxed);
}

/// The ledgers do not grow once the kernel has refused gpumem memory.
#[inline]
pub fn is_stopped() -> bool {
    STOPPED.load(Relaxed) || own_heap::is_exhausted()
}

/// Runs `work` on the tracker, unless tracking has not begun or has stopped.
pub fn with<T>(inside: &ReentrancyGuard, work: impl FnOnce(&mut Tracker) -> T) -> Option<T> {
    if is_stopped() { None } else { with_even_if_exhausted(inside, work) }
}

pub fn with_even_if_exhausted<T>(
    _: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker) -> T,
) -> Option<T> {
    if STOPPED.load(Relaxed) {
        return None;
    }
    let mut tracker = TRACKER.lock()?;
    // It may have been stopped by the thread that held the lock.
    let tracker = tracker.as_mut().filter(|_| !STOPPED.load(Relaxed))?;
    // The panic hook has said why, and has stopped the tracker.
    catch_unwind(AssertUnwindSafe(|| {
        tracker.drain();
        work(tracker)
    }))
    .ok()
}

/// [`with`], for a hook that needs nothing else.
pub fn enter<T>(work: impl FnOnce(&mut Tracker) -> T) -> Option<T> {
    with(&ReentrancyGuard::enter()?, work)
}

/// [`enter`], at less cost, unless that would mean waiting or draining. `work` changes only the
/// plain calls in flight. It makes no system call, and neither allocates nor panics.
#[inline(always)]
pub fn try_briefly<T>(work: impl FnOnce(&mut Tracker) -> Option<T>) -> Option<T> {
    thread::current().briefly_inside(|| {
        let mut tracker = TRACKER.try_lock()?;
        let tracker = tracker.as_mut().filter(|_| !STOPPED.load(Relaxed))?;
        (!buffers::depend_on(&tracker.calls)).then(|| work(tracker))?
    })
}

/// Fills an empty stack. It takes the lock only for an address that it has not seen.
#[inline(always)]
pub fn unwind(inside: &ReentrancyGuard, stack: &mut NativeStack) -> Option<()> {
    (fork::is_claimed() && !is_stopped()).then_some(())?;
    stack.capture(inside, describe);
    Some(())
}

/// [`with`], and the native stack, which is unwound before the lock is taken.
#[inline(always)]
pub fn with_stack<T>(
    inside: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker, &NativeStack) -> T,
) -> Option<T> {
    let mut stack = NativeStack::default();
    unwind(inside, &mut stack)?;
    with(inside, |tracker| work(tracker, &stack))
}

/// [`unwind`], for a device call, which may fall back on libgcc's unwinder.
#[inline(always)]
pub(crate) fn unwind_whole(inside: &ReentrancyGuard, stack: &mut NativeStack) -> Option<()> {
    unwind(inside, stack).map(|()| stack.complete(describe))
}

#[cold]
fn describe(address: usize) -> Option<(Rule, NativeFrame)> {
    with(&ReentrancyGuard::again(), |tracker| tracker.modules.describe(address))
}
