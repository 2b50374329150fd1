//! The resident set, and how much of it the allocator keeps.

use gpumem_ledger::Retention;
use gpumem_record::{Gauge, Rest, Space};
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::procfs::{self, Resident};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, kernel};
use gpumem_tracker::{self as tracker, Tracker};

use crate::pages;

/// The program was at rest if no hook asked for a reading for this long, and it ran for less
/// than a twentieth of that. A slow shutdown on a busy machine is no rest.
const REST_NS: u64 = 900_000_000;
/// The allocator is not asked again until this many times the last answer's duration has passed.
const QUESTION_SPACING: u64 = 100;

/// While the program is not at work, a reading is entered only if anonymous memory has moved by this much.
const CHANGE_BYTES: u64 = 1 << 20;

/// It is taken under the tracker's lock.
static HISTORY: Lock<Option<History>> = Lock::new(None);

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Hook,
    /// A hook that may be in a signal handler, and so must leave the allocator alone.
    Handler,
    /// `is_busy` says that the program has shown itself to be at work.
    Service {
        is_busy: bool,
    },
}

#[derive(Default)]
struct History {
    retention: Retention,
    /// When the program was last known to be at work, and the processor time that it had used.
    busy: Option<(u64, u64)>,
    next_question_ns: u64,
}

pub fn start_in_child(child: &Child) {
    HISTORY.start_afresh(child, None);
}

#[cold]
pub fn read(inside: &ReentrancyGuard, reader: Reader) -> Option<()> {
    tracker::with(inside, |tracker| tracker.coverage.host_tracked)?.then_some(())?;
    let (resident, processor_ns) = (procfs::resident()?, kernel::processor_ns());
    let is_idle = reader == Reader::Service { is_busy: false };
    pages::scan_if_due(inside, resident.anonymous_bytes);
    let (surplus_bytes, has_rested, asked_ns) = with(inside, |tracker, history| {
        let (now_ns, surplus_bytes) = (tracker.now_ns(), surplus_bytes(tracker, resident));
        tracker.expire_strides(now_ns);
        let known_bytes = tracker.accounts.levels(Space::Host).get(Gauge::Anonymous);
        let has_moved = known_bytes.abs_diff(resident.anonymous_bytes) >= CHANGE_BYTES;
        // By the time that a hook has roused the service thread, the rest is over.
        let has_rested =
            reader != Reader::Service { is_busy: true } && history.is_rest(now_ns, processor_ns);
        (has_moved || has_rested || !is_idle).then_some(())?;
        tracker.accounts.changes += u64::from(has_moved);
        if history.busy.is_none() {
            // What a forked child starts with is its parent's.
            history.retention.set_free_bytes(0, surplus_bytes);
            history.retention.split(surplus_bytes, true);
        }
        if !is_idle || history.busy.is_none() {
            history.busy = Some((now_ns, processor_ns));
        }
        let asks = reader != Reader::Handler
            && history.retention.needs_free_bytes(surplus_bytes)
            && now_ns >= history.next_question_ns;
        Some((surplus_bytes, has_rested, asks.then_some(now_ns)))
    })??;
    // This takes the allocator's locks, one at a time, as `malloc` does.
    let free_bytes = asked_ns.map(|_| allocator::free_bytes().unwrap_or(0));
    with(inside, |tracker, history| {
        let now_ns = tracker.now_ns();
        if let Some((asked_ns, free_bytes)) = asked_ns.zip(free_bytes) {
            history.retention.set_free_bytes(free_bytes, surplus_bytes);
            history.next_question_ns = now_ns + (now_ns - asked_ns) * QUESTION_SPACING;
        }
        let [kept_bytes, other_bytes] =
            history.retention.split(surplus_bytes, tracker.is_warming_up);
        let readings = [
            (Gauge::Anonymous, resident.anonymous_bytes),
            (Gauge::Files, resident.file_bytes),
            (Gauge::Kept, kept_bytes),
            (Gauge::Unseen, other_bytes),
        ];
        tracker.accounts.read(Space::Host, &readings);
        if has_rested {
            let usage = tracker.accounts.usage(Space::Host);
            usage.rest = Some(Rest { at_ns: now_ns, levels: usage.levels.clone() });
        }
    })
}

fn with<T>(
    inside: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker, &mut History) -> T,
) -> Option<T> {
    tracker::with(inside, |tracker| {
        HISTORY.with(|history| work(tracker, history.get_or_insert_default()))
    })?
}

impl History {
    fn is_rest(&self, now_ns: u64, processor_ns: u64) -> bool {
        self.busy.is_some_and(|(then_ns, used_ns)| {
            let gap_ns = now_ns - then_ns;
            gap_ns >= REST_NS && processor_ns.saturating_sub(used_ns) < gap_ns / 20
        })
    }
}

fn surplus_bytes(tracker: &Tracker, resident: Resident) -> i64 {
    let in_use = |space| {
        let levels = tracker.accounts.levels(space);
        (levels.get(Gauge::Live) + levels.used_free_in_slabs()) as i64
            - levels.get(Gauge::Untouched) as i64
    };
    resident.anonymous_bytes as i64 - in_use(Space::Host) - in_use(Space::Pinned)
}
