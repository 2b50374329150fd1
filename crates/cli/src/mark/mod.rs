//! `gpumem mark`, and what compares the moments of one job.

mod snapshot;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use gpumem_record::store::{self, Run};
use gpumem_record::{Record, question};
use gpumem_report::{Live, duration};

use crate::source::{NotSaved, Source};
use crate::{output, report};

const DEFAULT_NAME: &str = "default";
const MAX_NAME_BYTES: usize = 64;
/// How long to wait for the first record of a process that has just started.
const START_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// What to call the mark. It replaces an earlier one of that name
    #[arg(long, default_value = DEFAULT_NAME, value_parser = name)]
    name: String,
    /// How long to wait for the job
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = report::seconds)]
    timeout: Duration,
}

/// Two moments of one job.
#[derive(clap::Args)]
pub struct Interval {
    /// The mark to start from, in place of the newest
    #[arg(long, value_name = "NAME", value_parser = name, conflicts_with = "after")]
    since: Option<String>,
    /// The mark to end at, in place of now
    #[arg(long, value_name = "NAME", value_parser = name, requires = "since", conflicts_with = "after")]
    until: Option<String>,
    /// How long to wait for the job
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = report::seconds, conflicts_with = "after")]
    timeout: Duration,
}

/// A file for each process that was running.
#[derive(Default)]
struct Mark {
    files: Vec<PathBuf>,
    time: Option<SystemTime>,
}

fn name(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|own| own.is_alphanumeric() || "-_".contains(own));
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&text.len()),
        "a mark's name is up to {MAX_NAME_BYTES} letters, digits, dashes and underscores"
    );
    Ok(text.into())
}

pub fn mark(mut arguments: Arguments) -> Result<ExitCode> {
    let (run, name) = (load(&mut arguments.source)?, &arguments.name);
    let snapshots = snapshot::take(&run, arguments.timeout)?;
    for file in marks(&run).remove(name).unwrap_or_default().files {
        fs::remove_file(&file).with_context(|| format!("cannot remove {file:?}"))?;
    }
    for (file, record) in &snapshots {
        let file = question::mark_file(file, name);
        question::save(&file, record).with_context(|| format!("cannot write {file:?}"))?;
    }
    let process = &snapshots[0].1.process;
    let (program, pid) = (gpumem_report::inert(&process.name), process.pid);
    output::print(format!("gpumem: set {} in {program} (process {pid})\n", the_mark(name)))?;
    Ok(ExitCode::SUCCESS)
}

/// What is live now, as text.
pub fn live(source: &mut Source, timeout: Duration) -> Result<String> {
    let mut records = now(&load(source)?, timeout)?;
    Ok(Live::at(&mut records).to_text("now"))
}

pub fn diff(source: &mut Source, interval: &Interval, as_json: bool) -> Result<String> {
    let run = load(source)?;
    let marks = marks(&run);
    let Some((newest, _)) = marks.iter().max_by_key(|(_, mark)| mark.time) else {
        bail!("{:?} has no mark; set one with gpumem mark, or give a second run", run.path);
    };
    let find = |name: &String| {
        let names = Vec::from_iter(marks.keys().cloned()).join(", ");
        let names = gpumem_report::inert(&names);
        marks.get(name).with_context(|| format!("no mark is called {name}; the run has {names}"))
    };
    let since = interval.since.as_ref().unwrap_or(newest);
    let first = find(since)?;
    let mut before = first.read()?;
    let (mut after, time) = match &interval.until {
        Some(until) => (find(until)?.read()?, find(until)?.time),
        None => {
            // Those on other machines have not freed their memory just because they cannot be asked.
            before.retain(|record| record.process.is_running().is_some());
            (now(&run, interval.timeout)?, Some(SystemTime::now()))
        }
    };
    let apart = time.zip(first.time).map_or(Ok(Duration::ZERO), |(to, at)| to.duration_since(at));
    let when = match (&interval.until, &apart) {
        (Some(until), Err(_)) => bail!("the mark {until} was set before the mark {since}"),
        (Some(until), _) => format!("between the marks {since} and {until}"),
        (None, _) => format!("since {}", the_mark(since)),
    };
    let seconds = apart.unwrap_or_default().as_secs_f64();
    let live = Live::between(&mut before, &mut after);
    Ok(match as_json {
        true => live.to_json(seconds),
        false => live.to_text(&format!("in {} {}", duration(seconds), gpumem_report::inert(&when))),
    })
}

fn the_mark(name: &str) -> String {
    if name == DEFAULT_NAME { "the mark".into() } else { format!("the mark {name}") }
}

fn now(run: &Run, timeout: Duration) -> Result<Vec<Record>> {
    Ok(snapshot::take(run, timeout)?.into_iter().map(|(_, record)| record).collect())
}

fn load(source: &mut Source) -> Result<Run> {
    let began = Instant::now();
    let mut run = loop {
        match source.load() {
            Err(error) if error.is::<NotSaved>() && began.elapsed() < START_PATIENCE => {
                std::thread::sleep(Duration::from_millis(100));
            }
            loaded => break loaded?,
        }
    };
    ensure!(run.outlines.is_empty(), "the job has too many ranks; give the folder of one");
    // A process that is left out would seem to have freed all that it has.
    run.unreadable.pop().map_or(Ok(run), |error| Err(error.into()))
}

fn marks(run: &Run) -> BTreeMap<String, Mark> {
    let mut marks = BTreeMap::<String, Mark>::new();
    for record in run.records.iter().filter_map(|own| store::find(&run.path, &own.process)) {
        let beside = record.parent().map(store::list).unwrap_or_default();
        for file in beside.into_iter().filter(|file| file.file_stem() == record.file_stem()) {
            let Some(name) = question::mark_name(&file) else { continue };
            let mark = marks.entry(name.into()).or_default();
            mark.time = mark.time.max(file.metadata().and_then(|about| about.modified()).ok());
            mark.files.push(file);
        }
    }
    marks
}

impl Mark {
    fn read(&self) -> Result<Vec<Record>> {
        self.files.iter().map(|file| snapshot::read(file)).collect()
    }
}
