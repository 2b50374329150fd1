//! What the process holds against its device and pinned limits.

use gpumem_ledger::Pool;
use gpumem_record::{Gauge, LimitState, Space};

use super::Tracker;
use crate::share::Share;
use crate::sys::thread;

pub struct Cap {
    pub share: Share,
    /// Requests that were admitted, and that the ledger does not show yet.
    pending_bytes: u64,
    /// What the driver counts beyond the ledger, such as the context.
    pub overhead_bytes: u64,
    pub is_measured: bool,
    pub has_warned: bool,
    /// The limit only warns, so it is held against tensors and not their slab or pool.
    only_warns: bool,
}

impl Cap {
    pub fn new(share: Share, only_warns: bool) -> Self {
        Self {
            share,
            pending_bytes: 0,
            overhead_bytes: 0,
            is_measured: false,
            has_warned: false,
            only_warns,
        }
    }
}

/// The space whose limit covers this one.
pub fn capped_space(space: Space) -> Space {
    match space {
        Space::Managed(device) => Space::Device(device),
        space => space,
    }
}

impl Tracker {
    /// `None` for a space that has no limit.
    pub fn cap(&mut self, space: Space) -> Option<&mut Cap> {
        self.caps.get_mut(&capped_space(space))?.as_mut()
    }

    /// Sets bytes aside for this thread's request, if they fit.
    pub fn admit(&mut self, space: Space, bytes: u64) -> bool {
        let held_bytes = self.held_bytes(space);
        let Some(cap) = self.cap(space) else { return true };
        let fits = bytes == 0 || cap.share.raise(held_bytes.saturating_add(bytes), 0);
        if fits {
            cap.pending_bytes += bytes;
            thread::current().admitted.set((space, bytes));
        }
        fits
    }

    /// Ends what [`Tracker::admit`] set aside, now that the ledger shows it or the call has failed.
    pub fn redeem(&mut self) {
        if let Some((space, bytes)) = thread::current().admitted.take()
            && let Some(cap) = self.cap(space)
        {
            cap.pending_bytes = cap.pending_bytes.saturating_sub(bytes);
        }
    }

    pub fn is_within_limit(&self, space: Space) -> bool {
        self.cap_of(space).is_none_or(|cap| cap.share.raise(self.held_bytes(space), 0))
    }

    /// Tells the group what this process holds now.
    pub fn publish_claims(&self) {
        for (&space, cap) in &self.caps {
            cap.iter().for_each(|cap| cap.share.set(self.held_bytes(space)));
        }
    }

    pub fn limit_state(&self, space: Space) -> Option<LimitState> {
        Some(self.cap_of(space)?.share.state(self.held_bytes(space)))
    }

    pub fn idle_pool_bytes(&self, space: Space) -> u64 {
        self.accounts.levels(space).get(Gauge::PoolIdle)
    }

    fn cap_of(&self, space: Space) -> Option<&Cap> {
        self.caps.get(&capped_space(space))?.as_ref()
    }

    fn held_bytes(&self, space: Space) -> u64 {
        let space = capped_space(space);
        let Some(cap) = self.cap_of(space) else { return 0 };
        let managed_bytes = match space {
            Space::Device(device) => self.accounts.levels(Space::Managed(device)).reserved(),
            _ => 0,
        };
        let levels = self.accounts.levels(space);
        let waived_bytes = match space {
            Space::Device(device) if cap.only_warns => {
                let in_pool =
                    self.cuda.idle_bytes(Pool::own(device)).min(levels.get(Gauge::PoolIdle));
                levels.free_in_slabs() + in_pool
            }
            _ if cap.only_warns => levels.free_in_slabs(),
            _ => 0,
        };
        levels.reserved() - waived_bytes + managed_bytes + cap.overhead_bytes + cap.pending_bytes
    }
}
