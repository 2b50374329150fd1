//! Gets a record of this very moment from each running process of a run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use gpumem_record::question::{self, Wanted};
use gpumem_record::store::{self, Run};
use gpumem_record::{Process, Question, Record, format};

use crate::{output, why};

const POLL: Duration = Duration::from_millis(20);
/// A process that takes no questions saves any change within 2 s, and then its service thread ends.
/// With a device or with trimming the thread stays, so only time shows that nothing has changed.
const SAVE_PATIENCE: Duration = Duration::from_secs(4);
/// The service thread makes way for a fork, and is back by then if the program allocates.
const UNSERVED_PATIENCE: Duration = Duration::from_millis(700);

/// A process whose snapshot is awaited.
struct Awaited<'a> {
    process: &'a Process,
    file: PathBuf,
    question: Option<Question>,
    served: Instant,
}

/// Returns each snapshot with the file of its process's record.
pub fn take(run: &Run, timeout: Duration) -> Result<Vec<(PathBuf, Record)>> {
    let (began, number) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
    let mut awaited = Vec::new();
    for record in why::running_here(run)? {
        let process = &record.process;
        let file = store::find(&run.path, process).context("the run's folder has been moved")?;
        let ask = || Question::ask(&file, number, Wanted::Snapshot);
        let question = why::refusal(record).is_none().then(ask).transpose();
        let question = question.with_context(|| format!("cannot write beside {file:?}"))?;
        awaited.push(Awaited { process, file, question, served: began });
    }
    let mut snapshots = Vec::new();
    for mut own in awaited {
        while own.process.is_running() == Some(true) {
            if let Some(record) = own.poll(number, began)? {
                snapshots.push((own.file, record));
                break;
            }
            let pid = own.process.pid;
            ensure!(began.elapsed() < timeout, "process {pid} did not reply; it may be stopped");
            std::thread::sleep(POLL);
        }
    }
    ensure!(!snapshots.is_empty(), "the job ended before it replied");
    if let Some(reason) = snapshots.iter().map(|own| why::refusal(&own.1)).min().flatten() {
        output::complain(&format!("gpumem: holders are not known, since {reason}\n"));
    }
    Ok(snapshots)
}

impl Awaited<'_> {
    /// A process that cannot reply is taken at its last record, once that must be up to date.
    fn poll(&mut self, asked_unix_ns: u64, began: Instant) -> Result<Option<Record>> {
        let reply = question::snapshot_file(&self.file, asked_unix_ns);
        if reply.exists() {
            let record = read(&reply);
            fs::remove_file(reply)?;
            return record.map(Some);
        }
        if why::has_service_thread(self.process.pid) {
            self.served = Instant::now();
        }
        let is_saved = || {
            let saved = File::open(&self.file).ok().and_then(format::peek);
            saved.is_some_and(|own| own.saved_unix_ns() >= asked_unix_ns)
                || began.elapsed() >= SAVE_PATIENCE
        };
        if self.served.elapsed() < UNSERVED_PATIENCE && (self.question.is_some() || !is_saved()) {
            return Ok(None);
        }
        // Its searches are of other moments.
        let record = Record { searches: Vec::new(), ..read(&self.file)? };
        if self.question.is_some() && !gpumem_report::heaviest_lines(&record).is_empty() {
            output::complain(&format!(
                "gpumem: process {} is too small to reply, or has been idle since it forked, so its \
                 figures are from its last record and have no holders\n",
                self.process.pid
            ));
        }
        Ok(Some(record))
    }
}

pub fn read(file: &Path) -> Result<Record> {
    let mut run = store::load(file)?;
    let Some(record) = run.records.pop() else { bail!("{file:?} holds no record") };
    Ok(record)
}
