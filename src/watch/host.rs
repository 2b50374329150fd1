//! The resident set, and how much of it the allocator keeps.

use gpumem_record::{Gauge, Rest, Space};

use crate::sys::procfs::{self, Resident};
use crate::sys::thread::ReentrancyGuard;
use crate::sys::{allocator, kernel};
use crate::tracker::{self, Tracker};

/// The program was at rest if no hook asked for a reading for this long, and it ran for less
/// than a twentieth of that. A slow shutdown on a busy machine is no rest.
const REST_NS: u64 = 900_000_000;
/// The allocator is not asked again until this many times the last answer's duration has passed.
const QUESTION_SPACING: u64 = 100;

/// The saver enters a reading only when anonymous memory has moved by this much.
const CHANGE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Hook,
    /// A hook that may be in a signal handler, and so must leave the allocator alone.
    Handler,
    /// Its readings are no sign that the program is at work.
    Saver,
}

#[cold]
pub fn read(inside: &ReentrancyGuard, reader: Reader) -> Option<()> {
    tracker::with(inside, |tracker| tracker.coverage.host_tracked)?.then_some(())?;
    let (resident, processor_ns) = (procfs::resident()?, kernel::processor_ns());
    super::pages::scan_if_due(inside, resident.anonymous_bytes);
    let (surplus_bytes, asked_ns) = tracker::with(inside, |tracker| {
        let (now_ns, surplus_bytes) = (tracker.now_ns(), surplus_bytes(tracker, resident));
        tracker.expire_strides(now_ns);
        let known_bytes = tracker.accounts.levels(Space::Host).get(Gauge::Anonymous);
        let has_moved = known_bytes.abs_diff(resident.anonymous_bytes) >= CHANGE_BYTES;
        (has_moved || reader != Reader::Saver).then_some(())?;
        tracker.accounts.changes += u64::from(has_moved);
        let watch = &mut tracker.host_watch;
        if watch.read_ns.is_none() {
            // What a forked child starts with is its parent's.
            watch.retention.set_free_bytes(0, surplus_bytes);
            watch.retention.split(surplus_bytes, true);
        }
        let asks = reader == Reader::Hook
            && watch.retention.needs_free_bytes(surplus_bytes)
            && now_ns >= watch.next_question_ns;
        Some((surplus_bytes, asks.then_some(now_ns)))
    })??;
    // This takes the allocator's locks, one at a time, as the `malloc` that has just returned did.
    let free_bytes = asked_ns.map(|_| allocator::free_bytes().unwrap_or(0));
    tracker::with(inside, |tracker| {
        let (now_ns, watch) = (tracker.now_ns(), &mut tracker.host_watch);
        if let Some((asked_ns, free_bytes)) = asked_ns.zip(free_bytes) {
            watch.retention.set_free_bytes(free_bytes, surplus_bytes);
            watch.next_question_ns = now_ns + (now_ns - asked_ns) * QUESTION_SPACING;
        }
        let [kept_bytes, other_bytes] = watch.retention.split(surplus_bytes, tracker.is_warming_up);
        let has_rested = (reader != Reader::Saver || watch.read_ns.is_none()) && {
            let gap_ns = watch.read_ns.replace(now_ns).map_or(0, |last| now_ns - last);
            let worked_ns = processor_ns
                .saturating_sub(std::mem::replace(&mut watch.processor_ns, processor_ns));
            gap_ns >= REST_NS && worked_ns < gap_ns / 20
        };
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

fn surplus_bytes(tracker: &Tracker, resident: Resident) -> i64 {
    let in_use = |space| {
        let levels = tracker.accounts.levels(space);
        (levels.get(Gauge::Live) + levels.used_free_in_slabs()) as i64
            - levels.get(Gauge::Untouched) as i64
    };
    resident.anonymous_bytes as i64 - in_use(Space::Host) - in_use(Space::Pinned)
}
