//! The host limit's counters, and the rule by which a request fits.

use crate::share::Share;

/// A thread settles with the process once it has allocated or freed this much.
pub const BATCH_BYTES: u64 = 64 << 10;
/// Large requests are refused this far below the limit, which leaves room to raise the error.
const MAX_RESERVE_BYTES: u64 = 64 << 20;
const RESERVE_SHARE: u64 = 20;
/// CPython maps its arenas of up to this size, and falls back on small blocks if it cannot.
const ARENA_BYTES: u64 = 1 << 20;
/// Trimming again is pointless until this much has been allocated or freed.
pub const TRIM_AFTER_BYTES: u64 = 1 << 20;

/// What a request is for, which says how likely its caller is to survive a refusal.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Block,
    Mapping,
    /// `reused_bytes` of it may be resident already, in a slab.
    Tensor {
        reused_bytes: u64,
    },
}

#[derive(Clone, Copy)]
pub struct State {
    pub share: Option<Share>,
    /// The process that `share` belongs to. A child lacks its parent's mapping of the group.
    pub pid: u32,
    pub heap_bytes: i64,
    pub mapped_bytes: i64,
    pub resident_bytes: u64,
    pub read_ns: u64,
    pub live_at_read_bytes: i64,
    pub allocated_bytes: u64,
    pub allocated_at_read_bytes: u64,
    pub changed_since_trim_bytes: u64,
    /// What a forked child still has of its parent's, which its group has counted there.
    pub inherited_bytes: u64,
    /// One small request has been refused, and the rest of the reserve is open until use falls.
    pub has_raised: bool,
    /// When a request of what size was last refused, if nothing has been freed since.
    pub last_refusal: Option<(u64, u64)>,
    pub has_warned: bool,
}

#[derive(Clone, Copy)]
pub struct Ask {
    pub bytes: u64,
    pub purpose: Purpose,
}

impl Ask {
    pub fn is_large(self) -> bool {
        match self.purpose {
            // TensorFlow does not check its scalars, and would crash on one that was refused.
            Purpose::Block | Purpose::Tensor { .. } => self.bytes >= BATCH_BYTES,
            Purpose::Mapping => self.bytes > ARENA_BYTES,
        }
    }
}

impl State {
    pub const NEW: Self = Self {
        share: None,
        pid: 0,
        heap_bytes: 0,
        mapped_bytes: 0,
        resident_bytes: 0,
        read_ns: 0,
        live_at_read_bytes: 0,
        allocated_bytes: 0,
        allocated_at_read_bytes: 0,
        changed_since_trim_bytes: TRIM_AFTER_BYTES,
        inherited_bytes: 0,
        has_raised: false,
        last_refusal: None,
        has_warned: false,
    };

    /// Blocks from before gpumem started were never counted, so this can be just below zero.
    pub fn live_bytes(&self) -> i64 {
        self.heap_bytes + self.mapped_bytes
    }

    /// The best estimate of the larger of the two figures that the limit holds for.
    fn usage_bytes(&self) -> u64 {
        let risen_bytes = (self.live_bytes() - self.live_at_read_bytes).max(0);
        self.live_bytes().max(self.resident_bytes as i64 + risen_bytes) as u64
    }

    pub fn claim_bytes(&self, share: Share, at_least_bytes: u64) -> u64 {
        let inherited_bytes = if share.is_shared() { self.inherited_bytes } else { 0 };
        self.usage_bytes().max(at_least_bytes).saturating_sub(inherited_bytes)
    }

    /// Counts a request if it fits. Unless the resident set was just read, it is taken to have
    /// grown by all that was allocated since.
    pub fn grant(&mut self, share: Share, ask: Ask, is_just_read: bool) -> bool {
        let reserve_bytes = (share.limit_bytes / RESERVE_SHARE).min(MAX_RESERVE_BYTES);
        let spare_bytes = match (ask.is_large(), self.has_raised) {
            (true, _) => reserve_bytes,
            (false, false) => reserve_bytes / 2,
            (false, true) => 0,
        };
        let reused_bytes = match ask.purpose {
            Purpose::Tensor { reused_bytes } => reused_bytes.min(ask.bytes),
            _ => 0,
        };
        let live_bytes = (self.live_bytes().max(0) as u64).saturating_add(ask.bytes);
        let with = |resident_bytes: u64| {
            self.claim_bytes(
                share,
                live_bytes.max(resident_bytes.saturating_add(ask.bytes - reused_bytes)),
            )
        };
        let risen_bytes = (self.live_bytes() - self.live_at_read_bytes).max(0) as u64;
        let bound_bytes =
            self.resident_bytes + self.allocated_bytes.saturating_sub(self.allocated_at_read_bytes);
        let claim_bytes = with(self.resident_bytes + risen_bytes);
        let fits = self.has_warned
            || (is_just_read || share.has_room(with(bound_bytes), spare_bytes))
                && share.raise(claim_bytes, spare_bytes);
        if fits {
            self.has_raised &= !share.has_room(claim_bytes, 2 * reserve_bytes);
            self.take(ask.bytes);
        }
        fits
    }

    pub fn take(&mut self, bytes: u64) {
        self.heap_bytes += bytes as i64;
        self.allocated_bytes += bytes;
        self.changed_since_trim_bytes += bytes;
    }
}
