//! How a hook asks for work that is not its own. The runtime, which lies above, does that work.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumem_stacks::NativeStack;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, fork, kernel};

use crate::{Tracker, config};

const POLL_EVERY_NS: u64 = 20_000_000;

static LAST_POLL_NS: AtomicU64 = AtomicU64::new(0);
static MUST_WAIT: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    /// The thread could call `malloc` now.
    Hook,
    /// It may be in a signal handler that interrupted `malloc`.
    Handler,
}

pub trait Supervisor: Sync {
    /// The process will leave a record from now on. This alone is called under the tracker's lock.
    fn begin_to_count(&self);

    /// The program is at work.
    fn poll(&self, inside: &ReentrancyGuard, context: Context);

    /// The program grows faster than its holders are sought.
    fn wait_for_search(&self, inside: &ReentrancyGuard);

    /// The thread holds no lock that starting another would need.
    fn start_service(&self, inside: &ReentrancyGuard);

    /// A refusal has just been entered.
    fn refused(&self, inside: &ReentrancyGuard, must_abort: bool);
}

fn get() -> Option<&'static dyn Supervisor> {
    config::get().map(|config| config.supervisor).filter(|_| fork::is_own_process())
}

/// Hooks call this off their fast path, holding no lock. It usually only reads a clock.
#[inline]
pub fn poll(_: &ReentrancyGuard, context: Context) {
    let (now_ns, last_ns) = (kernel::coarse_clock_ns(), LAST_POLL_NS.load(Relaxed));
    if now_ns.saturating_sub(last_ns) >= POLL_EVERY_NS
        && LAST_POLL_NS.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok()
        && let Some(supervisor) = get()
    {
        supervisor.poll(&ReentrancyGuard::again(), context);
    }
    if MUST_WAIT.load(Relaxed) && MUST_WAIT.swap(false, Relaxed) {
        get().inspect(|supervisor| supervisor.wait_for_search(&ReentrancyGuard::again()));
    }
}

/// The next thread to [`poll`] waits.
pub(crate) fn ask_to_wait() {
    MUST_WAIT.store(true, Relaxed);
}

#[cold]
pub fn start_service(inside: &ReentrancyGuard) {
    get().inspect(|supervisor| supervisor.start_service(inside));
}

/// [`start_service`] from under a heap hook, unless libc, the loader or a wrapper of `malloc` called
/// that hook, or the loader is calling the program back. They may hold a lock that starting a thread needs.
#[cold]
#[inline(never)]
pub fn start_service_if_safe(_: &ReentrancyGuard) {
    let inside = &ReentrancyGuard::again();
    let is_safe = |tracker: &mut Tracker, stack: &NativeStack| {
        stack.frames().first().is_some_and(|frame| !tracker.modules.is_libcs(frame))
            && !tracker.modules.is_under_loaders_lock(stack)
    };
    if allocator::is_hooked_first() && crate::with_stack(inside, is_safe) == Some(true) {
        start_service(inside);
    }
}

pub fn refused(inside: &ReentrancyGuard, must_abort: bool) {
    get().inspect(|supervisor| supervisor.refused(inside, must_abort));
}
