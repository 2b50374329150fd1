//! One early warning for a process that is growing toward its limit.
//!
//! Judging a record takes a while, so it is done only as a space passes a few marks.

use gpumem_record::store::Run;
use gpumem_record::{Gauge, Space};
use gpumem_report::Report;
use gpumem_settings::{Level, ReportTo};

use super::publish;
use crate::config;
use crate::family::Standing;
use crate::sys::headroom;
use crate::sys::thread::ReentrancyGuard;
use crate::tracker::{self, Tracker};

const FIRST_MARK_BYTES: u64 = 16 << 20;
/// A space is judged from this part of its ceiling on, and again at each such part of the rest.
const PART: u64 = 4;
/// But not before it has gained this part of its ceiling.
const FINEST_PART: u64 = 32;
/// Nor until this many times the last look's duration has passed.
const SPACING: u64 = 10;

pub fn warn_if_due(inside: &ReentrancyGuard) {
    if tracker::with(inside, |tracker| is_due(tracker)) == Some(true) {
        let _ = publish::alone(inside, || _ = look(inside));
    }
}

fn level_bytes(tracker: &Tracker, space: Space) -> u64 {
    let levels = tracker.accounts.levels(space);
    let unseen_bytes = if space == Space::Host { 0 } else { levels.get(Gauge::Unseen) };
    (levels.get(Gauge::Live) + unseen_bytes).max(levels.get(Gauge::Anonymous))
}

fn is_due(tracker: &Tracker) -> bool {
    let lookout = &tracker.lookout;
    let mark_bytes = |space| lookout.next_bytes.get(&space).copied().unwrap_or(FIRST_MARK_BYTES);
    !(lookout.has_warned || tracker.saving.has_reported || tracker.is_warming_up)
        && tracker.membership.standing != Standing::Bystander
        && tracker.membership.config.settings.report != ReportTo::Nowhere
        && tracker.membership.config.settings.logs(Level::WARN)
        && tracker.accounts.spaces().any(|space| level_bytes(tracker, space) >= mark_bytes(space))
        && tracker.now_ns() >= lookout.not_before_ns
}

fn look(inside: &ReentrancyGuard) -> Option<()> {
    let config = config::get()?;
    let anonymous_bytes =
        |tracker: &mut Tracker| tracker.accounts.levels(Space::Host).get(Gauge::Anonymous);
    let host_bytes =
        headroom::capacity(tracker::with(inside, anonymous_bytes)?).map(|own| own.bytes);
    let room = publish::Room::now();
    let (began_ns, mut record) = tracker::with(inside, |tracker| {
        let spaces: Vec<_> = tracker.accounts.spaces().collect();
        let near = spaces.into_iter().filter(|&space| move_mark(tracker, space, host_bytes));
        (near.count() > 0).then(|| (tracker.now_ns(), tracker.snapshot(room.callsites(true))))
    })??;
    publish::add_surroundings(&mut record, config);
    gpumem_report::resolve_names(&mut record);
    let warning = Report::new(&Run::of(Default::default(), vec![record])).early_warning();
    tracker::with(inside, |tracker| {
        let now_ns = tracker.now_ns();
        tracker.lookout.not_before_ns = now_ns + (now_ns - began_ns) * SPACING;
        tracker.lookout.has_warned = warning.is_some();
    });
    warning.map(config::warn)
}

/// Sets a space's next mark if it has passed the last, and returns whether it is worth judging.
fn move_mark(tracker: &mut Tracker, space: Space, host_bytes: Option<u64>) -> bool {
    let (bytes, limit) = (level_bytes(tracker, space), tracker.limit_state(space));
    let usage = tracker.accounts.usage(space);
    let natural = match space {
        Space::Host | Space::Pinned => [host_bytes, None],
        _ => [usage.capacity.map(|capacity| capacity.bytes), usage.tensor_limit_bytes],
    };
    let limit_bytes = limit
        .or(usage.limit)
        .map(|limit| limit.bytes.saturating_sub(limit.others_bytes.unwrap_or(0)));
    let ceiling_bytes = natural.into_iter().flatten().chain(limit_bytes).min().unwrap_or(u64::MAX);
    let mark_bytes = tracker.lookout.next_bytes.entry(space).or_insert(FIRST_MARK_BYTES);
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
