//! Records and reports that are written while the process runs.
//!
//! A process that runs out of memory is often killed, so it saves its record as it goes. A failure
//! is saved and printed at once, since the program may catch the error, hang or crash.

use std::path::PathBuf;

use gpumem_record::store::{self, Run};
use gpumem_record::{Gauge, Space};
use gpumem_report::{Report, Verdict};
use gpumem_settings::ReportTo;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::family::{Membership, Role};
use gpumem_tracker::{self as tracker, Tracker, config};

use crate::publish::{self, Obstacle, Room};

/// With the service thread's tick and the time that a save takes, this keeps a record under 2 s old.
const SAVE_EVERY_NS: u64 = 1_400_000_000;
/// A new peak is saved sooner, if it passes the last saved one by this much and by a twentieth.
const PEAK_BYTES: u64 = 4 << 20;
/// But not until this many times the last save's duration has passed.
const SAVE_SPACING: u64 = 50;
const REFUSAL_SPACING_NS: u64 = 50_000_000;
/// So many callsites are each saved as they first fail. Later ones wait for the next save.
const MAX_PROMPT_FAILURES: u32 = 64;

/// It may be taken under the tracker's lock.
static SAVING: Lock<Option<Saving>> = Lock::new(None);

#[derive(Default)]
struct Saving {
    role: Option<Role>,
    /// Where the record is kept, once it has been saved.
    file: Option<PathBuf>,
    saved_ns: u64,
    saved_peak_bytes: u64,
    saved_changes: u64,
    /// No record is kept, and no ancestor waits for one.
    is_pointless: bool,
    not_before_ns: u64,
    /// From then on, a refusal is saved at once.
    next_refusal_ns: u64,
    new_failures: u32,
    owes_record: bool,
    owes_report: bool,
    has_reported: bool,
}

pub fn start_in_child(child: &Child) {
    SAVING.start_afresh(child, None);
}

fn with<T>(
    inside: &ReentrancyGuard,
    work: impl FnOnce(&mut Tracker, &mut Saving) -> T,
) -> Option<T> {
    tracker::with(inside, |tracker| {
        SAVING.with(|saving| work(tracker, saving.get_or_insert_default()))
    })?
}

fn is(fact: impl FnOnce(&Saving) -> bool) -> bool {
    SAVING.with(|saving| fact(saving.get_or_insert_default())) == Some(true)
}

pub fn has_reported() -> bool {
    is(|saving| saving.has_reported)
}

pub fn record_file() -> Option<PathBuf> {
    SAVING.with(|saving| saving.as_ref()?.file.clone())?
}

/// Has the next round save the record, however lately it was saved.
pub fn save_soon() {
    SAVING.with(|saving| {
        let saving = saving.get_or_insert_default();
        (saving.owes_record, saving.not_before_ns) = (true, 0);
    });
}

/// Whether the saved record, if one is kept, is that of the ledger at this count of changes.
pub fn is_saved(changes: u64) -> bool {
    is(|saving| !saving.is_stale(changes))
}

/// Prints a report that the service thread could not.
pub fn report_if_owed(inside: &ReentrancyGuard) {
    if is(|saving| saving.owes_report && !saving.has_reported) {
        keep_up(inside, false);
    }
}

/// Saves or prints whatever is due. `has_failed` says that a request has just been refused.
#[cold]
pub fn keep_up(inside: &ReentrancyGuard, has_failed: bool) {
    let may_report = !inside.thread.is_mute.get();
    let duty = with(inside, |tracker, saving| {
        let now_ns = tracker.now_ns();
        let has_news = tracker.failures.take_news(now_ns);
        saving.owes_report |= has_news;
        saving.owes_record |= has_failed || has_news;
        saving.new_failures += u32::from(has_news);
        let has_news = has_news && saving.new_failures <= MAX_PROMPT_FAILURES;
        let must_report = may_report && saving.owes_report && !saving.has_reported;
        // Only the save of another refusal delays that of a refusal, as in a run of probes.
        let must_save =
            has_failed && !saving.is_pointless && (has_news || now_ns >= saving.next_refusal_ns);
        let is_old =
            saving.is_stale(tracker.accounts.changes) && now_ns - saving.saved_ns >= SAVE_EVERY_NS;
        let is_due = must_report || must_save || is_old || saving.is_urgent(tracker);
        (is_due && tracker.membership.counts()).then_some(must_save || has_failed && must_report)
    });
    let Some(must_wait) = duty.flatten() else { return };
    let work = || _ = write(inside, may_report);
    // What is owed stays owed if this cannot be done now. But a program that was refused may end
    // before the next chance, and the exit report leaves out a request that was let past its limit.
    if matches!(publish::alone(inside, work), Err(Obstacle::AnotherThread)) && must_wait {
        publish::in_turn(inside, work);
    }
    if must_wait {
        with(inside, |tracker, saving| {
            // A save that hangs must not hold up each probe in turn.
            let soonest_ns = tracker.now_ns() + REFUSAL_SPACING_NS;
            saving.next_refusal_ns = saving.not_before_ns.max(soonest_ns);
        });
    }
}

pub fn save_now(inside: &ReentrancyGuard) {
    let _ = publish::alone(inside, || _ = write(inside, false));
}

impl Saving {
    fn is_stale(&self, changes: u64) -> bool {
        !self.is_pointless && changes != self.saved_changes
    }

    fn is_urgent(&self, tracker: &Tracker) -> bool {
        let bytes = footprint_bytes(tracker);
        let is_peak = bytes.saturating_sub(self.saved_peak_bytes) >= PEAK_BYTES.max(bytes / 20);
        (self.owes_record || is_peak && !tracker.is_warming_up && !self.is_pointless)
            && tracker.now_ns() >= self.not_before_ns
    }
}

/// The kernel kills for pages that are touched, which may be long after they were allocated.
fn footprint_bytes(tracker: &Tracker) -> u64 {
    tracker.all_live_bytes() + tracker.accounts.levels(Space::Host).get(Gauge::Anonymous)
}

/// Reports a failure at a limit and aborts, unless it was an autotuner's probe.
#[cold]
pub fn abort_at_limit(inside: &ReentrancyGuard) {
    let mut is_real = true;
    publish::in_turn(inside, || {
        with(inside, |_, saving| (saving.owes_report, saving.has_reported) = (true, false));
        is_real = write(inside, true) != Some(false);
        if is_real {
            config::warn("aborting, as GPUMEM_ON_LIMIT says");
            std::process::abort();
        }
    });
    if is_real {
        std::process::abort();
    }
}

/// Returns whether a report was due and found a failure.
fn write(inside: &ReentrancyGuard, may_report: bool) -> Option<bool> {
    let (membership, known_role, began_ns, owes_report) = with(inside, |tracker, saving| {
        let (now_ns, footprint) = (tracker.now_ns(), footprint_bytes(tracker));
        (saving.saved_ns, saving.saved_changes) = (now_ns, tracker.accounts.changes);
        tracker.mark_served();
        (saving.saved_peak_bytes, saving.owes_record) =
            (saving.saved_peak_bytes.max(footprint), false);
        let owes_report =
            may_report && std::mem::take(&mut saving.owes_report) && !saving.has_reported;
        (tracker.membership.clone(), saving.role.clone(), now_ns, owes_report)
    })?;
    let Membership { config, .. } = membership;
    let role = known_role.unwrap_or_else(|| {
        let now = membership.role();
        membership.former_role(&now).unwrap_or(now)
    });
    let (is_wanted, mut has_reported, mut file) = (publish::is_wanted(config, &role), false, None);
    if is_wanted || owes_report {
        let room = Room::now();
        let mut record =
            tracker::with(inside, |tracker| tracker.snapshot(room.callsites(owes_report)))?;
        publish::complete(inside, &mut record, config, &role);
        if owes_report {
            gpumem_report::resolve_names(&mut record);
        }
        let is_kept = publish::save(config, &role, &record);
        file = is_kept.then(|| store::file_in(&role.folder, &record.process));
        if owes_report {
            let run = Run::of(role.folder.clone(), vec![record]);
            let report = Report::new(&run);
            // Only the names of its frames show that a failure was an autotuner's probe.
            has_reported = report.verdict == Verdict::OutOfMemory;
            if has_reported && config.settings.report != ReportTo::Nowhere {
                publish::print(config, &run, &report, is_kept);
            }
        }
    }
    with(inside, |tracker, saving| {
        let now_ns = tracker.now_ns();
        saving.not_before_ns = now_ns + ((now_ns - began_ns) * SAVE_SPACING).min(SAVE_EVERY_NS);
        saving.has_reported |= has_reported;
        saving.is_pointless = !is_wanted;
        (saving.role, saving.file) = (Some(role), file);
        has_reported
    })
}
