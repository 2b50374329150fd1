//! What follows when a request is not served.

use gpumem_cuda::driver;
use gpumem_ledger::{Allocator, ThreadId};
use gpumem_record::{Failure, Kind, LimitState, Space};
use gpumem_settings::OnLimit;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, AllocatorMarks, Request, supervisor};

use crate::device_limit;
use crate::limits::on_limit;
use crate::pool::{self, maintenance};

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

    /// For a request to the driver or the heap. A framework's allocators try again, and only their last
    /// answer is entered.
    pub fn enter_unless_retried(self, inside: &ReentrancyGuard) {
        if AllocatorMarks::current().takes_tensor_silently.get() {
            Self { kind: Kind::Tensor, ..self }.enter(inside);
        } else if AllocatorMarks::kind() != Kind::Block {
            AllocatorMarks::current().refused.set(self.space);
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
        // The device itself may have had less room than its limit.
        let is_binding = |limit: &LimitState| {
            on_limit() != OnLimit::Warn
                && limit.free_bytes() < device_free_bytes.unwrap_or(0).max(bytes)
        };
        let limit = self.limit.or_else(|| device_limit::state(inside, space).filter(is_binding));
        let aborts = limit.is_some() && on_limit() == OnLimit::Abort;
        tracker::with_stack(inside, |tracker, stack| {
            let failure = tracker.failure(Request { space, kind, stack }, bytes);
            let slabs = allocator.map(|own| tracker.slabs.map(own));
            let failure = Failure {
                device_free_bytes,
                largest_hole_bytes: allocator.map(|own| tracker.slabs.largest_hole_bytes(own)),
                map: slabs.or(pooled.map(|own| tracker.cuda.pool_map(&own))).unwrap_or_default(),
                limit,
                was_allowed,
                pool: pool::state(space).filter(|_| self.is_pooled),
                users_limit: self.users_limit,
                ..failure
            };
            match self.is_final || aborts {
                true => tracker.failures.fail(failure),
                false => tracker.failures.refuse(
                    &tracker.accounts,
                    space,
                    ThreadId(inside.thread.id()),
                    failure,
                ),
            }
        });
        supervisor::refused(inside, aborts);
    }
}
