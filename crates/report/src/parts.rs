//! Where a space's memory is, in parts that add up, and how much room is left.

use gpumem_record::{Bound, Gauge, Kind, Levels, LimitState, Record, Space, Usage};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Tensors,
    FreeInSlab,
    FreeInPool,
    OtherLibraries,
    /// What the driver counts for the process and no hook saw: contexts, modules and graphs.
    Driver,
    OtherProcesses,
    /// The last two together, when the driver cannot tell them apart.
    DriverAndOtherProcesses,
    Unclaimed,
    /// The last three together, when there is no NVML to ask.
    Unmeasured,
    Heap,
    Mappings,
    FreedButKept,
    Pinned,
    Files,
    Other,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tensors => "tensors",
            Self::FreeInSlab => "free in slab",
            Self::FreeInPool => "free in pool",
            Self::OtherLibraries => "other libraries",
            Self::Driver => "context and modules",
            Self::OtherProcesses => "other processes",
            Self::DriverAndOtherProcesses => "contexts and other processes",
            Self::Unclaimed => "never claimed",
            Self::Unmeasured => "not claimed, or unseen",
            Self::Heap => "heap",
            Self::Mappings => "mappings",
            Self::FreedButKept => "freed but kept",
            Self::Pinned => "pinned",
            Self::Files => "files",
            Self::Other => "other",
        }
    }
}

/// The parts at the space's fullest. A device's add up to its size, the host's to the resident set,
/// and the rest to their reserve.
pub(crate) fn of(record: &Record, space: Space) -> Vec<(Part, u64)> {
    let Some(usage) = record.spaces.get(&space) else { return Vec::new() };
    let get = |gauge| usage.fullest.get(gauge);
    if space == Space::Host {
        let pinned_bytes =
            record.spaces.get(&Space::Pinned).map_or(0, |own| own.fullest.reserved());
        return of_host(&usage.fullest, pinned_bytes);
    }
    let mut parts = vec![
        (Part::Tensors, get(Gauge::Tensors)),
        (Part::FreeInSlab, usage.fullest.free_in_slabs()),
        (Part::FreeInPool, get(Gauge::PoolIdle)),
        (Part::OtherLibraries, get(Gauge::Live).saturating_sub(get(Gauge::Tensors))),
    ];
    let Some(capacity) = usage.capacity else { return parts };
    let mut rest = Remainder(capacity.bytes.saturating_sub(usage.fullest.reserved()));
    let was_read = |gauge| !usage.history(gauge).is_empty();
    if was_read(Gauge::Unseen) {
        parts.push((Part::Driver, rest.take(get(Gauge::Unseen))));
        parts.push((Part::OtherProcesses, rest.take(get(Gauge::Neighbours))));
    } else if was_read(Gauge::Neighbours) {
        parts.push((Part::DriverAndOtherProcesses, rest.take(get(Gauge::Neighbours))));
    }
    let is_measured = was_read(Gauge::Unseen) || was_read(Gauge::Neighbours);
    parts.push((if is_measured { Part::Unclaimed } else { Part::Unmeasured }, rest.0));
    parts
}

/// Live blocks that were never touched are not resident, so each part gets at most what is left.
fn of_host(levels: &Levels, pinned_bytes: u64) -> Vec<(Part, u64)> {
    let get = |gauge| levels.get(gauge);
    let (mut anonymous, mut files) =
        (Remainder(get(Gauge::Anonymous)), Remainder(get(Gauge::Files)));
    let [kept, other] = [Gauge::Kept, Gauge::Unseen].map(|gauge| anonymous.take(get(gauge)));
    let heap = anonymous.take(get(Gauge::Live).saturating_sub(get(Gauge::Mapped)));
    let in_slabs = anonymous.take(levels.used_free_in_slabs());
    let mappings = anonymous.take(get(Gauge::Mapped));
    // Drivers pin anonymous pages or shared ones.
    let pinned = anonymous.take(pinned_bytes);
    let pinned = pinned + files.take(pinned_bytes - pinned);
    vec![
        (Part::Heap, heap),
        (Part::FreedButKept, kept),
        (Part::FreeInSlab, in_slabs),
        (Part::Mappings, mappings),
        (Part::Pinned, pinned),
        (Part::Files, files.0),
        (Part::Other, other + anonymous.0),
    ]
}

/// What nobody held of a device.
pub(crate) fn unclaimed_bytes(usage: &Usage, levels: &Levels) -> Option<u64> {
    let held = [levels.reserved(), levels.get(Gauge::Unseen), levels.get(Gauge::Neighbours)];
    Some(held.into_iter().fold(usage.capacity?.bytes, u64::saturating_sub))
}

/// How much more of this kind a space had room for at its fullest, and what bounds it.
pub(crate) fn room(record: &Record, space: Space, kind: Kind) -> Option<(u64, Bound)> {
    let usage = record.spaces.get(&space)?;
    let levels = &usage.fullest;
    let natural = match space {
        Space::Host | Space::Pinned => record.spaces.get(&Space::Host).and_then(|host| {
            let capacity = host.capacity?;
            Some((
                capacity.bytes.saturating_sub(host.fullest.get(Gauge::Anonymous)),
                capacity.bound,
            ))
        }),
        _ => unclaimed_bytes(usage, levels).map(|bytes| (bytes, Bound::Device)),
    };
    let own_bytes = match space {
        Space::Host => levels.get(Gauge::Anonymous).max(levels.get(Gauge::Live)),
        _ => levels.reserved().saturating_add(levels.get(Gauge::Unseen)),
    };
    let limited =
        usage.limit.map(|limit| (LimitState { own_bytes, ..limit }.free_bytes(), Bound::Limit));
    let (outside_bytes, bound) =
        natural.into_iter().chain(limited).min_by_key(|(bytes, _)| *bytes)?;
    let bytes = match kind {
        _ if space == Space::Host => outside_bytes,
        Kind::Carved => {
            let limit_bytes = usage.tensor_limit_bytes.unwrap_or(u64::MAX);
            let unused_bytes = limit_bytes.saturating_sub(levels.get(Gauge::Slabs));
            levels.free_in_slabs().saturating_add(outside_bytes.min(unused_bytes))
        }
        Kind::Tensor => {
            let headroom_bytes = record
                .coverage
                .pool_headroom_bytes
                .filter(|_| usage.pool.is_some() && bound == Bound::Device);
            let limit_bytes =
                usage.tensor_limit_bytes.filter(|_| usage.pool.is_some()).unwrap_or(u64::MAX);
            let room_bytes = outside_bytes.saturating_add(levels.get(Gauge::PoolIdle));
            room_bytes
                .saturating_sub(headroom_bytes.unwrap_or(0))
                .min(limit_bytes.saturating_sub(levels.get(Gauge::Tensors)))
        }
        _ => outside_bytes,
    };
    Some((bytes, bound))
}

struct Remainder(u64);

impl Remainder {
    fn take(&mut self, bytes: u64) -> u64 {
        let taken = bytes.min(self.0);
        self.0 -= taken;
        taken
    }
}
