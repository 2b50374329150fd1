//! Saves the last record and prints the report.

use std::ffi::c_int;
use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpumem_record::store::Run;
use gpumem_record::{Record, Termination, job};
use gpumem_report::{Report, Verdict};
use gpumem_settings::{Level, ReportTo};

use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{fork, kernel, signal, stderr};
use gpumem_tracker::family::{Membership, Role};
use gpumem_tracker::{self as tracker, config};

use crate::resident::{self, Reader};
use crate::{publish, signals};

/// An exit that takes longer than this is waiting for the thread that crashed.
const LONGEST_EXIT: Duration = Duration::from_secs(20);

static EXITING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Ends tracking, and reports if this process counts. Only the first call does anything.
pub fn finish(status: Option<c_int>) {
    // A child of `vfork` shares its parent's memory, and must not touch it.
    if !fork::is_own_process() {
        return;
    }
    if let Some(inside) = ReentrancyGuard::enter() {
        report_if_counted(&inside, status);
        stderr::flush();
    }
    // A thread that exits meanwhile must not change how the process ends.
    if let Some(number) = signals::doom() {
        signal::die(number);
    }
}

fn report_if_counted(inside: &ReentrancyGuard, status: Option<c_int>) {
    let counts = tracker::with_even_if_exhausted(inside, |tracker| {
        tracker.review_standing();
        tracker.membership.counts()
    });
    // Tracking has stopped if another thread is reporting on a fatal signal, which is waited for.
    if counts.unwrap_or(signals::doom().is_some()) {
        EXITING_THREAD.store(inside.thread.id(), Relaxed);
        kernel::on_fault(Some(park));
        // The process may be ending in a signal handler that interrupted `malloc`.
        resident::read(inside, Reader::Handler);
        publish::in_turn(inside, || report(inside, status));
    }
}

/// Without the report the process would be gone by now, so a thread that trips over what the
/// program has freed must not change its exit status. A daemon thread of CPython 3.10 does that
/// within milliseconds. A fault in gpumem or in the exiting thread is repeated, and is fatal.
extern "C" fn park(_: c_int) {
    let thread = thread::current();
    if !thread.is_inside() && thread.id() != EXITING_THREAD.load(Relaxed) {
        std::thread::sleep(LONGEST_EXIT);
    }
    kernel::on_fault(None);
}

fn report(inside: &ReentrancyGuard, status: Option<c_int>) {
    let (began, room) = (Instant::now(), publish::Room::now());
    let taken = tracker::with_even_if_exhausted(inside, |tracker| {
        (tracker.snapshot(room.callsites(true)), tracker.membership.clone())
    });
    let Some((mut record, membership)) = taken else { return };
    let (Membership { config, .. }, mut role) = (&membership, membership.role());
    record.process.termination = signals::doom().map(Termination::Stopped);
    record.process.has_ended = record.process.termination.is_none();
    record.process.exit_status = status.map(|status| status as u8);
    publish::complete(inside, &mut record, config, &role);
    tracker::stop();
    gpumem_report::resolve_names(&mut record);
    // Helpers such as multiprocessing's resource tracker end just after their job. A report of
    // their own would bury the job's, and would be the newest run.
    if let Some(former) = membership.former_role(&role).filter(|_| has_no_finding(&role, &record)) {
        role = former;
        publish::set_role(&mut record, &role);
    }

    let prints = role.prints && config.settings.report != ReportTo::Nowhere;
    let descendants = prints.then(|| {
        gpumem_report::load_descendants(&role.folder, &record.process, room.record_bytes())
    });
    let is_kept = publish::save(config, &role, &record);
    if let Some(mut run) = descendants {
        run.records.insert(0, record);
        job::settle_ranks(&mut run.records);
        publish::print(config, &run, &Report::new(&run), is_kept);
    }
    if config.settings.dir.is_none() && role.ancestors.is_empty() {
        let _ = fs::remove_dir_all(&role.folder);
    }
    config::log(
        Level::INFO,
        format_args!("the exit report took {:.3} s", began.elapsed().as_secs_f64()),
    );
}

fn has_no_finding(role: &Role, record: &Record) -> bool {
    let run = Run::of(role.folder.clone(), vec![record.clone()]);
    matches!(Report::new(&run).verdict, Verdict::Steady | Verdict::Inconclusive)
}
