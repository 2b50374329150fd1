//! `gpumem check` and `gpumem diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use gpumem_report::{Diff, Judgement, Report, Thresholds};
use gpumem_settings::parse_size;

use crate::output::{complain, print};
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
}

#[derive(clap::Args)]
pub struct Runs {
    before: PathBuf,
    after: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Merge the other ranks of each run's job, from the folders beside it
    #[arg(long)]
    job: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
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
    match report.check(thresholds) {
        Judgement::Passes => print("gpumem: passed\n").map(|()| ExitCode::SUCCESS),
        Judgement::Fails(reasons) => {
            let reasons: String =
                reasons.iter().map(|reason| format!("gpumem: failed: {reason}\n")).collect();
            print(format!("{reasons}\n{}", report.to_text(Some(&run.path))))
                .map(|()| ExitCode::FAILURE)
        }
        Judgement::Unknown(reason) => bail!("cannot tell: {reason}"),
    }
}

pub fn diff(runs: &Runs) -> Result<ExitCode> {
    let load = |run| Source::new(run, runs.job).load();
    let (before, after) = (load(&runs.before)?, load(&runs.after)?);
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
