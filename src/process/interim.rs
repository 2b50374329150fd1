//! Records and reports that are written while the process runs.
//!
//! A worker is often ended by a signal, so it saves its record as it goes. A failure is saved and
//! printed at once, since the program may catch the error, hang or crash.

use gpumem_record::store::Run;
use gpumem_report::{Report, Verdict};
use gpumem_settings::ReportTo;

use super::publish;
use crate::config;
use crate::family::{Membership, Standing};
use crate::sys::thread::Inside;
use crate::tracker::{self, Tracker};

/// A worker saves when its live bytes have changed by this much and by a twentieth, or each second.
const CHANGE_BYTES: u64 = 4 << 20;
const SAVE_EVERY_NS: u64 = 1_000_000_000;
/// No save begins until this many times the last one's duration has passed.
const SAVE_SPACING: u64 = 50;
const LONGEST_SPACING_NS: u64 = 10_000_000_000;

/// Saves or prints whatever is due. `has_failed` says that a request has just been refused.
#[cold]
pub fn keep_up(inside: &Inside, has_failed: bool) {
    let is_due = tracker::with(inside, |tracker| {
        let now_ns = tracker.now_ns();
        tracker.saving.owes_report |= tracker.failures.take_news(now_ns);
        tracker.saving.owes_record |= has_failed;
        let saving = &tracker.saving;
        let may_be_worker = saving.role.as_ref().is_none_or(|role| !role.ancestors.is_empty());
        let wants_record = saving.owes_record || may_be_worker && has_changed(tracker, now_ns);
        tracker.membership.standing != Standing::Bystander
            && (saving.owes_report && !saving.has_reported
                || wants_record && now_ns >= saving.not_before_ns)
    });
    if is_due == Some(true) {
        // What is owed stays owed if this cannot be done now.
        let _ = publish::alone(inside, || {
            write(inside);
        });
    }
}

/// Reports a failure at a limit and aborts, unless it was an autotuner's probe.
#[cold]
pub fn abort_at_limit(inside: &Inside) {
    let mut is_real = true;
    publish::in_turn(inside, || {
        tracker::with(inside, |tracker| {
            (tracker.saving.owes_report, tracker.saving.has_reported) = (true, false)
        });
        is_real = write(inside) != Some(false);
        if is_real {
            config::warn("aborting, as GPUMEM_ON_LIMIT says");
            std::process::abort();
        }
    });
    if is_real {
        std::process::abort();
    }
}

fn live_bytes(tracker: &Tracker) -> u64 {
    tracker.accounts.spaces().map(|space| tracker.accounts.live_bytes(space)).sum()
}

fn has_changed(tracker: &Tracker, now_ns: u64) -> bool {
    let (saving, bytes) = (&tracker.saving, live_bytes(tracker));
    bytes.abs_diff(saving.saved_bytes) >= CHANGE_BYTES.max(bytes / 20)
        || now_ns - saving.saved_ns >= SAVE_EVERY_NS
}

/// Returns whether a report was due and found a failure.
fn write(inside: &Inside) -> Option<bool> {
    let (membership, began_ns, owes_record, owes_report) = tracker::with(inside, |tracker| {
        let (now_ns, bytes, saving) = (tracker.now_ns(), live_bytes(tracker), &mut tracker.saving);
        (saving.saved_ns, saving.saved_bytes) = (now_ns, bytes);
        let owes_report = std::mem::take(&mut saving.owes_report) && !saving.has_reported;
        (tracker.membership.clone(), now_ns, std::mem::take(&mut saving.owes_record), owes_report)
    })?;
    let Membership { config, .. } = membership;
    let known_role = tracker::with(inside, |tracker| tracker.saving.role.clone())?;
    let role = known_role.unwrap_or_else(|| membership.role());
    let mut has_reported = false;
    if owes_record || owes_report || !role.ancestors.is_empty() {
        let mut record = tracker::with(inside, |tracker| tracker.snapshot())?;
        publish::complete(&mut record, config, &role);
        if owes_report {
            gpumem_report::resolve_names(&mut record);
        }
        let is_kept = publish::save(config, &role, &record);
        if owes_report {
            let run = Run { path: role.folder.clone(), records: vec![record], unreadable: vec![] };
            let report = Report::new(&run);
            // Only the names of its frames show that a failure was an autotuner's probe.
            has_reported = report.verdict == Verdict::OutOfMemory;
            if has_reported && config.settings.report != ReportTo::Nowhere {
                publish::print(config, &run, &report, is_kept);
            }
        }
    }
    tracker::with(inside, |tracker| {
        let (now_ns, saving) = (tracker.now_ns(), &mut tracker.saving);
        saving.not_before_ns =
            now_ns + ((now_ns - began_ns) * SAVE_SPACING).min(LONGEST_SPACING_NS);
        saving.has_reported |= has_reported;
        saving.role = Some(role);
        has_reported
    })
}
