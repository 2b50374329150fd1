//! Saves the record and prints the report.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use gpumem_record::store::{self, Run};
use gpumem_record::{Record, Space};
use gpumem_report::Report;
use gpumem_settings::{Level, ReportTo};

use crate::config::{self, Config};
use crate::family::{Membership, Role, Standing};
use crate::sys::thread::Inside;
use crate::sys::{kernel, procfs, stderr};
use crate::tracker;

/// The exiting thread's own stack may be tiny, and demangling recurses.
const STACK_BYTES: usize = 2 << 20;
/// Running out of memory halfway would abort the program, so this much must be there first.
const HEADROOM_BYTES: usize = 10 << 20;

/// Ends tracking, and reports if this process counts. Only the first call does anything.
pub fn finish() {
    // A child of `vfork` shares its parent's memory, and must not touch it.
    let Some(inside) = tracker::is_own_process().then(Inside::enter).flatten() else { return };
    let counts = tracker::with_even_if_exhausted(&inside, |tracker| {
        tracker.review_standing();
        tracker.membership.standing != Standing::Bystander
    });
    if counts != Some(true) {
        return;
    }
    let mut stack = Vec::<u128>::new();
    if stack.try_reserve_exact((STACK_BYTES + HEADROOM_BYTES) / size_of::<u128>()).is_err() {
        return config::warn("no memory is left to write the report");
    }
    stack.shrink_to(STACK_BYTES / size_of::<u128>());
    inside.thread.reporting.set(true);
    inside.thread.restart_sampling();
    let work = || kernel::without_write_signals(|| report(&inside));
    // SAFETY: the buffer is this large and aligned for a stack, and nothing unwinds out of it.
    unsafe {
        psm::on_stack(stack.as_mut_ptr().cast(), STACK_BYTES, || {
            let _ = catch_unwind(AssertUnwindSafe(work));
        });
    }
    inside.thread.reporting.set(false);
}

fn report(inside: &Inside) {
    let began = Instant::now();
    let taken = tracker::with_even_if_exhausted(inside, |tracker| {
        tracker::stop();
        (tracker.snapshot(), tracker.membership.clone())
    });
    let Some((mut record, membership)) = taken else { return };
    let Membership { config, .. } = membership;
    let role = membership.role();
    record.process.ancestors = role.ancestors.clone();
    if let Some([now, peak]) = procfs::resident_bytes().filter(|_| config.settings.track_host) {
        let host = record.spaces.entry(Space::Host).or_default();
        (host.reserved_bytes, host.peak_reserved_bytes) = (now, peak);
    }
    gpumem_report::resolve_names(&mut record);

    let is_topmost = role.ancestors.is_empty();
    let wants_report = config.settings.report != ReportTo::Nowhere;
    let descendants = (role.prints && wants_report).then(|| descendants(&role, &record));
    let keeps = config.settings.dir.is_some();
    let saved = (keeps || wants_report && !is_topmost) && save(&role.folder, &record);
    if let Some(mut run) = descendants {
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(record.process.started_unix_ns);
        run.records.insert(0, record);
        let shown = role.folder.strip_prefix(&config.start_folder).unwrap_or(&role.folder);
        let text = Report::new(&run).to_text((keeps && saved).then_some(shown));
        deliver(config, &text, started);
    }
    if !keeps && is_topmost {
        let _ = fs::remove_dir_all(&role.folder);
    }
    config::log(
        Level::INFO,
        format_args!("the exit report took {:.3} s", began.elapsed().as_secs_f64()),
    );
}

/// The records that this process's descendants have left.
fn descendants(role: &Role, own: &Record) -> Run {
    let mut run = store::load_folder(role.folder.clone());
    run.records.retain(|other| {
        other.process.ancestors.contains(&own.process.pid)
            && other.process.started_unix_ns >= own.process.started_unix_ns
    });
    run
}

fn save(folder: &Path, record: &Record) -> bool {
    let complain = |error: &io::Error| {
        config::warn(format_args!("cannot save the record in {folder:?}: {error}"))
    };
    store::save(folder, record).inspect_err(complain).is_ok()
}

fn deliver(config: &Config, text: &str, started: SystemTime) {
    if let ReportTo::File(path) = &config.settings.report {
        match write_report(&config.start_folder.join(path), text, started) {
            Ok(()) => return,
            Err(error) => {
                config::warn(format_args!("cannot write the report to {path:?}: {error}"))
            }
        }
    }
    let _ = stderr::write(text);
}

/// Replaces a report from before this process started, and adds to one that was written since.
fn write_report(path: &Path, text: &str, started: SystemTime) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start));
    let metadata = file.metadata()?;
    if metadata.is_file() && !is_stream && metadata.modified()? < started {
        file.set_len(0)?;
    }
    file.write_all(text.as_bytes())
}
