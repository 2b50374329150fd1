//! How a space was used: its sums, its gauges, its peak and the requests that it refused.

use serde::{Deserialize, Serialize};

use crate::{FrameworkId, Moment, Point, Reservation, Tensor, Totals};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// What is in use. A slab is not, and the tensors inside it are.
    pub totals: Totals,
    /// What the driver gave or, for the host, the resident set.
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// What the driver or the heap served: slabs, but not the tensors inside them.
    pub served: Totals,
    /// The frameworks' tensors, inside slabs or not.
    pub tensors: Totals,
    pub levels: Levels,
    /// The levels when the most memory was in use.
    pub fullest: Levels,
    /// Each gauge's history, in the order of [`Gauge`].
    pub histories: Vec<Vec<Point>>,
    pub peak: Option<Peak>,
    pub capacity: Option<Capacity>,
    /// The most that TensorFlow's or JAX's allocator will take.
    pub tensor_limit_bytes: Option<u64>,
    pub rest: Option<Rest>,
    pub limit: Option<LimitState>,
    /// Whether the user chose `tensor_limit_bytes`. `None` unless gpumem's pool could serve that
    /// allocator.
    #[serde(default)]
    pub tensor_limit_is_users: Option<bool>,
    #[serde(default)]
    pub pool: Option<PoolState>,
    /// Whose allocator `tensor_limit_bytes` is of, if it has slabs.
    #[serde(default)]
    pub tensor_limit_owner: Option<FrameworkId>,
}

/// gpumem's own pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolState {
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub largest_free_bytes: u64,
    /// False if it carves plain slabs.
    pub maps_pages: bool,
    /// It stands in for TensorFlow's slab.
    pub serves_tensors: bool,
    pub calls: PoolCalls,
    /// When it last made one of the slow calls.
    pub last_call: Moment,
}

/// The driver calls that a pool has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolCalls {
    pub allocations: u64,
    pub releases: u64,
    /// To reserve addresses, map, unmap and grant access.
    pub maps: u64,
    /// Those that block until the device has caught up.
    pub waits: u64,
    /// To record, query and follow events, none of which blocks.
    pub events: u64,
}

/// A limit, and what stood against it at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitState {
    pub bytes: u64,
    pub own_bytes: u64,
    /// What the other members held, if there is a group.
    pub others_bytes: Option<u64>,
}

/// The levels during the last stretch in which the program allocated and freed nothing. Such a
/// stretch has no periods of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rest {
    pub at_ns: u64,
    pub levels: Levels,
}

/// A figure that is followed through the run. New ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    Live,
    /// The part of `Live` that is anonymous mappings.
    Mapped,
    /// The part of `Live` that is tensors.
    Tensors,
    /// The part of `Tensors` that lies in slabs.
    Carved,
    Slabs,
    /// What stream-ordered pools hold beyond their live blocks.
    PoolIdle,
    /// What the driver or kernel counts for this process, and no ledger explains.
    Unseen,
    /// What the device holds beyond this process's own figure, or beyond its reserve when the
    /// driver gives no such figure.
    Neighbours,
    /// Resident pages that no file backs.
    Anonymous,
    /// Resident pages of files and shared memory.
    Files,
    /// Resident pages that the program has freed and the allocator keeps.
    Kept,
    /// The most that `Carved` has been, which is about how much of a host slab is resident.
    CarvedPeak,
    /// The part of `Live` that is pages of large blocks which were never written.
    Untouched,
}

/// Bytes for each gauge, in the order of [`Gauge`]. One that was never read is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Levels(pub Vec<u64>);

/// The allocation that brought live bytes to their peak.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peak {
    pub callsite: u32,
    pub moment: Moment,
}

/// The most that the process could have had of a space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub bytes: u64,
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bound {
    Device,
    Cgroup,
    Machine,
    /// `RLIMIT_AS` or `RLIMIT_DATA`.
    Ulimit,
    /// One of gpumem's own.
    Limit,
}

/// A request that failed for good, and the state of its space at that moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub callsite: u32,
    pub bytes: u64,
    pub tensor: Option<Tensor>,
    pub moment: Moment,
    /// How often requests from this callsite failed. The other fields are of the last time.
    pub count: u64,
    pub levels: Levels,
    /// The largest free stretch in the slabs that were to serve it, if slabs were.
    pub largest_hole_bytes: Option<u64>,
    /// What the driver said was free on the device.
    pub device_free_bytes: Option<u64>,
    /// The callsites that held the most, largest first.
    pub holders: Vec<Holder>,
    /// The limit that left no room, if one did.
    pub limit: Option<LimitState>,
    /// The limit only warns, so the request was served.
    pub was_allowed: bool,
    /// gpumem's pool, if that is what had no room.
    #[serde(default)]
    pub pool: Option<PoolState>,
    /// The limit that the user gave TensorFlow's allocator, if the pool was held to it.
    #[serde(default)]
    pub users_limit: Option<LimitState>,
    /// No request failed: the process was killed with `bytes` resident, and `callsite` held the most.
    #[serde(default)]
    pub is_kill: bool,
    /// The slabs or the pool that had no room, in the order of their addresses.
    #[serde(default)]
    pub map: Vec<Stretch>,
    #[serde(default)]
    pub reservations: Vec<Reservation>,
}

/// A block, a hole, or several neighbours that are each too small to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub bytes: u64,
    pub free_bytes: u64,
    /// That of its largest block.
    pub callsite: Option<u32>,
    /// It does not adjoin the stretch before it.
    pub starts_slab: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub callsite: u32,
    pub bytes: u64,
    pub blocks: f64,
}

impl Usage {
    pub fn history(&self, gauge: Gauge) -> &[Point] {
        self.histories.get(gauge as usize).map_or(&[], Vec::as_slice)
    }
}

impl PoolCalls {
    /// All but those for events.
    pub fn slow(&self) -> u64 {
        [self.releases, self.maps, self.waits]
            .into_iter()
            .fold(self.allocations, u64::saturating_add)
    }
}

impl LimitState {
    pub fn free_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.own_bytes).saturating_sub(self.others_bytes.unwrap_or(0))
    }
}

impl Levels {
    pub fn get(&self, gauge: Gauge) -> u64 {
        self.0.get(gauge as usize).copied().unwrap_or_default()
    }

    pub fn set(&mut self, gauge: Gauge, bytes: u64) {
        if self.0.len() <= gauge as usize {
            self.0.resize(gauge as usize + 1, 0);
        }
        self.0[gauge as usize] = bytes;
    }

    pub fn free_in_slabs(&self) -> u64 {
        self.get(Gauge::Slabs).saturating_sub(self.get(Gauge::Carved))
    }

    /// The part of the free space in slabs that tensors have been in.
    pub fn used_free_in_slabs(&self) -> u64 {
        self.free_in_slabs()
            .min(self.get(Gauge::CarvedPeak).saturating_sub(self.get(Gauge::Carved)))
    }

    /// What the hooks saw the driver or the heap give.
    pub fn reserved(&self) -> u64 {
        let idle = self.free_in_slabs().saturating_add(self.get(Gauge::PoolIdle));
        self.get(Gauge::Live).saturating_add(idle)
    }
}
