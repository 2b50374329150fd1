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
    /// Score the programs in pytorch/ and jax/, and nothing else
    #[arg(long, requires = "python", conflicts_with_all = ["held_out", "holders"])]
    frameworks: bool,
    /// How many histories to generate
    #[arg(long, default_value_t = 2000)]
    histories: u64,
    /// The interpreter for the real programs, which are left out without one
    #[arg(long)]
    python: Option<PathBuf>,
    /// The folder that has a folder of programs for each part
    #[arg(long, default_value = "corpus")]
    corpus: PathBuf,
    /// Judge the records of the last time again, and run only the programs that have none
    #[arg(long)]
    reuse: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.holders && !arguments.frameworks {
        let first_seed = u64::from(arguments.held_out) << 32;
        let table = generated::score(first_seed..first_seed + arguments.histories);
        println!("Generated histories\n{}", table.to_text(!arguments.held_out));
    }
    let Some(python) = &arguments.python else { return Ok(()) };
    let parts: &[_] = match arguments {
        Arguments { holders: true, .. } => &["holders"],
        Arguments { held_out: true, .. } => &["held-out"],
        Arguments { frameworks: true, .. } => &["pytorch", "jax"],
        _ => &["tuning"],
    };
    for part in parts {
        let binaries = std::env::current_exe()?.with_file_name("");
        let runner = programs::Runner {
            python: std::path::absolute(python)?,
            library: binaries.join("libgpumem.so"),
            simulator: arguments.frameworks.then(|| binaries.join("cuda-sim")),
            runs: binaries.join("corpus-runs").join(part),
            reuses: arguments.reuse,
        };
        let folder = arguments.corpus.join(part).canonicalize()?;
        if arguments.holders {
            println!("Holders\n{}", holders::score(&runner, &folder)?);
        } else {
            println!(
                "Real programs, {part}\n{}",
                runner.score(&folder)?.to_text(!arguments.held_out)
            );
        }
    }
    Ok(())
}
