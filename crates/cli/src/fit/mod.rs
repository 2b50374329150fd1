//! `gpumem fit`: finds the largest batch in a few short runs.

mod search;
mod trial;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpumem_report::size;
use search::{Next, Search};

use crate::run::Variables;
use crate::{output, report};

const PLACEHOLDER: &[u8] = b"{}";

#[derive(clap::Args)]
pub struct Arguments {
    /// The batch of the first run
    #[arg(long, value_name = "BATCH", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    start: u32,
    /// How many steps each run must finish
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How long each run may take
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = report::seconds)]
    timeout: Duration,
    #[command(flatten)]
    variables: Variables,
    /// The program and its arguments, with {} where the batch goes
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn fit(arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.command.iter().any(|word| with_batch(word, 1) != *word),
        "the command has no {{}} for the batch, as in: gpumem fit -- python train.py --batch {{}}"
    );
    arguments.variables.settings()?;
    let (mut search, mut batch) = (Search::default(), arguments.start.into());
    loop {
        let command = Vec::from_iter(arguments.command.iter().map(|word| with_batch(word, batch)));
        let trial = trial::run(&command, batch, &arguments)?;
        output::complain(&match trial.fits {
            true => {
                format!("batch {batch} fits, with a peak of {}\n", size(trial.peak_bytes as f64))
            }
            false => format!("batch {batch} does not fit\n"),
        });
        let (answer, status) = match search.next(batch, &trial) {
            Next::Try(other) => {
                batch = other;
                continue;
            }
            Next::Found(largest) => (format!("Use batch {largest}. Little more would fit."), 0),
            Next::OutOfRuns(largest) => (format!("Batch {largest} fits, and a larger one may."), 0),
            Next::NoLarger(largest) => (
                format!(
                    "Batch {largest} fits, and a larger one took no more memory. \
                     The data may have no more examples, or {{}} may not be the batch."
                ),
                0,
            ),
            Next::NoneFits => {
                output::complain(&trial.report);
                (format!("No batch that was tried fits, down to {batch}."), 1)
            }
        };
        return output::print(answer + "\n").map(|()| ExitCode::from(status));
    }
}

fn with_batch(word: &OsString, batch: u64) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|own| own == PLACEHOLDER) {
        filled.extend([&rest[..at], batch.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&filled, rest].concat())
}
