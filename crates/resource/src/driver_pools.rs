//! The driver's stream-ordered pools, which grow and shrink with no call that says by how much.

use gpumem_cuda::driver;
use gpumem_ledger::{Change, Pool};
use gpumem_record::Space;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, Tracker};

use crate::limits::{LIMITS, Policy};

/// Finds out what a space's idle pools have given back by themselves.
pub fn refresh(inside: &ReentrancyGuard, space: Space) {
    for_each_idle(inside, space, |_| {});
}

/// Makes a space's pools give back what they can. Returns whether any was idle.
pub fn trim(inside: &ReentrancyGuard, space: Space) -> bool {
    for_each_idle(inside, space, driver::trim_pool)
}

fn for_each_idle(inside: &ReentrancyGuard, space: Space, change: impl Fn(Pool)) -> bool {
    let _turn = LIMITS.turn();
    let is_limited = (LIMITS.policy)(space) != Policy::Unlimited;
    let pools = match is_limited {
        true => LIMITS.with(|counters| counters.blocks.idle_pools(space)),
        false => tracker::with(inside, |tracker| tracker.cuda.idle_pools(space)),
    };
    for &pool in pools.iter().flatten() {
        change(pool);
        let Some(bytes) = driver::pool_reserved_bytes(pool) else { continue };
        let reading = Change::PoolRead(pool, bytes);
        if is_limited {
            LIMITS.with(|counters| {
                counters.apply(reading);
                LIMITS.publish(counters);
            });
        }
        tracker::with(inside, |Tracker { cuda, accounts, .. }| cuda.apply(accounts, reading));
    }
    pools.is_some_and(|pools| !pools.is_empty())
}
