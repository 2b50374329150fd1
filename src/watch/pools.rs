//! The driver's stream-ordered pools, which grow and shrink with no call that says by how much.

use gpumem_ledger::Pool;
use gpumem_record::Space;

use crate::driver;
use crate::sys::lock::{Guard, Lock};
use crate::sys::thread::{self, ReentrancyGuard};
use crate::tracker::{self, Tracker};

static TURNS: Lock<()> = Lock::allowing_signals(());

/// Under a limit, a thread holds this from its estimate of a pool's growth until it has read the
/// pool again, and while it trims or destroys one.
pub struct Turn(Option<Guard<'static, ()>>);

impl Turn {
    pub fn take() -> Self {
        let is_new = !thread::current().has_pools_turn.get();
        let guard = is_new.then(|| TURNS.lock(tracker::is_own_process)).flatten();
        thread::current().has_pools_turn.set(!is_new || guard.is_some());
        Self(guard)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.0.is_some() {
            thread::current().has_pools_turn.set(false);
        }
    }
}

/// # Safety
/// As for [`Lock::start_afresh`].
pub unsafe fn start_in_child() {
    // SAFETY: the caller's contract.
    unsafe { TURNS.start_afresh(()) };
}

/// Reads a pool's reserve, and runs `then` along with entering it.
pub fn refresh(inside: &ReentrancyGuard, pool: Pool, then: impl FnOnce(&mut Tracker)) {
    let bytes = driver::pool_reserved_bytes(pool);
    tracker::with(inside, |tracker| {
        if let Some(bytes) = bytes {
            tracker.cuda.set_pool_reserved(&mut tracker.accounts, pool, bytes);
        }
        then(tracker);
    });
}

/// Finds out what a space's idle pools have given back by themselves.
pub fn refresh_idle(inside: &ReentrancyGuard, space: Space) {
    for_each_idle(inside, space, |_| {});
}

/// Makes a space's pools give back what they can. Returns whether any was idle.
pub fn trim(inside: &ReentrancyGuard, space: Space) -> bool {
    for_each_idle(inside, space, driver::trim_pool)
}

fn for_each_idle(inside: &ReentrancyGuard, space: Space, change: impl Fn(Pool)) -> bool {
    let _turn = Turn::take();
    let pools = tracker::with(inside, |tracker| tracker.cuda.idle_pools(space)).unwrap_or_default();
    for &pool in &pools {
        change(pool);
        refresh(inside, pool, |tracker| tracker.publish_claims());
    }
    !pools.is_empty()
}
