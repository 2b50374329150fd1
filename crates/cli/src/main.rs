//! The `gpumem` command.

mod cells;
mod compare;
mod doctor;
mod fit;
mod library;
mod mark;
mod output;
mod report;
mod run;
mod signals;
mod source;
mod top;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The status for a run or an output that cannot be used, which clap also gives for bad flags.
const FAILURE: u8 = 2;

/// Finds the line to blame when a TensorFlow job runs out of GPU or host memory.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  gpumem run -- python train.py\n  gpumem run --pool on -- python train.py\n  gpumem top\n  gpumem report --format html -o report.html"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program under gpumem
    #[command(after_help = "Example:\n  gpumem run --sample 0 -- python train.py")]
    Run(run::Arguments),
    /// Find the largest batch that fits the GPU, in a few short runs
    #[command(
        after_help = "Examples:\n  gpumem fit -- python train.py --batch {}\n  gpumem fit --pool on -- env BATCH={} python train.py"
    )]
    Fit(fit::Arguments),
    /// Report on a run that has ended or is running
    #[command(
        after_help = "Examples:\n  gpumem report gpumem-runs --format html -o report.html\n  gpumem report --format prometheus --watch -o /var/lib/node_exporter/gpumem.prom"
    )]
    Report(report::Arguments),
    /// Watch a running job
    #[command(after_help = "Examples:\n  gpumem top\n  gpumem top 4182")]
    Top(top::Arguments),
    /// Ask a running job what holds its memory
    #[command(after_help = "Examples:\n  gpumem why\n  gpumem why 4182 --by-line")]
    Why(why::Arguments),
    /// Note what a running job holds now, for `gpumem diff` to compare with later
    #[command(after_help = "Examples:\n  gpumem mark\n  gpumem mark 4182 --name warm")]
    Mark(mark::Arguments),
    /// Show what changed between two runs, or in one job since a mark, line by line
    #[command(
        after_help = "Examples:\n  gpumem diff runs/before runs/after\n  gpumem diff\n  gpumem diff 4182 --since warm"
    )]
    Diff(compare::Runs),
    /// Exit with 1 if a run grows, leaks or ran out of memory, and with 2 if that cannot be told
    #[command(
        after_help = "Examples:\n  gpumem check gpumem-runs --max-peak 6GiB\n  gpumem check --format junit -o gpumem.xml"
    )]
    Check(compare::Check),
    /// Say what will and will not be tracked on this machine, and why
    #[command(after_help = "Example:\n  gpumem doctor --python .venv/bin/python")]
    Doctor(doctor::Arguments),
    /// Print the library's path, for LD_PRELOAD
    #[command(after_help = "Example:\n  LD_PRELOAD=$(gpumem path) python train.py")]
    Path,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(gpumem completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == run::relay::WITNESS_NAME) {
        return run::relay::testify().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let command = Arguments::parse().command;
    if !matches!(command, Command::Run(_) | Command::Fit(_) | Command::Doctor(_)) {
        library::shed();
    }
    let outcome = match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Fit(arguments) => fit::fit(arguments),
        Command::Report(arguments) => report::report(arguments),
        Command::Top(arguments) => top::top(arguments),
        Command::Why(arguments) => why::why(arguments),
        Command::Mark(arguments) => mark::mark(arguments),
        Command::Diff(runs) => compare::diff(&runs),
        Command::Check(arguments) => compare::check(arguments),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
        Command::Path => library::path()
            .and_then(|path| output::print(format!("{}\n", path.display())))
            .map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "gpumem", &mut script);
            output::print(script).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        output::complain(&format!("gpumem: {error:#}\n"));
        ExitCode::from(FAILURE)
    })
}
