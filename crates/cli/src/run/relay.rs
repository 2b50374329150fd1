//! Stands between a program and whoever signals it or waits for it, as if it were not there.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::signals::{self, all_but, set_mask, set_of};

/// The name under which this program runs as a [`Witness`]. It must not match `pkill gpumem`.
pub const WITNESS_NAME: &str = "signal-witness";

const TICK: Duration = Duration::from_millis(500);
/// A signal for a whole group, or for each process of a job, reaches them all within this time.
const SPREAD: Duration = Duration::from_millis(20);
/// Job control acts on the whole group, and faults are this process's own.
const NOT_RELAYED: [c_int; 9] = [
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPIPE,
];

/// What this process inherited for SIGPIPE. Rust's runtime replaces that before `main`.
static ON_BROKEN_PIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BROKEN_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is involved.
        ON_BROKEN_PIPE.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    note
};

/// A process beside the program. A signal that it gets too was sent to everyone, and passing it on
/// would give the program two.
struct Witness(Child);

impl Witness {
    /// It has the program's arguments, so that `pkill -f` finds it whenever it finds the program.
    fn start(program: &Command) -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(WITNESS_NAME)
            .arg(program.get_program())
            .args(program.get_args())
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // SAFETY: the closure makes only a call that is safe after fork.
        unsafe { command.pre_exec(|| Ok(_ = set_mask(libc::SIG_SETMASK, &all_but(&[])))) };
        command.spawn().ok().map(Self)
    }

    fn has_had(&mut self, signal: c_int) -> Option<bool> {
        let mut answer = [0];
        self.0.stdin.as_mut()?.write_all(&[signal as u8]).ok()?;
        self.0.stdout.as_mut()?.read_exact(&mut answer).ok().map(|()| answer != [0])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The witness's whole work.
pub fn testify() -> io::Result<()> {
    let (ask, questions) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lock().bytes().map_while(Result::ok).try_for_each(|own| ask.send(own))
    });
    let (all, mut had) = (all_but(&[]), BTreeMap::new());
    loop {
        let question = questions.recv_timeout(TICK);
        // One that came to the witness alone must not answer for a later one.
        while let Some((signal, _)) = signals::take(&all, Duration::ZERO) {
            had.insert(signal, Instant::now());
        }
        let signal = match question {
            Ok(signal) => signal.into(),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        let has_had = had.remove(&signal).is_some_and(|at| at.elapsed() < TICK)
            || signals::take(&set_of(&[signal]), SPREAD).is_some();
        io::stdout().write_all(&[has_had.into()])?;
        io::stdout().flush()?;
    }
}

/// Runs a program to its end, and calls `tick` with its id from time to time meanwhile.
pub fn run(command: &mut Command, mut tick: impl FnMut(u32)) -> io::Result<(u32, ExitStatus)> {
    let relayed = all_but(&NOT_RELAYED);
    let mask = set_mask(libc::SIG_BLOCK, &relayed);
    // SAFETY: no handler is involved. The closure makes only calls that are safe after fork.
    unsafe {
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, on_child);
            libc::signal(libc::SIGPIPE, ON_BROKEN_PIPE.load(Relaxed));
            Ok(())
        });
    }
    signals::tie_to_parent(command, mask);
    // The program is to be the newest process, for `pkill -n`.
    let mut witness = Witness::start(command);
    let mut child = command.spawn()?;
    loop {
        if let Some((signal, sender)) =
            signals::take(&relayed, TICK).filter(|own| own.0 != libc::SIGCHLD)
        {
            let was_for_all = witness.as_mut().and_then(|own| own.has_had(signal)) == Some(true);
            pass_on(signal, sender, child.id() as i32, was_for_all);
        }
        if let Some(status) = child.try_wait()? {
            return Ok((child.id(), status));
        }
        tick(child.id());
    }
}

fn pass_on(signal: c_int, sender: i32, child: i32, was_for_all: bool) {
    // SAFETY: these take no pointer. The child has not been waited for, so the id is still its own.
    unsafe {
        match (sender == child, was_for_all) {
            // It was meant for the program's parent.
            (true, false) if libc::getppid() > 0 => drop(libc::kill(libc::getppid(), signal)),
            (true, _) => {}
            (false, true) if libc::getpgid(child) == libc::getpgrp() => {}
            (false, _) => drop(libc::kill(child, signal)),
        }
    }
}

/// Ends this process as the program ended.
pub fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    signals::die_of(signal);
    ExitCode::from(128 + signal as u8)
}
