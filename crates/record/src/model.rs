//! What a record holds.
//!
//! Structs are encoded by position. A field may only be appended, with
//! `#[serde(default)]`; docs/record-format.md has the rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    BySource, Definition, Failure, FrameworkId, Gist, GraphExtension, Identity, LabelId, Module,
    NativeFrame, NoSearch, Plan, PythonFrame, PythonFrameId, Rank, Scopes, Search, Stack, Stage,
    StepTrace, Symbol, Tensor, Trace, Usage, Variables,
};

/// The most periods that a run's axis has.
pub const MAX_PERIODS: usize = 128;

/// One process's ledgers at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub process: Process,
    pub coverage: Coverage,
    pub spaces: BTreeMap<Space, Usage>,
    /// The time axis that every callsite's history shares, oldest first.
    pub periods: Vec<Period>,
    pub callsites: Vec<Callsite>,
    pub modules: Vec<Module>,
    pub python_frames: BTreeMap<PythonFrameId, PythonFrame>,
    pub names: Names,
    pub labels: Vec<String>,
    pub definitions: Vec<Definition>,
    pub traces: Vec<Trace>,
    pub stages: Vec<Stage>,
    /// Oldest first.
    pub failures: Vec<Failure>,
    /// The patterns of `GPUMEM_SUPPRESS`.
    pub suppressions: Vec<String>,
    #[serde(default)]
    pub graph_extensions: Vec<GraphExtension>,
    /// Searches for holders, oldest first.
    #[serde(default)]
    pub searches: Vec<Search>,
    /// Those with the largest blocks, oldest first.
    #[serde(default)]
    pub plans: Vec<Plan>,
    /// In the order of their devices. A device's refusal comes after its highest step.
    #[serde(default)]
    pub step_traces: Vec<StepTrace>,
    #[serde(default)]
    pub variables: Vec<Variables>,
    /// Those that the traced ops are in.
    #[serde(default)]
    pub scopes: Scopes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// The processes above this one that belong to the same run, nearest first.
    pub ancestors: Vec<u32>,
    /// The script's or program's name, without folder or extension.
    pub name: String,
    pub started_unix_ns: u64,
    pub elapsed_ns: u64,
    /// It exited, and this is its last record.
    pub has_ended: bool,
    pub steps: BySource<u64>,
    #[serde(default)]
    pub identity: Option<Identity>,
    /// Every process above it, nearest first.
    #[serde(default)]
    pub lineage: Vec<u32>,
    /// `None` if it ended as usual, or is not known to have ended.
    #[serde(default)]
    pub termination: Option<Termination>,
    /// The machine's name.
    #[serde(default)]
    pub host: Option<String>,
    #[serde(default)]
    pub rank: Option<Rank>,
    /// What a rank found as it ended, so that a large job is merged without judging each again.
    #[serde(default)]
    pub gist: Option<Gist>,
    /// What it passed to `exit`. Python passes 1 after an uncaught exception.
    #[serde(default)]
    pub exit_status: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Termination {
    /// A signal that left it time to save and report.
    Stopped(i32),
    /// A signal that did not.
    Killed(i32),
    OomKilled,
    /// It is gone, and nobody saw how.
    Vanished,
}

/// What was looked at, and what was not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub host_tracked: bool,
    pub device_tracked: bool,
    /// Zero when every heap call was recorded.
    pub sample_bytes: u64,
    pub cuda_seen: bool,
    pub framework_seen: bool,
    /// The driver's figures were asked for, whether or not it gave any.
    pub devices_were_read: bool,
    /// False if `malloc` is not glibc's, so that what it keeps is not known.
    pub retention_is_known: bool,
    /// The interpreter's version, if there was one.
    pub python: Option<String>,
    /// Calls that made graph memory nodes, where the driver would not say what graphs hold.
    pub graph_calls: u64,
    /// Allocations filed under a shortened stack because a table was full.
    pub shortened_stacks: u64,
    /// What `GPUMEM_TRIM` gave back to the kernel, in all.
    pub trimmed_bytes: u64,
    /// Anything else that limited what could be seen, as sentences.
    pub gaps: Vec<String>,
    #[serde(default)]
    pub pool_is_on: bool,
    /// `GPUMEM_POOL_HEADROOM`, whether or not the pool was on.
    #[serde(default)]
    pub pool_headroom_bytes: Option<u64>,
    /// Callsites that have less detail than the rest, so as to bound memory or the record.
    #[serde(default)]
    pub coarse_callsites: u64,
    /// Why this interpreter is not searched for holders, if it is not.
    #[serde(default)]
    pub no_search: Option<NoSearch>,
    /// The frameworks whose allocators were not recognised, so that their slabs are plain blocks.
    #[serde(default)]
    pub unrecognised: Vec<FrameworkId>,
}

/// A kind of memory. Devices are numbered as the process saw them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Space {
    Device(u32),
    Managed(u32),
    Pinned,
    Host,
}

/// Running sums for a callsite or a space. Sampled blocks count at their estimated weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub total_bytes: u64,
    pub live_blocks: f64,
    pub peak_blocks: f64,
    pub total_blocks: f64,
    /// The sampling variance of `live_bytes`, in square bytes; zero when it is exact.
    pub live_variance: f64,
    /// `live_variance` at the moment of the peak.
    pub peak_variance: f64,
}

/// A stretch of the run. Imports and the interpreter's start-up and shutdown take none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    /// Work done: the number of allocations recorded, or thinned out.
    pub events: u64,
    /// Time spent, with long waits shortened.
    pub busy_ns: u64,
    /// When its last allocation was made, from the start of the process.
    pub end_ns: u64,
    /// The steps that had begun by then.
    pub steps: BySource<u64>,
    /// The passes over a dataset that had begun by then.
    #[serde(default)]
    pub epochs: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callsite {
    pub space: Space,
    pub stack: Stack,
    pub totals: Totals,
    /// One point for each period in which live bytes changed, oldest first.
    pub history: Vec<Point>,
    /// Its live bytes when those of its space were at their peak.
    pub at_peak_bytes: u64,
    /// The largest tensor of known shape that it allocated.
    pub tensor: Option<Tensor>,
    /// The resident bytes of its large blocks that were not written when they were allocated.
    #[serde(default)]
    pub resident: Vec<Point>,
}

/// A callsite's live bytes, or a gauge, during one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub period: u16,
    /// Allocations recorded, not weighted.
    pub events: u32,
    pub low_bytes: u64,
    pub high_bytes: u64,
    pub end_bytes: u64,
}

/// Names and source lines as they were when the process ended, so that the report still reads
/// the same after the script is edited or the program rebuilt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// The functions at each address that was looked up, innermost inlined call first.
    pub symbols: BTreeMap<NativeFrame, Vec<Symbol>>,
    pub source_lines: BTreeMap<(crate::FilePath, u32), Option<String>>,
    /// For the number of a notebook's cell, those under which the same code ran before.
    #[serde(default)]
    pub repeated_cells: BTreeMap<u32, Vec<u32>>,
}

impl Process {
    /// `None` if that cannot be known from here.
    pub fn is_running(&self) -> Option<bool> {
        self.identity.as_ref()?.is_running(self.pid)
    }

    /// Whether, for all that its record says, it may save again.
    pub fn is_under_way(&self) -> bool {
        !self.has_ended && self.termination.is_none()
    }

    /// When its record was written.
    pub fn saved_unix_ns(&self) -> u64 {
        self.started_unix_ns.saturating_add(self.elapsed_ns)
    }

    pub fn rank_index(&self) -> Option<u32> {
        self.rank.as_ref().map(|rank| rank.index)
    }
}

impl Record {
    pub fn label(&self, id: LabelId) -> &str {
        &self.labels[id.0 as usize]
    }

    pub fn callsite(&self, index: u32) -> &Callsite {
        &self.callsites[index as usize]
    }

    pub(crate) fn used_labels(&self) -> impl Iterator<Item = LabelId> {
        let in_stacks =
            self.callsites.iter().flat_map(|site| [site.stack.tags.op, site.stack.tags.function]);
        in_stacks
            .chain(self.definitions.iter().flat_map(|d| [Some(d.op), Some(d.op_type), d.function]))
            .chain(self.traces.iter().map(|trace| Some(trace.function)))
            .chain(self.stages.iter().map(|stage| Some(stage.op)))
            .flatten()
    }

    /// Every use of a Python frame.
    pub fn used_frames(&self) -> impl Iterator<Item = &PythonFrameId> {
        let in_stacks = self.callsites.iter().flat_map(|site| &site.stack.python);
        let paths = self.searches.iter().flat_map(|search| &search.holders.paths);
        in_stacks
            .chain(self.callsites.iter().flat_map(|site| &site.stack.tags.forward_line))
            .chain(self.definitions.iter().flat_map(|definition| &definition.lines))
            .chain(self.traces.iter().flat_map(|trace| &trace.line))
            .chain(self.stages.iter().flat_map(|stage| &stage.line))
            .chain(self.graph_extensions.iter().map(|extension| &extension.line))
            .chain(self.plans.iter().flat_map(|plan| &plan.layers).flat_map(|layer| &layer.line))
            .chain(self.scopes.values().flatten())
            .chain(paths.flat_map(|path| &path.stored_at))
    }
}

impl Totals {
    /// Adds another set of totals. The sum of two peaks is an upper bound on their joint peak.
    pub fn add(&mut self, other: &Self) {
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        self.total_bytes = self.total_bytes.saturating_add(other.total_bytes);
        self.live_blocks += other.live_blocks;
        self.peak_blocks += other.peak_blocks;
        self.total_blocks += other.total_blocks;
        self.live_variance += other.live_variance;
        self.peak_variance += other.peak_variance;
    }
}
