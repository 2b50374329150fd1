//! `gpumem report`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use gpumem_record::store::{self, Run};
use gpumem_report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A run's folder, one record, or a GPUMEM_DIR, which means its newest run
    #[arg(env = "GPUMEM_DIR", default_value = gpumem_settings::DEFAULT_DIR)]
    run: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn load(path: &Path) -> Result<Run> {
    let mut run = store::load(path)?;
    gpumem_report::resolve_unfinished(&mut run);
    Ok(run)
}

/// A reader that has had enough is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn report(arguments: &Arguments) -> Result<ExitCode> {
    let run = load(&arguments.run)?;
    let report = Report::new(&run);
    let text = match arguments.format {
        Format::Text => report.to_text(Some(&run.path)),
        Format::Json => report.to_json(),
    };
    match &arguments.output {
        Some(path) => {
            ensure!(!store::is_record(path), "{path:?} is a run's record, and is not overwritten");
            fs::write(path, text).with_context(|| format!("cannot write {path:?}"))?;
        }
        None => print(&text)?,
    }
    Ok(ExitCode::SUCCESS)
}
