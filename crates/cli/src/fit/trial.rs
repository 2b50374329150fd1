//! One run of the program, which is stopped after a few steps.

use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpumem_record::{Process, StepSource, store};
use gpumem_report::view::Trial;
use gpumem_report::{Report, inert};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use super::Arguments;
use crate::{library, signals};

const POLL: Duration = Duration::from_millis(250);
const INTERRUPTS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const SHOWN_LINES: usize = 15;

enum Ending {
    Exited,
    HasStepped,
    TimedOut,
    Interrupted(c_int),
}

pub fn run(command: &[OsString], batch: u64, arguments: &Arguments) -> Result<Trial> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (runs, log) = (folder.path().join("runs"), folder.path().join("output"));
    let (output, interrupts) = (File::create(&log)?, signals::set_of(&INTERRUPTS));
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(arguments.variables.pairs());
    program
        .env("LD_PRELOAD", library::preload()?)
        .env("GPUMEM_DIR", &runs)
        .env("GPUMEM_REPORT", "none");
    program.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
    let mask = signals::set_mask(libc::SIG_BLOCK, &interrupts);
    signals::tie_to_parent(&mut program, mask);
    let mut child = program.spawn().with_context(|| format!("cannot run {:?}", command[0]))?;

    let deadline = Instant::now().checked_add(arguments.timeout);
    let has_stepped = || processes(&runs).any(|own| steps(&own) > arguments.steps.into());
    let ending = loop {
        match signals::take(&interrupts, POLL) {
            Some((signal, _)) => break Ending::Interrupted(signal),
            None if has_exited(&child) => break Ending::Exited,
            None if has_stepped() && judge(&runs, |own| own.has_trained()).unwrap_or(false) => {
                break Ending::HasStepped;
            }
            None if deadline.is_some_and(|end| Instant::now() >= end) => break Ending::TimedOut,
            None => {}
        }
    };
    let status = stop(&mut child, &runs)?;
    if let Ending::Interrupted(signal) = ending {
        drop(folder);
        signals::die_of(signal);
        bail!("interrupted by signal {signal}");
    }
    signals::set_mask(libc::SIG_SETMASK, &mask);

    let trial = judge(&runs, |report| report.trial(batch));
    let fault = match ending {
        _ if trial.as_ref().is_ok_and(|own| !own.fits) => None,
        Ending::Exited if !status.success() => {
            Some(format!("failed for another reason than memory ({status})"))
        }
        Ending::TimedOut if !has_stepped() => {
            Some("did not finish its steps in time; raise --timeout".into())
        }
        _ if !trial.as_ref().is_ok_and(|own| own.peak_bytes > 0) => Some("used no GPU".into()),
        _ => None,
    };
    match fault {
        Some(fault) => bail!("at batch {batch} the program {fault}{}", last_lines(&log)),
        None => trial,
    }
}

fn processes(runs: &Path) -> impl Iterator<Item = Process> {
    store::list(runs).into_iter().flat_map(|run| Vec::from_iter(store::peek(&run)))
}

/// Those that have begun.
fn steps(process: &Process) -> u64 {
    StepSource::choose(process.steps).map_or(0, |source| process.steps[source as usize])
}

fn judge<T>(runs: &Path, read: impl FnOnce(&Report) -> T) -> Result<T> {
    Ok(read(&Report::new(&gpumem_report::load(runs, true)?.or_error()?)))
}

/// It leaves the child unreaped, so that its id cannot pass to another's process group.
fn has_exited(child: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None))
}

/// A gentler signal would invite the program to save a checkpoint. A worker that has left the group is
/// known by its record, and holds its memory until it is gone.
fn stop(child: &mut Child, runs: &Path) -> Result<ExitStatus> {
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    let _ = child.kill();
    let status = child.wait()?;
    for process in processes(runs) {
        let pid = Pid::from_raw(process.pid as i32);
        while process.is_running() == Some(true)
            && pid.is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok())
        {
            std::thread::sleep(POLL / 10);
        }
    }
    Ok(status)
}

fn last_lines(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.lines().rev().take(SHOWN_LINES));
    lines.into_iter().rev().map(|line| format!("\n  {}", inert(line))).collect()
}
