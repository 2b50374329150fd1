//! `gpumem report`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpumem_record::store::Run;
use gpumem_report::Report;
use gpumem_report::view::Metric;

use crate::source::Source;
use crate::{cells, output};

const DEFAULT_NAME: &str = "gpumem-report";
/// How long `--watch` waits for a job that is starting to save its first record.
const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write it again every few seconds, until the job has ended
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "2", value_parser = seconds)]
    watch: Option<Duration>,
    /// The bytes that folded stacks are weighed by, and that pprof shows first
    #[arg(long, value_enum, default_value = "peak")]
    weight: Weight,
    /// A JSON file that gives a notebook's cells their names and text
    #[arg(long, value_name = "FILE")]
    cells: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One page that works offline
    Html,
    /// A profile for `go tool pprof`
    Pprof,
    /// Stacks for flamegraph.pl, inferno or speedscope
    Folded,
    /// A trace for ui.perfetto.dev
    Perfetto,
    /// A row for each line
    Csv,
    /// A summary for a pull request
    Markdown,
    /// Metrics for node_exporter's textfile folder
    Prometheus,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Weight {
    /// Gained after warm-up
    Growth,
    /// Live when the space was at its peak
    Peak,
    /// Live at the end
    Live,
    /// Allocated in all
    Allocated,
}

pub fn seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(time >= Duration::from_millis(100), "the least is 0.1");
    Ok(time)
}

pub fn report(mut arguments: Arguments) -> Result<ExitCode> {
    // These are not for a terminal.
    let ending = match arguments.format {
        Format::Html => Some("html"),
        Format::Pprof => Some("pb.gz"),
        Format::Perfetto => Some("pftrace"),
        _ => None,
    };
    if let Some(ending) =
        ending.filter(|_| arguments.output.is_none() && io::stdout().is_terminal())
    {
        output::complain(&format!("gpumem: writing to {DEFAULT_NAME}.{ending}\n"));
        arguments.output = Some(format!("{DEFAULT_NAME}.{ending}").into());
    }
    let (began, mut has_waited) = (Instant::now(), false);
    loop {
        let is_running = match (arguments.source.load(), arguments.watch) {
            (Ok(run), _) => write(run, &arguments)?,
            (Err(error), Some(_)) if began.elapsed() < START_PATIENCE => {
                if !std::mem::replace(&mut has_waited, true) {
                    output::complain(&format!("gpumem: waiting for a record: {error:#}\n"));
                }
                true
            }
            (Err(error), _) => return Err(error),
        };
        match arguments.watch.filter(|_| is_running) {
            Some(pause) => thread::sleep(pause),
            None => return Ok(ExitCode::SUCCESS),
        }
    }
}

/// Returns whether the job is still running.
fn write(mut run: Run, arguments: &Arguments) -> Result<bool> {
    if let Some(file) = &arguments.cells {
        cells::apply(file, &mut run)?;
    }
    if matches!(arguments.format, Format::Html | Format::Pprof | Format::Folded) {
        gpumem_report::resolve_every_frame(&mut run);
    }
    let metric = match arguments.weight {
        Weight::Growth => Metric::Growth,
        Weight::Peak => Metric::Peak,
        Weight::Live => Metric::Live,
        Weight::Allocated => Metric::Allocated,
    };
    let report = Report::new(&run);
    let bytes = match arguments.format {
        Format::Text => report.to_text(Some(&run.path)).into_bytes(),
        Format::Json => report.to_json().into_bytes(),
        Format::Html => gpumem_export::html(&report).into_bytes(),
        Format::Pprof => gpumem_export::pprof(&report, metric)?,
        Format::Folded => gpumem_export::folded(&report, metric).into_bytes(),
        Format::Perfetto => gpumem_export::perfetto(&report),
        Format::Csv => gpumem_export::csv(&report)?,
        Format::Markdown => gpumem_export::markdown(&report).into_bytes(),
        Format::Prometheus => gpumem_export::prometheus(&report)?.into_bytes(),
    };
    match &arguments.output {
        Some(path) => output::write(path, &bytes)?,
        None => output::print(bytes)?,
    }
    Ok(report.is_running())
}
