//! `gpumem why`: asks each running process of a run to search for what holds its memory.

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use gpumem_record::question::Wanted;
use gpumem_record::store::{self, Run};
use gpumem_record::{Process, Question, Record};

use crate::source::Source;
use crate::{mark, output, report};

const POLL: Duration = Duration::from_millis(50);
/// The thread that replies makes way for a fork, and comes back when the program next allocates.
const UNSERVED_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// How long to wait for the reply
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = report::seconds)]
    timeout: Duration,
    /// List the lines, and a notebook's cells, that allocated what is live, each with its holders
    #[arg(long)]
    by_line: bool,
}

pub fn why(mut arguments: Arguments) -> Result<ExitCode> {
    if arguments.by_line {
        let text = mark::live(&mut arguments.source, arguments.timeout)?;
        return output::print(text).map(|()| ExitCode::SUCCESS);
    }
    let run = arguments.source.load()?;
    let running = running_here(&run)?;
    let asked: Vec<_> =
        running.iter().filter(|own| refusal(own).is_none()).map(|own| &own.process).collect();
    if asked.is_empty() {
        bail!(
            "process {} cannot say: {}",
            running[0].process.pid,
            refusal(running[0]).unwrap_or_default()
        );
    }

    let number = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
    let (mut questions, deadline) = (Vec::new(), Instant::now() + arguments.timeout);
    for process in asked {
        let file = store::find(&run.path, process).context("the run's folder has been moved")?;
        let question = Question::ask(&file, number, Wanted::Holders);
        questions.push((
            process,
            question.with_context(|| format!("cannot write beside {file:?}"))?,
            file,
        ));
    }
    let (mut failures, count) = (Vec::new(), questions.len());
    for (process, _question, file) in questions {
        match reply(process, &file, number, deadline) {
            Ok(text) => output::print(text)?,
            Err(error) => failures.push(format!("process {} {error}", process.pid)),
        }
    }
    // A launcher or a helper beside the job is no reason to fail.
    ensure!(failures.len() < count, "{}", failures.join("; "));
    failures.iter().for_each(|failure| output::complain(&format!("gpumem: {failure}\n")));
    Ok(ExitCode::SUCCESS)
}

/// There is at least one.
pub fn running_here(run: &Run) -> Result<Vec<&Record>> {
    let is_here =
        |own: &&Record| own.process.is_under_way() && own.process.is_running() == Some(true);
    let running: Vec<_> = run.records.iter().filter(is_here).collect();
    ensure!(
        !running.is_empty(),
        "no process of {:?} is running on this machine; gpumem report shows what was found while it ran",
        run.path
    );
    Ok(running)
}

/// Why a process does not search, as far as its record says.
pub fn refusal(record: &Record) -> Option<String> {
    let is_python = record.coverage.python.is_some();
    (!is_python)
        .then(|| "it runs no Python".into())
        .or(record.coverage.no_search.map(|why| why.clause().into()))
}

fn reply(process: &Process, file: &Path, number: u64, deadline: Instant) -> Result<String> {
    let (mut read, mut served) = (None, Instant::now());
    loop {
        let (is_running, written) =
            (process.is_running() == Some(true), file.metadata()?.modified().ok());
        if std::mem::replace(&mut read, written) != written {
            let record = store::load(file)?.records.remove(0);
            if let Some(text) = gpumem_report::answer(&record, number) {
                return Ok(text);
            }
            if let Some(reason) = refusal(&record) {
                bail!("cannot say: {reason}");
            }
        }
        ensure!(is_running, "ended before it replied");
        served = if has_service_thread(process.pid) { Instant::now() } else { served };
        ensure!(
            served.elapsed() < UNSERVED_PATIENCE,
            "cannot say: it is too small, or has been idle since it forked; gpumem report shows its last record"
        );
        ensure!(Instant::now() < deadline, "did not reply in time; it may be stopped");
        std::thread::sleep(POLL);
    }
}

pub fn has_service_thread(pid: u32) -> bool {
    let threads = store::list(Path::new(&format!("/proc/{pid}/task")));
    threads.iter().any(|thread| fs::read(thread.join("comm")).is_ok_and(|name| name == b"gpumem\n"))
}
