//! The limits: whether a request may go ahead, and what follows when it may not.

pub mod device;
pub mod host;

use gpumem_ledger::Allocator;
use gpumem_record::{Failure, Kind, LimitState, Space};
use gpumem_settings::OnLimit;

use crate::pool::maintenance;
use crate::sys::thread::ReentrancyGuard;
use crate::tracker::{self, Request};
use crate::{config, driver, process};

/// A request that was not served, or that passed a limit which only warns.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub space: Space,
    pub kind: Kind,
    pub bytes: u64,
    /// False if the caller may yet retry with less.
    pub is_final: bool,
    pub limit: Option<LimitState>,
    pub was_allowed: bool,
    /// It was gpumem's pool that had no room.
    pub is_pooled: bool,
    pub users_limit: Option<LimitState>,
    /// The allocator whose slabs had no room.
    pub allocator: Option<Allocator>,
}

pub fn on_limit() -> OnLimit {
    config::get().map_or(OnLimit::Fail, |config| config.settings.on_limit)
}

impl Refusal {
    pub fn new(space: Space, bytes: u64) -> Self {
        Self {
            space,
            kind: Kind::Block,
            bytes,
            is_final: false,
            limit: None,
            was_allowed: false,
            is_pooled: false,
            users_limit: None,
            allocator: None,
        }
    }

    /// For a request to the driver. TensorFlow's allocators try again, and only their last answer
    /// is entered.
    pub fn enter_unless_tensorflows(self, inside: &ReentrancyGuard) {
        if inside.thread.slab_allocator.get() != 0 || inside.thread.in_tensor_allocator.get() {
            inside.thread.refused.set(self.space);
        } else {
            self.enter(inside);
        }
    }

    /// Enters it in the ledger, and saves, reports or aborts as the settings say.
    #[inline(never)]
    pub fn enter(self, inside: &ReentrancyGuard) {
        let Self { space, kind, bytes, was_allowed, allocator, .. } = self;
        let device_free_bytes = (space != Space::Host).then(|| driver::free_bytes(space)).flatten();
        let pooled = self.is_pooled.then(|| maintenance::backed_ranges(inside, space)).flatten();
        let aborts = tracker::with_stack(inside, |tracker, stack| {
            // The device itself may have had less room than its limit.
            let is_binding = |limit: &LimitState| {
                on_limit() != OnLimit::Warn
                    && limit.free_bytes() < device_free_bytes.unwrap_or(0).max(bytes)
            };
            let limit = self.limit.or_else(|| tracker.limit_state(space).filter(is_binding));
            let failure = tracker.failure(Request { space, kind, stack }, bytes);
            let pool = tracker.accounts.usage(space).pool.filter(|_| self.is_pooled);
            let slabs = allocator.map(|own| tracker.slabs.map(own));
            let failure = Failure {
                device_free_bytes,
                largest_hole_bytes: allocator.map(|own| tracker.slabs.largest_hole_bytes(own)),
                map: slabs.or(pooled.map(|own| tracker.cuda.pool_map(&own))).unwrap_or_default(),
                limit,
                was_allowed,
                pool,
                users_limit: self.users_limit,
                ..failure
            };
            let aborts = limit.is_some() && on_limit() == OnLimit::Abort;
            match self.is_final || aborts {
                true => tracker.failures.fail(failure),
                false => {
                    tracker.failures.refuse(&tracker.accounts, space, inside.thread.id(), failure)
                }
            }
            aborts
        });
        if tracker::is_own_process() {
            match aborts {
                Some(true) => process::abort_at_limit(inside),
                _ => process::keep_up(inside, true),
            }
        }
    }
}
