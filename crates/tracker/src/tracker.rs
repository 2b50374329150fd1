//! All that is known of the process's memory.

use std::cell::Cell;
use std::time::SystemTime;

use gpumem_ledger::{
    Accounts, Charge, Churn, CudaBlocks, Definitions, Failures, HeapBlocks, Labels, Layers,
    LiveBlocks, Map, Mappings, Plans, PythonStack, Released, Residency, SearchSchedule, Searches,
    Slabs, Stages, Taken, ThreadId,
};
use gpumem_packages::Packages;
use gpumem_record::{Coverage, NoSearch, Process, PythonFrameId, Rank, Record, Space};
use gpumem_settings::PoolMode;
use gpumem_stacks::{Calls, Modules};
use gpumem_sys::{allocator, kernel, own_heap};

use crate::batch::Batch;
use crate::buffers;
use crate::config::Config;
use crate::family::{Membership, Standing};
use crate::sampling::STRIDES;
use crate::store_watch::StoreWatches;

/// A process that is neither Python nor a CUDA client counts once its heap passes this.
const COUNTING_HEAP_BYTES: u64 = 16 << 20;
/// Up to this many entries, the tables fit in the small reserve of gpumem's own heap.
const SMALL_CHANGES: u64 = 1000;
/// A smaller change, or a smaller process, gets no service thread.
const CHANGE_BYTES: u64 = 1 << 20;
const SMALLEST_SERVED_BYTES: u64 = 8 << 20;
/// Any process gets one for this many events, which its threads would otherwise enter under one lock.
const BUSY_CHANGES: u64 = 50_000;

pub struct Tracker {
    pub accounts: Accounts,
    pub mappings: Mappings,
    pub residency: Residency,
    pub cuda: CudaBlocks,
    pub modules: Modules,
    pub coverage: Coverage,
    pub membership: Membership,
    pub slabs: Slabs,
    pub calls: Calls,
    pub labels: Labels,
    pub definitions: Definitions,
    /// The user's line behind each line that a framework generated, once it has been looked for.
    pub original_lines: Map<PythonFrameId, Option<PythonFrameId>>,
    pub stages: Stages,
    pub plans: Plans,
    pub layers: Layers,
    pub failures: Failures,
    pub searches: Searches,
    pub search_schedule: SearchSchedule,
    pub store_watches: StoreWatches,
    pub rank: Option<Rank>,
    /// Whether the last allocation was made by an import.
    pub is_warming_up: bool,

    /// From these live bytes on, the service thread is wanted even while nothing changes.
    pub serve_from_bytes: u64,
    pub(crate) heap: HeapBlocks,
    /// The releases that the driver is working on.
    pub(crate) releases: Vec<(ThreadId, Released, Option<Taken<Charge>>)>,
    pub(crate) churn: Option<Churn<'static>>,
    pub(crate) spare_batches: Vec<Batch>,
    pub(crate) scratch: Option<Box<(Batch, PythonStack)>>,
    /// When the last allocation was entered.
    pub(crate) charged_ns: u64,
    /// The live bytes and the count of changes at [`Tracker::mark_served`].
    served_bytes: u64,
    served_changes: u64,
    latest_ns: Cell<u64>,
    started_ns: u64,
    started_unix_ns: u64,
}

impl Tracker {
    pub(crate) fn new(config: &'static Config) -> Self {
        let (settings, packages) = (&config.settings, Packages::new(config.packages.clone()));
        Self {
            accounts: Accounts::default(),
            mappings: Mappings::default(),
            residency: Residency::default(),
            cuda: CudaBlocks::default(),
            releases: Vec::new(),
            modules: Modules::new(config.frameworks, packages, &config.start_folder),
            coverage: Coverage {
                host_tracked: settings.track_host,
                device_tracked: settings.track_device,
                sample_bytes: settings.sample_bytes,
                pool_headroom_bytes: Some(settings.pool_headroom_bytes),
                pool_is_on: settings.pool != PoolMode::Off,
                retention_is_known: allocator::is_glibcs(),
                no_search: (!settings.finds_holders).then_some(NoSearch::Off),
                ..Coverage::default()
            },
            membership: Membership::new(config),
            slabs: Slabs::default(),
            calls: Calls::default(),
            labels: Labels::default(),
            definitions: Definitions::default(),
            original_lines: Map::default(),
            stages: Stages::default(),
            plans: Plans::default(),
            layers: Layers::default(),
            failures: Failures::default(),
            searches: Searches::default(),
            search_schedule: SearchSchedule::default(),
            store_watches: StoreWatches::default(),
            rank: config.rank.clone(),
            is_warming_up: false,
            served_bytes: 0,
            served_changes: 0,
            serve_from_bytes: u64::MAX,
            heap: HeapBlocks::default(),
            churn: settings.thins_churn.then(|| Churn::new(&STRIDES)),
            spare_batches: Vec::new(),
            scratch: None,
            charged_ns: 0,
            latest_ns: Cell::new(0),
            started_ns: kernel::clock_ns(),
            started_unix_ns: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |since| since.as_nanos() as u64),
        }
    }

    /// The time since the process started.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.time_of(kernel::clock_ns())
    }

    /// An event may be entered after one that read the clock later, and time must not run back.
    #[inline]
    pub(crate) fn time_of(&self, clock_ns: u64) -> u64 {
        self.latest_ns.update(|latest| latest.max(clock_ns.saturating_sub(self.started_ns)));
        self.latest_ns.get()
    }

    #[inline]
    pub fn wants_service(&self) -> bool {
        !buffers::is_served() && self.membership.counts() && {
            let bytes = self.all_live_bytes();
            let is_large = bytes.max(self.served_bytes) >= SMALLEST_SERVED_BYTES;
            bytes >= self.serve_from_bytes
                || self.accounts.changes - self.served_changes >= BUSY_CHANGES
                || (is_large || self.coverage.cuda_seen) && self.has_changed()
        }
    }

    /// The record has been saved, or the service thread has no more to do for what has happened so far.
    pub fn mark_served(&mut self) {
        (self.served_bytes, self.served_changes) = (self.all_live_bytes(), self.accounts.changes);
    }

    /// Whether the live bytes are far from those of the saved record.
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.all_live_bytes().abs_diff(self.served_bytes) >= CHANGE_BYTES
    }

    #[inline]
    pub fn all_live_bytes(&self) -> u64 {
        self.accounts.spaces().map(|space| self.accounts.live_bytes(space)).sum()
    }

    /// Whether there is an interpreter whose objects may be searched for holders.
    #[inline]
    pub fn may_search(&self) -> bool {
        self.coverage.no_search.is_none() && self.modules.interpreter().is_some()
    }

    pub fn live_blocks(&self) -> LiveBlocks<'_> {
        let Self { accounts, heap, mappings, slabs, cuda, .. } = self;
        LiveBlocks { accounts, heap, mappings, slabs, cuda }
    }

    pub fn refund(&mut self, charge: Option<Charge>) {
        if let Some(charge) = charge {
            self.accounts.refund(charge);
        }
    }

    /// Notes, once, something that limits what the report can say.
    pub fn note_gap(&mut self, sentence: &str) {
        if !self.coverage.gaps.iter().any(|gap| gap == sentence) {
            self.coverage.gaps.push(sentence.into());
        }
    }

    pub fn note_cuda(&mut self) {
        self.coverage.cuda_seen = true;
        self.review_standing();
    }

    #[inline]
    pub fn review_standing(&mut self) {
        if self.coverage.cuda_seen || !self.modules.frameworks.is_empty() {
            self.membership.rise_to(Standing::Leads);
        } else if self.modules.python_version.is_some()
            || self.accounts.live_bytes(Space::Host) > COUNTING_HEAP_BYTES
        {
            self.membership.rise_to(Standing::Counts);
        } else if self.accounts.changes > SMALL_CHANGES {
            own_heap::enlarge_reserve();
        }
    }

    /// Beyond `most_callsites`, the lightest are left out. Their bytes stay in the totals.
    pub fn snapshot(&self, most_callsites: usize) -> Record {
        let process = Process {
            pid: std::process::id(),
            name: self.membership.config.name.clone(),
            started_unix_ns: self.started_unix_ns,
            elapsed_ns: self.now_ns(),
            rank: self.rank.clone(),
            ..Process::default()
        };
        let mut record = Record { process, coverage: self.coverage.clone(), ..Record::default() };
        if self.modules.python_version.is_some() && !self.modules.has_read_python {
            record.coverage.no_search.get_or_insert(NoSearch::UnknownInterpreter);
        }
        self.failures.export(&mut record);
        self.searches.export(&mut record);
        self.accounts.export_within(&mut record, most_callsites);

        self.labels.export(&mut record);
        self.definitions.export(&mut record);
        self.stages.export(&mut record);
        self.plans.export(&mut record);
        self.slabs.export(&mut record);
        self.layers.export(&mut record);
        self.modules.export(&mut record);
        if own_heap::is_exhausted() {
            record
                .coverage
                .gaps
                .push("Tracking ended early, when the kernel refused gpumem memory.".into());
        }
        record
    }
}
