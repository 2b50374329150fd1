//! The `gpumem` command.

mod report;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The status for a run or an output that cannot be used, which clap also gives for bad flags.
const FAILURE: u8 = 2;

/// Finds the line to blame when a TensorFlow job runs out of GPU or host memory.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program under gpumem
    #[command(after_help = "Example:\n  gpumem run --sample 0 -- python train.py")]
    Run(run::Arguments),
    /// Print the report of a saved run
    #[command(
        after_help = "Example:\n  gpumem report gpumem-runs --format json --output report.json"
    )]
    Report(report::Arguments),
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == run::relay::WITNESS_NAME) {
        return run::relay::testify().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Report(arguments) => report::report(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("gpumem: {error:#}");
        ExitCode::from(FAILURE)
    })
}
