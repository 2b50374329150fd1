//! One early warning for a process that is growing toward its limit.
//!
//! Judging a record takes a while, so it is done only as a space passes a few marks.

use gpumem_ledger::Map;
use gpumem_record::store::Run;
use gpumem_record::{Gauge, LimitState, Space};
use gpumem_report::Report;
use gpumem_resource::device_limit;
use gpumem_settings::{Level, ReportTo};
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, Tracker, config};

use crate::{checkpoint, publish};

const FIRST_MARK_BYTES: u64 = 16 << 20;
/// A space is judged from this part of its ceiling on, and again at each such part of the rest.
const PART: u64 = 4;
/// But not before it has gained this part of its ceiling.
const FINEST_PART: u64 = 32;
/// Nor until this many times the last look's duration has passed.
const SPACING: u64 = 10;

/// It is taken under the tracker's lock.
static MARKS: Lock<Option<Marks>> = Lock::new(None);

#[derive(Default)]
struct Marks {
    /// The level at which each space is next looked at.
    next_bytes: Map<Space, u64>,
    not_before_ns: u64,
    has_warned: bool,
}

pub fn start_in_child(child: &Child) {
    MARKS.start_afresh(child, None);
}

fn with<T>(
    inside: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker, &mut Marks) -> T,
) -> Option<T> {
    tracker::with(inside, |tracker| {
        MARKS.with(|marks| work(tracker, marks.get_or_insert_default()))
    })?
}

pub fn warn_if_due(inside: &ReentrancyGuard) {
    if with(inside, |tracker, marks| is_due(tracker, marks)) == Some(true)
        && !checkpoint::has_reported()
    {
        let _ = publish::alone(inside, || _ = look(inside));
    }
}

fn level_bytes(tracker: &Tracker, space: Space) -> u64 {
    let levels = tracker.accounts.levels(space);
    let unseen_bytes = if space == Space::Host { 0 } else { levels.get(Gauge::Unseen) };
    (levels.get(Gauge::Live) + unseen_bytes).max(levels.get(Gauge::Anonymous))
}

fn is_due(tracker: &Tracker, marks: &Marks) -> bool {
    let mark_bytes = |space| marks.next_bytes.get(&space).copied().unwrap_or(FIRST_MARK_BYTES);
    !(marks.has_warned || tracker.is_warming_up)
        && tracker.membership.counts()
        && tracker.membership.config.settings.report != ReportTo::Nowhere
        && tracker.membership.config.settings.logs(Level::WARN)
        && tracker.accounts.spaces().any(|space| level_bytes(tracker, space) >= mark_bytes(space))
        && tracker.now_ns() >= marks.not_before_ns
}

fn look(inside: &ReentrancyGuard) -> Option<()> {
    let config = config::get()?;
    let anonymous_bytes =
        |tracker: &mut Tracker| tracker.accounts.levels(Space::Host).get(Gauge::Anonymous);
    let host_bytes =
        publish::capacity(tracker::with(inside, anonymous_bytes)?).map(|own| own.bytes);
    let room = publish::Room::now();
    let spaces = tracker::with(inside, |tracker| Vec::from_iter(tracker.accounts.spaces()))?;
    let limits =
        Vec::from_iter(spaces.into_iter().map(|space| (space, device_limit::state(inside, space))));
    let (began_ns, mut record) = with(inside, |tracker, marks| {
        let near = limits
            .into_iter()
            .filter(|&(space, limit)| move_mark(tracker, marks, space, limit, host_bytes));
        (near.count() > 0).then(|| (tracker.now_ns(), tracker.snapshot(room.callsites(true))))
    })??;
    publish::add_surroundings(inside, &mut record, config);
    gpumem_report::resolve_names(&mut record);
    let warning = Report::new(&Run::of(Default::default(), vec![record])).early_warning();
    with(inside, |tracker, marks| {
        let now_ns = tracker.now_ns();
        marks.not_before_ns = now_ns + (now_ns - began_ns) * SPACING;
        marks.has_warned = warning.is_some();
    });
    warning.map(config::warn)
}

/// Sets a space's next mark if it has passed the last, and returns whether it is worth judging.
fn move_mark(
    tracker: &mut Tracker,
    marks: &mut Marks,
    space: Space,
    limit: Option<LimitState>,
    host_bytes: Option<u64>,
) -> bool {
    let bytes = level_bytes(tracker, space);
    let usage = tracker.accounts.usage(space);
    let natural = match space {
        Space::Host | Space::Pinned => [host_bytes, None],
        _ => [usage.capacity.map(|capacity| capacity.bytes), usage.tensor_limit_bytes],
    };
    let limit_bytes = limit
        .or(usage.limit)
        .map(|limit| limit.bytes.saturating_sub(limit.others_bytes.unwrap_or(0)));
    let ceiling_bytes = natural.into_iter().flatten().chain(limit_bytes).min().unwrap_or(u64::MAX);
    let mark_bytes = marks.next_bytes.entry(space).or_insert(FIRST_MARK_BYTES);
    if bytes < *mark_bytes {
        return false;
    }
    let is_near = bytes >= ceiling_bytes / PART;
    *mark_bytes = match is_near {
        true => {
            bytes + (ceiling_bytes.saturating_sub(bytes) / PART).max(ceiling_bytes / FINEST_PART)
        }
        // The ceiling may come down, as other processes grow.
        false => (2 * bytes).min(ceiling_bytes / PART),
    };
    is_near
}
