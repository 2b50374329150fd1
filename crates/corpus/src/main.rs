//! Measures how often the diagnosis is right. docs/accuracy.md has the method and the results.
#![forbid(unsafe_code)]

mod generated;
mod holders;
mod process;
mod programs;
mod score;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// Use the seeds and programs that are never looked at while tuning, and name no miss
    #[arg(long)]
    held_out: bool,
    /// Score the holders that are named for the programs in holders/, and nothing else
    #[arg(long, requires = "python", conflicts_with = "held_out")]
    holders: bool,
    /// How many histories to generate
    #[arg(long, default_value_t = 2000)]
    histories: u64,
    /// The interpreter for the real programs, which are left out without one
    #[arg(long)]
    python: Option<PathBuf>,
    /// The folder that has tuning/, held-out/ and holders/
    #[arg(long, default_value = "corpus")]
    corpus: PathBuf,
    /// Judge the records of the last time again, and run only the programs that have none
    #[arg(long)]
    reuse: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.holders {
        let first_seed = u64::from(arguments.held_out) << 32;
        let table = generated::score(first_seed..first_seed + arguments.histories);
        println!("Generated histories\n{}", table.to_text(!arguments.held_out));
    }
    if let Some(python) = arguments.python {
        let part = match (arguments.holders, arguments.held_out) {
            (true, _) => "holders",
            (_, true) => "held-out",
            _ => "tuning",
        };
        let binaries = std::env::current_exe()?.with_file_name("");
        let runner = programs::Runner {
            python: std::path::absolute(python)?,
            library: binaries.join("libgpumem.so"),
            runs: binaries.join("corpus-runs").join(part),
            reuses: arguments.reuse,
        };
        let folder = arguments.corpus.join(part).canonicalize()?;
        if arguments.holders {
            println!("Holders\n{}", holders::score(&runner, &folder)?);
        } else {
            println!("Real programs\n{}", runner.score(&folder)?.to_text(!arguments.held_out));
        }
    }
    Ok(())
}
