//! The host limit, which holds for live heap blocks and mappings, and for anonymous resident
//! memory.
//!
//! Each thread counts the real size of every block, and settles with the process once it has
//! allocated or freed [`BATCH_BYTES`]. The resident set cannot grow by more than is allocated, or
//! was allocated and is now touched. So it is read again only when that bound nears the limit, or
//! the reading is old.

use std::ffi::c_void;
use std::sync::OnceLock;

use gpumem_record::{Kind, Space};
use gpumem_settings::{HOST_LIMIT, Limit, OnLimit};

use super::{Refusal, on_limit};
use crate::family::Standing;
use crate::share::Share;
use crate::sys::lock::Lock;
use crate::sys::thread::{self, ReentrancyGuard, Thread};
use crate::sys::{allocator, headroom, kernel, procfs};
use crate::tracker;

pub const BATCH_BYTES: u64 = 64 << 10;
/// Large requests are refused this far below the limit, which leaves room to raise the error.
const MAX_RESERVE_BYTES: u64 = 64 << 20;
const RESERVE_SHARE: u64 = 20;
/// CPython maps its arenas of up to this size, and falls back on small blocks if it cannot.
const ARENA_BYTES: u64 = 1 << 20;
const READING_LASTS_NS: u64 = 50_000_000;
/// Trimming again is pointless until this much has been allocated or freed.
const TRIM_AFTER_BYTES: u64 = 1 << 20;
/// In a group, the others learn of a fall in the resident set once this much has been freed.
const SHARED_FALL_BYTES: i64 = 4 << 20;

static LIMIT: OnceLock<(u64, libc::pthread_key_t)> = OnceLock::new();
static STATE: Lock<State> = Lock::new(State::NEW);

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

struct State {
    share: Option<Share>,
    /// The process that `share` belongs to. A child lacks its parent's mapping of the group.
    pid: u32,
    heap_bytes: i64,
    mapped_bytes: i64,
    resident_bytes: u64,
    read_ns: u64,
    live_at_read_bytes: i64,
    allocated_bytes: u64,
    allocated_at_read_bytes: u64,
    changed_since_trim_bytes: u64,
    /// What a forked child still has of its parent's, which its group has counted there.
    inherited_bytes: u64,
    /// One small request has been refused, and the rest of the reserve is open until use falls.
    has_raised: bool,
    /// When a request of what size was last refused, if nothing has been freed since.
    last_refusal: Option<(u64, u64)>,
    has_warned: bool,
}

#[derive(Clone, Copy)]
struct Ask {
    bytes: u64,
    purpose: Purpose,
}

pub fn start(limit: Limit) {
    unsafe extern "C" fn thread_ends(_: *mut c_void) {
        thread::current().tally.has_ended.set(true);
        count(0);
    }
    let mut key = 0;
    // SAFETY: the destructor is in this library, which is never unloaded.
    unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) };
    LIMIT.get_or_init(|| (limit.bytes_of(headroom::total_bytes()), key));
}

#[inline]
pub fn is_on() -> bool {
    LIMIT.get().is_some()
}

/// # Safety
/// As for [`Lock::start_afresh`].
pub unsafe fn start_in_child() {
    // SAFETY: the caller's contract. Each field is valid by itself, wherever the parent had got to.
    let state = unsafe { STATE.take_over() };
    // The child's ledger does not list the parent's mappings, so they count for good.
    let inherited_bytes = state.live_bytes().max(0) as u64;
    *state = State { heap_bytes: state.live_bytes(), inherited_bytes, ..State::NEW };
    thread::current().tally.countdown_bytes.set(0);
}

/// Sets the size of all mappings, `counted_bytes` of which were counted when they were admitted.
pub fn note_mapped(bytes: u64, counted_bytes: i64) {
    if let Some(mut state) = is_on().then(|| STATE.lock(tracker::is_own_process)).flatten() {
        state.mapped_bytes = bytes as i64;
        state.heap_bytes -= counted_bytes;
    }
}

/// Counts bytes that were taken or, if negative, given back, and settles this thread's tally.
#[cold]
pub fn count(bytes: i64) {
    let tally = &thread::current().tally;
    tally.drift_bytes.set(tally.drift_bytes.get() + bytes);
    let Some(inside) = is_on().then(ReentrancyGuard::enter).flatten() else { return };
    let has_fallen = with_state(&inside, |state, share| {
        state.last_refusal = None;
        share.set(state.claim_bytes(share, 0));
        share.is_shared() && state.live_at_read_bytes - state.live_bytes() >= SHARED_FALL_BYTES
    });
    if has_fallen == Some(true) {
        read(&inside);
    }
}

/// Decides on a request. If it may go ahead, the answer is how much of it has been counted.
#[cold]
pub fn admit(bytes: usize, purpose: Purpose) -> Option<i64> {
    // What gpumem and the driver need for themselves is counted, and never refused.
    let thread = thread::current();
    let is_exempt = thread.in_cuda_call() || thread.slab_allocator.get() != 0;
    let Some(inside) = ReentrancyGuard::enter().filter(|_| !is_exempt) else { return Some(0) };
    let (ask, now_ns) = (Ask { bytes: bytes as u64, purpose }, kernel::coarse_clock_ns());
    let verdict = with_state(&inside, |state, share| {
        let is_fresh = now_ns.saturating_sub(state.read_ns) < READING_LASTS_NS;
        let is_repeat =
            state.last_refusal.is_some_and(|(at_ns, bytes)| at_ns == now_ns && bytes <= ask.bytes);
        match (is_fresh || state.has_warned) && state.grant(share, ask, false) {
            true => Some(true),
            false => is_repeat.then_some(false),
        }
    });
    let is_granted = match verdict {
        None => return Some(0),
        Some(known) => known.unwrap_or_else(|| admit_with_effort(&inside, ask, now_ns)),
    };
    if !is_granted {
        thread.tally.countdown_bytes.set(0);
    }
    is_granted.then_some(bytes as i64)
}

fn admit_with_effort(inside: &ReentrancyGuard, ask: Ask, now_ns: u64) -> bool {
    let attempt = || {
        read(inside);
        with_state(inside, |state, share| state.grant(share, ask, true)) != Some(false)
    };
    let may_gain = |state: &mut State, share: Share| {
        let could_fit =
            state.live_bytes().max(0) as u64 + ask.bytes.min(share.limit_bytes) < share.limit_bytes;
        could_fit
            && state.changed_since_trim_bytes >= TRIM_AFTER_BYTES
            && std::mem::take(&mut state.changed_since_trim_bytes) > 0
    };
    if attempt()
        || with_state(inside, may_gain) == Some(true) && {
            allocator::trim();
            attempt()
        }
    {
        return true;
    }
    let only_warns = on_limit() == OnLimit::Warn;
    let limit = with_state(inside, |state, share| {
        let limit = share.state(state.claim_bytes(share, 0));
        if only_warns {
            state.take(ask.bytes);
        } else {
            state.last_refusal = Some((now_ns, ask.bytes));
            state.has_raised |= ask.purpose != Purpose::Mapping && !ask.is_large();
        }
        (!std::mem::replace(&mut state.has_warned, only_warns)).then_some(limit)
    });
    if let Some(limit @ Some(_)) = limit {
        let kind =
            if matches!(ask.purpose, Purpose::Tensor { .. }) { Kind::Tensor } else { Kind::Block };
        tracker::with(inside, |tracker| tracker.membership.rise_to(Standing::Counts));
        Refusal {
            kind,
            limit,
            is_final: true,
            was_allowed: only_warns,
            ..Refusal::new(Space::Host, ask.bytes)
        }
        .enter(inside);
    }
    only_warns
}

/// Reads the resident set, if there is a limit.
pub fn read(inside: &ReentrancyGuard) {
    let before = with_state(inside, |state, _| (state.allocated_bytes, state.live_bytes()));
    let resident_bytes = procfs::resident().map_or(0, |resident| resident.anonymous_bytes);
    let limit = with_state(inside, |state, share| {
        (state.allocated_at_read_bytes, state.live_at_read_bytes) = before.unwrap_or_default();
        (state.resident_bytes, state.read_ns) = (resident_bytes, kernel::coarse_clock_ns());
        share.set(state.claim_bytes(share, 0));
        share.last_known(state.claim_bytes(share, 0))
    });
    tracker::with(inside, |tracker| tracker.accounts.usage(Space::Host).limit = limit);
}

/// Settles this thread's tally, and then runs `work`.
fn with_state<T>(inside: &ReentrancyGuard, work: impl FnOnce(&mut State, Share) -> T) -> Option<T> {
    let &(limit_bytes, key) = LIMIT.get()?;
    let Thread { tally, .. } = inside.thread;
    if !tally.is_registered.replace(true) {
        // SAFETY: the key is live. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
    let mut state = STATE.lock(tracker::is_own_process)?;
    match state.share {
        None => state.pid = std::process::id(),
        Some(share) if share.is_shared() && state.pid != std::process::id() => return None,
        Some(_) => {}
    }
    let share = *state
        .share
        .get_or_insert_with(|| Share::open(inside, Some(b"host"), HOST_LIMIT, limit_bytes));
    let batch_bytes = if tally.has_ended.get() { 0 } else { BATCH_BYTES };
    let allocated_bytes = tally
        .batch_bytes
        .replace(batch_bytes)
        .saturating_sub(tally.countdown_bytes.replace(batch_bytes));
    let drift_bytes = tally.drift_bytes.take();
    state.heap_bytes += drift_bytes;
    state.inherited_bytes = state.inherited_bytes.min(state.live_bytes().max(0) as u64);
    state.allocated_bytes += allocated_bytes;
    state.changed_since_trim_bytes =
        state.changed_since_trim_bytes.saturating_add(allocated_bytes + drift_bytes.unsigned_abs());
    Some(work(&mut state, share))
}

impl Ask {
    fn is_large(self) -> bool {
        match self.purpose {
            // TensorFlow does not check its scalars, and would crash on one that was refused.
            Purpose::Block | Purpose::Tensor { .. } => self.bytes >= BATCH_BYTES,
            Purpose::Mapping => self.bytes > ARENA_BYTES,
        }
    }
}

impl State {
    const NEW: Self = Self {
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
    fn live_bytes(&self) -> i64 {
        self.heap_bytes + self.mapped_bytes
    }

    /// The best estimate of the larger of the two figures that the limit holds for.
    fn usage_bytes(&self) -> u64 {
        let risen_bytes = (self.live_bytes() - self.live_at_read_bytes).max(0);
        self.live_bytes().max(self.resident_bytes as i64 + risen_bytes) as u64
    }

    fn claim_bytes(&self, share: Share, at_least_bytes: u64) -> u64 {
        let inherited_bytes = if share.is_shared() { self.inherited_bytes } else { 0 };
        self.usage_bytes().max(at_least_bytes).saturating_sub(inherited_bytes)
    }

    /// Counts a request if it fits. Unless the resident set was just read, it is taken to have
    /// grown by all that was allocated since.
    fn grant(&mut self, share: Share, ask: Ask, is_just_read: bool) -> bool {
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

    fn take(&mut self, bytes: u64) {
        self.heap_bytes += bytes as i64;
        self.allocated_bytes += bytes;
        self.changed_since_trim_bytes += bytes;
    }
}
