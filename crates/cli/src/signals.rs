//! Signal masks, and waiting for signals.

use std::ffi::c_int;
use std::mem;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

pub fn all_but(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: all zeros is a valid set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        signals.iter().for_each(|&signal| _ = libc::sigdelset(&mut set, signal));
        set
    }
}

pub fn set_of(signals: &[c_int]) -> libc::sigset_t {
    all_but(&Vec::from_iter((1..=libc::SIGRTMAX()).filter(|other| !signals.contains(other))))
}

/// Returns the mask that was.
pub fn set_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = *set;
    // SAFETY: both sets are valid.
    unsafe { libc::sigprocmask(how, set, &mut old) };
    old
}

/// The signal, and the process that sent it.
pub fn take(set: &libc::sigset_t, patience: Duration) -> Option<(c_int, i32)> {
    let time = libc::timespec { tv_sec: 0, tv_nsec: patience.subsec_nanos().into() };
    // SAFETY: the set and the time are valid, and all zeros is a valid description of a signal.
    unsafe {
        let mut about: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigtimedwait(set, &mut about, &time);
        (signal > 0).then(|| (signal, about.si_pid()))
    }
}

/// Starts a program with this mask, and has it killed if this process is.
pub fn tie_to_parent(command: &mut Command, mask: libc::sigset_t) {
    let parent = std::process::id();
    // SAFETY: the closure makes only calls that are safe after fork.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on in any other way.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() as u32 != parent {
                libc::raise(libc::SIGKILL);
            }
            set_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        });
    }
}

/// Returns only if the signal is not fatal.
pub fn die_of(signal: c_int) {
    // SAFETY: these take no pointer. A core of this process would only overwrite the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        set_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
        libc::raise(signal);
    }
}
