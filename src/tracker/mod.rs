//! The process's ledgers, behind the one lock that every hook shares.
//!
//! Whoever holds the lock calls neither the program's allocator nor the loader, so it can be taken
//! under any lock of theirs.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::SystemTime;

use gpumem_ledger::{
    Accounts, Charge, Churn, Context, CudaBlocks, Definitions, Failures, HeapBlocks, Labels, Map,
    Mappings, Residency, Retention, Slabs, Stages, Strides,
};
use gpumem_packages::Packages;
use gpumem_record::{Coverage, Process, PythonFrameId, Rank, Record, Space};
use gpumem_settings::PoolMode;

mod blocks;
mod caps;
mod entries;

pub use caps::{Cap, capped_space};
pub use entries::Request;

use crate::config::{self, Config};
use crate::family::{Membership, Role, Standing};
use crate::stack::{Calls, Modules, NativeStack, annotation};
use crate::sys::lock::Lock;
use crate::sys::thread::{self, ReentrancyGuard};
use crate::sys::{allocator, cache, kernel, own_heap};

/// A process that is neither Python nor a CUDA client counts once its heap passes this.
const COUNTING_HEAP_BYTES: u64 = 16 << 20;
/// Up to this many entries, the tables fit in the small reserve of gpumem's own heap.
const SMALL_CHANGES: u64 = 1000;

static TRACKER: Lock<Option<Tracker>> = Lock::new(None);
/// The process that the tracker belongs to. A child made by `vfork` or a raw `clone` has another
/// id.
static OWNER: AtomicU32 = AtomicU32::new(0);
static STOPPED: AtomicBool = AtomicBool::new(false);
static FAILED: AtomicBool = AtomicBool::new(false);
pub static STRIDES: Strides = Strides::new();

pub struct Tracker {
    pub accounts: Accounts,
    pub mappings: Mappings,
    /// Anonymous mappings that have never allowed access.
    pub reservations: Mappings,
    pub residency: Residency,
    pub cuda: CudaBlocks,
    pub primary_contexts: Map<u32, Context>,
    pub modules: Modules,
    pub coverage: Coverage,
    pub membership: Membership,
    pub slabs: Slabs,
    pub calls: Calls,
    pub labels: Labels,
    pub definitions: Definitions,
    /// The user's line behind each line that AutoGraph generated, once it has been looked for.
    pub original_lines: Map<PythonFrameId, Option<PythonFrameId>>,
    pub stages: Stages,
    pub failures: Failures,
    pub watched_devices: BTreeSet<u32>,
    /// `None` for a space that is known to have no limit.
    pub caps: Map<Space, Option<Cap>>,
    /// Counted only under a limit.
    pub driver_calls: DriverCalls,
    pub host_watch: HostWatch,
    pub saving: Saving,
    pub lookout: Lookout,
    pub rank: Option<Rank>,
    /// Whether the last allocation was made by an import.
    pub is_warming_up: bool,
    heap: HeapBlocks,
    churn: Option<Churn<'static>>,
    /// When the last allocation was entered.
    charged_ns: u64,
    started_ns: u64,
    started_unix_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct DriverCalls {
    pub begun: u64,
    pub ended: u64,
}

#[derive(Default)]
pub struct HostWatch {
    pub retention: Retention,
    pub read_ns: Option<u64>,
    pub processor_ns: u64,
    pub next_question_ns: u64,
    pub has_trimmer: bool,
    /// The anonymous memory at the last scan for resident pages, and when the next may be.
    pub scanned_bytes: u64,
    pub next_scan_ns: u64,
    /// Where the next scan begins.
    pub scan_address: u64,
}

/// The state of the records and reports that are written while the process runs.
#[derive(Default)]
pub struct Saving {
    pub role: Option<Role>,
    pub saved_ns: u64,
    pub saved_bytes: u64,
    pub saved_peak_bytes: u64,
    pub saved_changes: u64,
    pub has_saver: bool,
    /// No record is kept, and no ancestor waits for one.
    pub is_pointless: bool,
    pub not_before_ns: u64,
    /// From then on, a refusal is saved at once.
    pub next_refusal_ns: u64,
    pub new_failures: u32,
    pub owes_record: bool,
    pub owes_report: bool,
    pub has_reported: bool,
}

/// The state of the early warning.
#[derive(Default)]
pub struct Lookout {
    /// The level at which each space is next looked at.
    pub next_bytes: Map<Space, u64>,
    pub not_before_ns: u64,
    pub has_warned: bool,
}

/// Starts empty ledgers for this process.
///
/// # Safety
/// No other thread can be using the tracker, and this one is not.
pub unsafe fn start_afresh(config: &'static Config) {
    OWNER.store(std::process::id(), Relaxed);
    cache::forget_all();
    // SAFETY: the caller's contract.
    unsafe { TRACKER.start_afresh(Some(Tracker::new(config))) };
}

/// Makes every hook pass through from now on.
pub fn stop() {
    STOPPED.store(true, Relaxed);
}

/// [`stop`], while the program has yet to end.
pub fn fail() {
    FAILED.store(true, Relaxed);
    stop();
}

/// Whether a device limit could not count a request now.
pub fn is_out_of_order() -> bool {
    FAILED.load(Relaxed) || is_short_of_memory()
}

/// Once the kernel has refused gpumem memory, the ledgers go on only for a limit's sake.
#[inline]
fn is_short_of_memory() -> bool {
    let is_limited = || config::get().is_some_and(|config| config.settings.limits_device());
    own_heap::is_exhausted() && !(is_limited() && own_heap::has_room())
}

pub fn has_started() -> bool {
    OWNER.load(Relaxed) != 0
}

pub fn is_own_process() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

/// Runs `work` on the tracker, unless tracking has not begun or has stopped.
pub fn with<T>(inside: &ReentrancyGuard, work: impl FnOnce(&mut Tracker) -> T) -> Option<T> {
    if is_short_of_memory() { None } else { with_even_if_exhausted(inside, work) }
}

pub fn with_even_if_exhausted<T>(
    _: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker) -> T,
) -> Option<T> {
    if STOPPED.load(Relaxed) {
        return None;
    }
    let mut tracker = TRACKER.lock(is_own_process)?;
    // It may have been stopped by the thread that held the lock.
    let tracker = tracker.as_mut().filter(|_| !STOPPED.load(Relaxed))?;
    // The panic hook has said why, and has stopped the tracker.
    catch_unwind(AssertUnwindSafe(|| work(tracker))).ok()
}

/// [`with`], for a hook that needs nothing else.
pub fn enter<T>(work: impl FnOnce(&mut Tracker) -> T) -> Option<T> {
    with(&ReentrancyGuard::enter()?, work)
}

/// [`enter`], at less cost, unless that would mean waiting. `work` makes no system call, and neither
/// allocates nor panics.
#[inline(always)]
pub fn try_briefly<T>(work: impl FnOnce(&mut Tracker) -> Option<T>) -> Option<T> {
    thread::current()
        .briefly_inside(|| work(TRACKER.try_lock()?.as_mut().filter(|_| !STOPPED.load(Relaxed))?))
}

/// [`with`], and the native stack, which is unwound before the lock is taken.
#[inline(always)]
pub fn with_stack<T>(
    inside: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker, &NativeStack) -> T,
) -> Option<T> {
    has_started().then_some(())?;
    let describe = |address| with(inside, |tracker| tracker.modules.describe(address));
    let mut stack = NativeStack::EMPTY;
    stack.capture(inside, describe);
    with(inside, |tracker| work(tracker, &stack))
}

impl Tracker {
    fn new(config: &'static Config) -> Self {
        let settings = &config.settings;
        Self {
            accounts: Accounts::default(),
            mappings: Mappings::default(),
            reservations: Mappings::default(),
            residency: Residency::default(),
            cuda: CudaBlocks::default(),
            primary_contexts: Map::default(),
            modules: Modules::new(Packages::new(config.packages.clone())),
            coverage: Coverage {
                host_tracked: settings.track_host,
                device_tracked: settings.track_device,
                sample_bytes: settings.sample_bytes,
                pool_headroom_bytes: Some(settings.pool_headroom_bytes),
                pool_is_on: settings.pool != PoolMode::Off,
                retention_is_known: allocator::is_glibcs(),
                ..Coverage::default()
            },
            membership: Membership::new(config),
            slabs: Slabs::default(),
            calls: Calls::default(),
            labels: Labels::default(),
            definitions: Definitions::default(),
            original_lines: Map::default(),
            stages: Stages::default(),
            failures: Failures::default(),
            watched_devices: BTreeSet::new(),
            caps: Map::default(),
            driver_calls: DriverCalls::default(),
            host_watch: HostWatch::default(),
            saving: Saving::default(),
            lookout: Lookout::default(),
            rank: config.rank.clone(),
            is_warming_up: false,
            heap: HeapBlocks::default(),
            churn: settings.thins_churn.then(|| Churn::new(&STRIDES)),
            charged_ns: 0,
            started_ns: kernel::clock_ns(),
            started_unix_ns: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |since| since.as_nanos() as u64),
        }
    }

    /// The time since the process started.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        kernel::clock_ns().saturating_sub(self.started_ns)
    }

    pub fn all_live_bytes(&self) -> u64 {
        self.accounts.spaces().map(|space| self.accounts.live_bytes(space)).sum()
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
        if self.coverage.cuda_seen || self.modules.tensorflow_seen() {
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
            name: config::get().map(|config| config.name.clone()).unwrap_or_default(),
            started_unix_ns: self.started_unix_ns,
            elapsed_ns: self.now_ns(),
            rank: self.rank.clone(),
            ..Process::default()
        };
        let mut record = Record { process, coverage: self.coverage.clone(), ..Record::default() };
        self.failures.export(&mut record);
        self.accounts.export_within(&mut record, most_callsites);
        for (&space, usage) in &mut record.spaces {
            usage.limit = self.limit_state(space).or(usage.limit);
        }
        self.labels.export(&mut record);
        self.definitions.export(&mut record);
        self.stages.export(&mut record);
        self.modules.export(&mut record);
        if self.calls.any_made && !annotation::is_recognised() {
            let gap =
                "This TensorFlow notes its ops in a way unknown to gpumem, so they are not named.";
            record.coverage.gaps.push(gap.into());
        }
        if own_heap::is_exhausted() {
            record
                .coverage
                .gaps
                .push("Tracking ended early, when the kernel refused gpumem memory.".into());
        }
        record
    }
}
