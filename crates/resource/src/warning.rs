//! A device or pinned limit under `GPUMEM_ON_LIMIT=warn`. It refuses nothing, and is held against
//! what is in use: tensors, and not the slab or pool that they lie in. So it reads the ledger.

use gpumem_cuda::{Demand, Request};
use gpumem_record::{Kind, Space};
use gpumem_settings::OnLimit;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{AllocatorMarks, config};

use crate::limits::{self, LIMITS, capped_space};
use crate::{Refusal, device_limit, driver_pools, pool};

#[inline]
pub fn is_on() -> bool {
    limits::are_on() && limits::on_limit() == OnLimit::Warn
}

/// Called before a block in a slab or in gpumem's pool is entered.
pub fn check(inside: &ReentrancyGuard, space: Space, kind: Kind, bytes: u64) {
    if is_on() && !fits(inside, space, bytes) {
        warn(inside, space, kind, bytes);
    }
}

/// Called before a request goes to the driver.
pub(crate) fn check_request(inside: &ReentrancyGuard, request: &Request, demand: Demand) {
    if !is_on()
        || demand.bytes == 0
        || AllocatorMarks::slab_owner().is_some()
        || request.is_captured()
    {
        return;
    }
    let has_room = || {
        let growth_bytes =
            LIMITS.with(|counters| counters.growth_bytes(demand)).filter(|_| !pool::is_on());
        fits(inside, demand.space, growth_bytes.unwrap_or(demand.bytes))
    };
    let fits = has_room() || driver_pools::trim(inside, capped_space(demand.space)) && has_room();
    if !fits {
        warn(inside, demand.space, AllocatorMarks::kind(), demand.bytes);
    }
}

/// Tells the group what this process has in use.
#[inline]
pub(crate) fn publish() {
    if is_on() && config::get().is_some_and(|config| config.settings.group.is_some()) {
        let inside = ReentrancyGuard::again();
        let spaces = LIMITS.with(|counters| Vec::from_iter(counters.caps.keys().copied()));
        spaces.into_iter().flatten().for_each(|space| _ = fits(&inside, space, 0));
    }
}

fn fits(inside: &ReentrancyGuard, space: Space, bytes: u64) -> bool {
    let in_use_bytes = device_limit::in_use_bytes(inside, space);
    let fits = LIMITS.with(|counters| {
        let cap = counters.cap(space)?;
        let own_bytes = in_use_bytes? + cap.overhead_bytes;
        cap.share.set(own_bytes);
        Some(bytes == 0 || cap.share.raise(own_bytes.saturating_add(bytes), 0))
    });
    fits.flatten() != Some(false)
}

/// Reports the first request that passes the limit.
fn warn(inside: &ReentrancyGuard, space: Space, kind: Kind, bytes: u64) {
    let has_warned =
        LIMITS.with(|counters| Some(std::mem::replace(&mut counters.cap(space)?.has_warned, true)));
    if has_warned == Some(Some(false))
        && let limit @ Some(_) = device_limit::state(inside, space)
    {
        Refusal { kind, limit, is_final: true, was_allowed: true, ..Refusal::new(space, bytes) }
            .enter(inside);
    }
}
