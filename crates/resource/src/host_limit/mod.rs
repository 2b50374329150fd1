//! The host limit, which holds for live heap blocks and mappings, and for anonymous resident
//! memory.
//!
//! Each thread counts the real size of every block, and settles with the process once it has
//! allocated or freed a batch. The resident set cannot grow by more than is allocated, or
//! was allocated and is now touched. So it is read again only when that bound nears the limit, or
//! the reading is old.

pub mod mappings;
pub mod slabs;
mod state;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

use gpumem_cuda::CudaCalls;
use gpumem_record::{Kind, Space};
use gpumem_settings::{HOST_LIMIT, Limit, OnLimit};
use gpumem_sys::exit::ThreadEnd;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, headroom, kernel, procfs};
use gpumem_tracker::family::Standing;
use gpumem_tracker::{self as tracker, AllocatorMarks};

pub use self::state::Purpose;
use self::state::{Ask, BATCH_BYTES, State, TRIM_AFTER_BYTES};
use crate::Refusal;
use crate::limits::on_limit;
use crate::share::Share;

const READING_LASTS_NS: u64 = 50_000_000;

/// In a group, the others learn of a fall in the resident set once this much has been freed.
const SHARED_FALL_BYTES: i64 = 4 << 20;

static LIMIT: OnceLock<(u64, Option<ThreadEnd>)> = OnceLock::new();
static STATE: Lock<State> = Lock::new(State::NEW);

gpumem_sys::thread_state! {
    /// A thread's count of the heap.
    pub struct Tally {
        /// How far the other two may go before the thread settles. It is zero until it first has.
        pub batch_bytes: Cell<u64>,
        /// What it may still allocate.
        pub countdown_bytes: Cell<u64>,
        /// What it has allocated, less what it has freed.
        pub drift_bytes: Cell<i64>,
        is_registered: Cell<bool>,
        has_ended: Cell<bool>,
        /// The limit refused its last large request, and has entered that already.
        pub was_refused: Cell<bool>,
    }
}

pub fn start(limit: Limit) {
    extern "C" fn thread_ends(_: *mut c_void) {
        Tally::current().has_ended.set(true);
        count(0);
    }
    LIMIT.get_or_init(|| (limit.bytes_of(headroom::total_bytes()), ThreadEnd::new(thread_ends)));
}

#[inline]
pub fn is_on() -> bool {
    LIMIT.get().is_some()
}

pub(crate) fn start_in_child(child: &Child) {
    mappings::start_in_child(child);
    slabs::start_in_child(child);
    // Each field is valid by itself, wherever the parent had got to.
    STATE.take_over(child);
    STATE.with(|state| {
        // The child's table does not list the parent's mappings, so they count for good.
        let inherited_bytes = state.live_bytes().max(0) as u64;
        *state = State { heap_bytes: state.live_bytes(), inherited_bytes, ..State::NEW };
    });
    Tally::current().countdown_bytes.set(0);
}

/// Sets the size of all mappings, `counted_bytes` of which were counted when they were admitted.
fn note_mapped(bytes: u64, counted_bytes: i64) {
    if let Some(mut state) = is_on().then(|| STATE.lock()).flatten() {
        state.mapped_bytes = bytes as i64;
        state.heap_bytes -= counted_bytes;
    }
}

/// Counts bytes that were taken or, if negative, given back, and settles this thread's tally.
#[cold]
pub fn count(bytes: i64) {
    let tally = Tally::current();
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
    let is_exempt = CudaCalls::any() || AllocatorMarks::slab_owner().is_some();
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
        Tally::current().countdown_bytes.set(0);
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
    let resident = procfs::resident();
    let limit = with_state(inside, |state, share| {
        // Without a reading, live bytes are all that the limit can go by.
        let resident_bytes = resident.map_or(0, |resident| resident.anonymous_bytes);
        (state.allocated_at_read_bytes, state.live_at_read_bytes) = before.unwrap_or_default();
        (state.resident_bytes, state.read_ns) = (resident_bytes, kernel::coarse_clock_ns());
        share.set(state.claim_bytes(share, 0));
        share.last_known(state.claim_bytes(share, 0))
    });
    tracker::with(inside, |tracker| tracker.accounts.usage(Space::Host).limit = limit);
}

/// Settles this thread's tally, and then runs `work`.
fn with_state<T>(inside: &ReentrancyGuard, work: impl FnOnce(&mut State, Share) -> T) -> Option<T> {
    let (&(limit_bytes, thread_end), tally) = (LIMIT.get()?, Tally::current());
    if !tally.is_registered.replace(true) {
        thread_end.into_iter().for_each(ThreadEnd::arm);
    }
    let mut state = STATE.lock()?;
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
