//! `gpumem run`, which outlives the program so as to report on a kill.

mod group_kill;
mod postmortem;
pub mod relay;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use anyhow::Result;
use clap::{Arg, ArgMatches, FromArgMatches, value_parser};
use gpumem_settings::{ReportTo, Settings, VARIABLES};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    variables: Variables,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The variables that were given as flags.
pub struct Variables(Vec<(&'static str, OsString)>);

impl Variables {
    pub fn pairs(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.iter().map(|(name, value)| (name.into(), value.clone()))
    }

    /// What they make of the settings in the environment.
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::read(BTreeMap::from_iter(env::vars_os().chain(self.pairs())))?)
    }
}

impl clap::Args for Variables {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(VARIABLES.iter().map(|variable| {
            Arg::new(variable.name)
                .long(variable.flag())
                .value_name("VALUE")
                .value_parser(value_parser!(OsString))
                .allow_hyphen_values(true)
                .help(variable.help)
                .help_heading("Settings")
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Variables {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_one::<OsString>(name)?.clone()));
        Ok(Self(VARIABLES.iter().filter_map(|variable| given(variable.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|variables| *self = variables)
    }
}

pub fn run(Arguments { variables, command }: Arguments) -> Result<ExitCode> {
    let settings = variables.settings()?;
    let preload = crate::library::preload()?;
    let (name, mut program) = (&command[0], Command::new(&command[0]));
    program.args(&command[1..]).envs(variables.pairs()).env("LD_PRELOAD", preload);
    // The count rises a little before the victim is gone, so the last few readings are kept.
    let (started, mut oom_kills) = (SystemTime::now(), [postmortem::oom_kills(); 20]);
    let mut group =
        group_kill::KilledTogether::find().filter(|_| settings.report != ReportTo::Nowhere);
    let tick = |pid| {
        group.take_if(|group| {
            let report = || postmortem::Job { pid, started }.report_before_kill(&settings);
            group.is_time_to_report() && catch_unwind(AssertUnwindSafe(report)).unwrap_or(true)
        });
        oom_kills.rotate_right(1);
        oom_kills[0] = postmortem::oom_kills();
    };
    match relay::run(&mut program, tick) {
        Ok((pid, status)) => {
            let follows_oom_kill = oom_kills.iter().any(|&then| then < postmortem::oom_kills());
            let ending = postmortem::Ending {
                job: postmortem::Job { pid, started },
                status,
                follows_oom_kill,
            };
            // A fault in the report must not change the status.
            let _ = catch_unwind(AssertUnwindSafe(|| ending.report(&settings)));
            Ok(relay::imitate(status))
        }
        Err(error) => {
            crate::output::complain(&format!("gpumem: cannot run {name:?}: {error}\n"));
            // These are the statuses that a shell gives.
            Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
        }
    }
}
