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

struct History {
    retention: Retention,
    /// When the program was last known to be at work, and the processor time that it had used.
    busy_ns: u64,
    processor_ns: u64,
    next_question_ns: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    resident: Resident,
    /// Anonymous memory less what is in use.
    surplus_bytes: i64,
}

#[derive(Clone, Copy)]
struct Answer {
    free_bytes: u64,
    /// The lower of the surpluses before and after it.
    surplus_bytes: i64,
    cost_ns: u64,
}

pub fn start_in_child(child: &Child) {
    HISTORY.start_afresh(child, None);
}

#[cold]
pub fn read(inside: &ReentrancyGuard, reader: Reader) -> Option<()> {
    tracker::with(inside, |tracker| tracker.coverage.host_tracked)?.then_some(())?;
    let mut reading = Reading::take(inside)?;
    if pages::scan_if_due(inside, reading.resident.anonymous_bytes).is_some() {
        reading = Reading::take(inside)?;
    }
    let (Reading { resident, surplus_bytes }, processor_ns) = (reading, kernel::processor_ns());
    let is_idle = reader == Reader::Service { is_busy: false };
    let (has_rested, asks) = tracker::with(inside, |tracker| {
        let (now_ns, mut history) = (tracker.now_ns(), HISTORY.lock()?);
        tracker.expire_strides(now_ns);
        let known_bytes = tracker.accounts.levels(Space::Host).get(Gauge::Anonymous);
        let has_moved = known_bytes.abs_diff(resident.anonymous_bytes) >= CHANGE_BYTES;
        let history = history.get_or_insert_with(|| History {
            retention: Retention::new(surplus_bytes),
            busy_ns: now_ns,
            processor_ns,
            next_question_ns: 0,
        });
        // By the time that a hook has roused the service thread, the rest is over.
        let has_rested =
            reader != Reader::Service { is_busy: true } && history.is_rest(now_ns, processor_ns);
        (has_moved || has_rested || !is_idle).then_some(())?;
        tracker.accounts.changes += u64::from(has_moved);
        if !is_idle {
            (history.busy_ns, history.processor_ns) = (now_ns, processor_ns);
        }
        let asks = reader != Reader::Handler
            && history.retention.needs_free_bytes(surplus_bytes)
            && now_ns >= history.next_question_ns;
        Some((has_rested, asks))
    })??;
    let answer = asks.then(|| ask_allocator(inside, surplus_bytes)).flatten();
    tracker::with(inside, |tracker| {
        let (now_ns, mut history) = (tracker.now_ns(), HISTORY.lock()?);
        let History { retention, next_question_ns, .. } = history.as_mut()?;
        if let Some(answer) = answer {
            retention.set_free_bytes(answer.free_bytes, answer.surplus_bytes);
            *next_question_ns = now_ns + answer.cost_ns * QUESTION_SPACING;
        }
        let surplus_bytes = answer.map_or(surplus_bytes, |answer| answer.surplus_bytes);
        let [kept_bytes, other_bytes] = retention.split(surplus_bytes, tracker.is_warming_up);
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
        Some(())
    })?
}

/// This takes the allocator's locks, one at a time, as `malloc` does.
fn ask_allocator(inside: &ReentrancyGuard, surplus_bytes: i64) -> Option<Answer> {
    let began_ns = kernel::thread_processor_ns();
    let free_bytes = allocator::free_bytes().unwrap_or(0);
    let cost_ns = kernel::thread_processor_ns().saturating_sub(began_ns);
    Some(Answer {
        free_bytes,
        surplus_bytes: surplus_bytes.min(Reading::take(inside)?.surplus_bytes),
        cost_ns,
    })
}

impl Reading {
    /// The program runs on meanwhile, so only the surplus that is certain counts.
    fn take(inside: &ReentrancyGuard) -> Option<Self> {
        let in_use = || tracker::with(inside, |tracker| in_use_bytes(tracker));
        let (before_bytes, resident, after_bytes) = (in_use()?, procfs::resident()?, in_use()?);
        Some(Self {
            resident,
            surplus_bytes: resident.anonymous_bytes as i64 - before_bytes.max(after_bytes),
        })
    }
}

impl History {
    fn is_rest(&self, now_ns: u64, processor_ns: u64) -> bool {
        let gap_ns = now_ns - self.busy_ns;
        gap_ns >= REST_NS && processor_ns.saturating_sub(self.processor_ns) < gap_ns / 20
    }
}

fn in_use_bytes(tracker: &Tracker) -> i64 {
    let in_use = |space| {
        let levels = tracker.accounts.levels(space);
        (levels.get(Gauge::Live) + levels.used_free_in_slabs()) as i64
            - levels.get(Gauge::Untouched) as i64
    };
    in_use(Space::Host) + in_use(Space::Pinned)
}
