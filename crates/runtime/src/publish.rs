//! Turns the tracker into a saved record and a printed report.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant, SystemTime};

use gpumem_record::store::{self, Run};
use gpumem_record::{Bound, Capacity, Gauge, Identity, Record, Space};
use gpumem_report::Report;
use gpumem_resource::{device_limit, pool};
use gpumem_settings::ReportTo;
use gpumem_sys::stack::Stack;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{headroom, kernel, procfs, stderr};
use gpumem_tracker::config::{self, Config};
use gpumem_tracker::family::Role;
use gpumem_tracker::sampling;

/// The thread's own stack may be tiny, and demangling recurses.
const STACK_BYTES: usize = 2 << 20;
/// Running out of memory halfway would abort the program, so this much must be there first.
const HEADROOM_BYTES: usize = 10 << 20;

/// How long to wait for a thread that is writing a record.
const PATIENCE: Duration = Duration::from_secs(10);

/// The process in which a thread is publishing. A forked child has another id, and so is free to.
static PUBLISHER: AtomicU32 = AtomicU32::new(0);

/// The memory that a report may take, which is half of what the process can still have.
pub struct Room(u64);

impl Room {
    /// What judging one callsite takes if it has a line to itself.
    const JUDGED_BYTES: u64 = 16 << 10;
    const SAVED_BYTES: u64 = 2 << 10;
    /// What a byte of another process's record takes once it is decoded and judged.
    const EXPANSION: u64 = 32;
    const FEWEST_CALLSITES: usize = 100;

    pub fn now() -> Self {
        Self(capacity(0).map_or(u64::MAX, |room| room.bytes / 2))
    }

    pub fn bytes(&self) -> u64 {
        self.0
    }

    pub fn callsites(&self, are_judged: bool) -> usize {
        let bytes_each = if are_judged { Self::JUDGED_BYTES } else { Self::SAVED_BYTES };
        Self::FEWEST_CALLSITES.max((self.0 / bytes_each) as usize)
    }

    pub fn record_bytes(&self) -> u64 {
        self.0 / Self::EXPANSION
    }
}

/// The most anonymous memory that a process which has `anonymous_bytes` now could have.
pub fn capacity(anonymous_bytes: u64) -> Option<Capacity> {
    let rooms = [
        (headroom::on_machine(), Bound::Machine),
        (headroom::in_cgroup(), Bound::Cgroup),
        (headroom::under_ulimit(), Bound::Ulimit),
    ];
    let capacities = rooms.into_iter().filter_map(|(room, bound)| {
        Some(Capacity { bytes: room?.saturating_add(anonymous_bytes), bound })
    });
    capacities.min_by_key(|capacity| capacity.bytes)
}

pub enum Obstacle {
    AnotherThread,
    NoMemory,
}

/// [`alone`], for work that cannot be left for later.
pub fn in_turn(inside: &ReentrancyGuard, mut work: impl FnMut()) {
    let began = Instant::now();
    while let Err(obstacle) = alone(inside, &mut work) {
        match obstacle {
            Obstacle::NoMemory => return config::warn("no memory is left to write the report"),
            Obstacle::AnotherThread if began.elapsed() > PATIENCE => return,
            Obstacle::AnotherThread => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Runs `work` on a stack of its own, in one thread at a time.
pub fn alone(inside: &ReentrancyGuard, work: impl FnOnce()) -> Result<(), Obstacle> {
    let mut stack = Stack::new(STACK_BYTES, HEADROOM_BYTES).ok_or(Obstacle::NoMemory)?;
    if PUBLISHER.swap(std::process::id(), Acquire) == std::process::id() {
        return Err(Obstacle::AnotherThread);
    }
    inside.thread.reporting.set(true);
    sampling::restart();
    stack.run(|| kernel::without_write_signals(work));
    inside.thread.reporting.set(false);
    PUBLISHER.store(0, Release);
    Ok(())
}

/// Adds what is not the tracker's to know.
pub fn complete(inside: &ReentrancyGuard, record: &mut Record, config: &Config, role: &Role) {
    set_role(record, role);
    record.process.identity = Identity::own();
    record.process.host = Some(gpumem_record::host_name());
    add_surroundings(inside, record, config);
}

pub fn set_role(record: &mut Record, role: &Role) {
    (record.process.ancestors, record.process.lineage) =
        (role.ancestors.clone(), role.lineage.clone());
}

/// The part of [`complete`] that a verdict depends on.
pub fn add_surroundings(inside: &ReentrancyGuard, record: &mut Record, config: &Config) {
    record.suppressions = config.suppressions.clone();
    gpumem_report::name_own_cells(record);
    for (&space, usage) in &mut record.spaces {
        usage.limit = device_limit::state(inside, space).or(usage.limit);
        usage.pool = pool::state(space);
    }
    if config.settings.track_host {
        let host = record.spaces.entry(Space::Host).or_default();
        host.peak_reserved_bytes = host.peak_reserved_bytes.max(procfs::peak_resident_bytes());
        host.capacity = capacity(host.levels.get(Gauge::Anonymous));
    }
}

/// Whether a record is to be kept, or an ancestor needs it.
pub fn is_wanted(config: &Config, role: &Role) -> bool {
    config.settings.dir.is_some()
        || config.settings.report != ReportTo::Nowhere
            && role.ancestors.last().is_some_and(|&topmost| procfs::is_running(topmost))
}

/// Saves the record if it is wanted, and returns whether it is kept. The topmost process prunes old
/// runs when it first saves, and it alone complains.
pub fn save(config: &Config, role: &Role, record: &Record) -> bool {
    static COMPLAINED: AtomicBool = AtomicBool::new(false);
    static PRUNED: AtomicBool = AtomicBool::new(false);
    let is_topmost = role.ancestors.is_empty();
    let complain = |error: &io::Error| {
        if is_topmost && !COMPLAINED.swap(true, Relaxed) {
            config::warn(format_args!("cannot save the record in {:?}: {error}", role.folder));
        }
    };
    // A program that has removed the folder it started in must not find it made again.
    let is_homeless =
        role.folder.starts_with(&config.start_folder) && !config.start_folder.exists();
    let is_saved = is_wanted(config, role)
        && !is_homeless
        && store::save(&role.folder, record).inspect_err(complain).is_ok();
    let dir = config.settings.dir.as_ref().filter(|_| is_saved);
    let prunes = is_topmost && record.process.rank_index().is_none_or(|index| index == 0);
    if let Some(dir) = dir.filter(|_| prunes && !PRUNED.swap(true, Relaxed)) {
        gpumem_record::prune(&config.start_folder.join(dir), config.settings.kept_runs);
    }
    dir.is_some()
}

/// Prints a report on a run whose first record is this process's.
pub fn print(config: &Config, run: &Run, report: &Report, is_kept: bool) {
    let shown = run.path.strip_prefix(&config.start_folder).unwrap_or(&run.path);
    let text = report.to_text(is_kept.then_some(shown));
    if let ReportTo::File(path) = &config.settings.report {
        let started_ns = run.records.first().map_or(0, |own| own.process.started_unix_ns);
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(started_ns);
        match gpumem_report::write_report(&config.start_folder.join(path), &text, started) {
            Ok(()) => return,
            Err(error) => {
                config::warn(format_args!("cannot write the report to {path:?}: {error}"))
            }
        }
    }
    stderr::write(&text);
}
