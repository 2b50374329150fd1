//! `gpumem check` and `gpumem diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use gpumem_report::{Diff, Judgement, Report, Thresholds};
use gpumem_settings::parse_size;

use crate::mark::{self, Interval};
use crate::output::{self, complain, print};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    source: Source,
    /// Fail too if any space gained more than this after warm-up, even if it levelled off
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_growth: Option<u64>,
    /// Fail too if live bytes in any space ever passed this
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_peak: Option<u64>,
    /// Exit with 1, and not 2, if the run is inconclusive
    #[arg(long)]
    fail_on_inconclusive: bool,
    /// Fail too if the program was killed, or exited with a status other than 0
    #[arg(long)]
    fail_on_crash: bool,
    #[arg(long, value_enum, default_value = "text")]
    format: CheckFormat,
    /// Write to this file, and print the text
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CheckFormat {
    Text,
    /// JUnit's XML, with a test case for each condition
    Junit,
}

#[derive(clap::Args)]
pub struct Runs {
    /// A run. Given alone, it is compared with its own mark
    #[arg(env = "GPUMEM_DIR", default_value = gpumem_settings::DEFAULT_DIR)]
    before: PathBuf,
    /// The run to compare it with
    after: Option<PathBuf>,
    #[command(flatten)]
    interval: Interval,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Merge the other ranks of each run's job, from the folders beside it
    #[arg(long)]
    job: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn check(mut arguments: Check) -> Result<ExitCode> {
    let run = arguments.source.load()?;
    let report = Report::new(&run);
    let thresholds = Thresholds {
        growth_bytes: arguments.max_growth,
        peak_bytes: arguments.max_peak,
        fails_if_inconclusive: arguments.fail_on_inconclusive,
        fails_if_crashed: arguments.fail_on_crash,
    };
    let cases = report.check(thresholds);
    let (judgement, details) = (Judgement::of_all(&cases), report.to_text(Some(&run.path)));
    let text = match &judgement {
        Judgement::Passes => "gpumem: passed\n".into(),
        Judgement::Fails(reasons) => {
            let reasons = reasons.iter().map(|reason| format!("gpumem: failed: {reason}\n"));
            format!("{}\n{details}", String::from_iter(reasons))
        }
        Judgement::Unknown(_) => String::new(),
    };
    let result = match arguments.format {
        CheckFormat::Text => text.clone().into_bytes(),
        CheckFormat::Junit => gpumem_export::junit(&run.records[0].process.name, &cases, &details)?,
    };
    match &arguments.output {
        Some(path) => output::write(path, &result).and_then(|()| print(text))?,
        None => print(result)?,
    }
    match judgement {
        Judgement::Passes => Ok(ExitCode::SUCCESS),
        Judgement::Fails(_) => Ok(ExitCode::FAILURE),
        Judgement::Unknown(reason) => bail!("cannot tell: {reason}"),
    }
}

pub fn diff(runs: &Runs) -> Result<ExitCode> {
    let Some(after) = &runs.after else {
        let mut source = Source::new(&runs.before, runs.job);
        let text = mark::diff(&mut source, &runs.interval, runs.format == Format::Json)?;
        return print(text).map(|()| ExitCode::SUCCESS);
    };
    let load = |run| Source::new(run, runs.job).load();
    let (before, after) = (load(&runs.before)?, load(after)?);
    for error in before.unreadable.iter().chain(&after.unreadable) {
        complain(&format!("gpumem: left out: {error}\n"));
    }
    let diff = Diff::new(&Report::new(&before), &Report::new(&after));
    let text = match runs.format {
        Format::Text => diff.to_text(),
        Format::Json => diff.to_json(),
    };
    print(&text).map(|()| ExitCode::SUCCESS)
}
