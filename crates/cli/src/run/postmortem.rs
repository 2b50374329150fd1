//! Prints the report that a killed program could not.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use gpumem_record::store::{self, Run};
use gpumem_record::{Process, Record, Space, Termination, job};
use gpumem_report::{Report, write_report};
use gpumem_settings::{ReportTo, Settings};

use crate::output;

/// File times come from a coarser clock, and perhaps from a file server's.
const CLOCK_SLACK: Duration = Duration::from_secs(120);

pub struct Job {
    pub pid: u32,
    pub started: SystemTime,
}

pub struct Ending {
    pub job: Job,
    pub status: ExitStatus,
    /// The OOM killer struck just before the end.
    pub follows_oom_kill: bool,
}

/// How often the OOM killer has struck in this cgroup or, if that is not known, on this machine.
pub fn oom_kills() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let files =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some(format!("/sys/fs/cgroup{group}/memory.events")),
            ("memory", group) => Some(format!("/sys/fs/cgroup/memory{group}/memory.oom_control")),
            _ => None,
        });
    files.chain(["/proc/vmstat".into()]).find_map(|file| {
        fs::read_to_string(file)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    })
}

impl Job {
    /// Prints how the running job stands, and returns whether it had a record.
    pub fn report_before_kill(&self, settings: &Settings) -> bool {
        let describe = |mut run: Run| {
            gpumem_report::resolve_unfinished(&mut run);
            job::settle_ranks(&mut run.records);
            Report::new(&run).to_text(Some(&run.path))
        };
        let runs = settings.dir.iter().flat_map(|dir| self.runs(dir));
        let text = String::from_iter(runs.map(describe));
        if !text.is_empty() {
            let why = "the cgroup is nearly full, and a kill would take gpumem too. So far:";
            self.print(&format!("gpumem: {why}\n{text}"), settings);
        }
        !text.is_empty()
    }

    fn print(&self, text: &str, settings: &Settings) {
        match &settings.report {
            ReportTo::Nowhere => {}
            ReportTo::File(path)
                if text.is_empty() || write_report(path, text, self.started).is_ok() => {}
            _ => output::complain(text),
        }
    }

    /// The runs that this process's descendants have written.
    fn runs(&self, dir: &Path) -> Vec<Run> {
        let is_recent = |run: &Path| {
            run.metadata()
                .and_then(|about| about.modified())
                .is_ok_and(|at| at + CLOCK_SLACK >= self.started)
        };
        let is_descendant = |process: Process| {
            let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(process.started_unix_ns);
            process.lineage.contains(&std::process::id())
                && started >= self.started
                && process.is_running().is_some()
        };
        let is_ours = |run: &&PathBuf| is_recent(run) && store::peek(run).any(is_descendant);
        // A thousand other ranks may share the folder, so a run named after the program is tried first.
        let (all, pid) = (store::list(dir), self.pid.to_string());
        let is_programs = |run: &&PathBuf| run.to_string_lossy().rsplit('-').nth(1) == Some(&pid);
        let ours = match all.iter().filter(is_programs).find(is_ours) {
            Some(run) => vec![run],
            None => all.iter().filter(is_ours).collect(),
        };
        ours.into_iter().cloned().map(store::load_folder).collect()
    }
}

impl Ending {
    /// A shell gives 128 and the signal for a program that it ran.
    fn signal(&self) -> Option<i32> {
        self.status.signal().or(self
            .status
            .code()
            .map(|code| code - 128)
            .filter(|signal| (1..32).contains(signal)))
    }

    fn is_oom_kill(&self) -> bool {
        self.follows_oom_kill && self.signal() == Some(libc::SIGKILL)
    }

    pub fn report(&self, settings: &Settings) {
        let runs = settings.dir.iter().flat_map(|dir| self.job.runs(dir));
        let texts: Vec<_> = runs.filter_map(|run| self.conclude(run)).collect();
        let mut text = texts.concat();
        if texts.is_empty() && self.is_oom_kill() {
            text =
                "gpumem: the program was killed by the kernel's OOM killer, and left no record\n"
                    .into();
        }
        self.job.print(&text, settings);
    }

    /// `None` if the topmost process has printed a report, or still may.
    fn conclude(&self, mut run: Run) -> Option<String> {
        let is_lost = |record: &Record| {
            !record.process.has_ended
                && record.process.termination.is_none()
                && record.process.is_running() == Some(false)
        };
        let top = run.records.iter().find(|record| record.process.ancestors.is_empty());
        top.map_or(run.records.iter().any(is_lost), is_lost).then_some(())?;
        let resident_bytes =
            |record: &Record| record.spaces.get(&Space::Host).map(|host| host.reserved_bytes);
        let lost = run.records.iter_mut().filter(|record| is_lost(record));
        let victim =
            lost.max_by_key(|record| (record.process.pid == self.job.pid, resident_bytes(record)))?;
        victim.process.termination = if self.is_oom_kill() {
            Some(Termination::OomKilled)
        } else {
            self.signal().map(Termination::Killed)
        };
        gpumem_report::resolve_unfinished(&mut run);
        // The record keeps how it ended, and its names. If it cannot, the report is still worth having.
        let is_settled =
            |record: &&Record| !record.process.has_ended && record.process.termination.is_some();
        run.records
            .iter()
            .filter(is_settled)
            .for_each(|record| drop(store::save(&run.path, record)));
        job::settle_ranks(&mut run.records);
        Some(Report::new(&run).to_text(Some(&run.path)))
    }
}
