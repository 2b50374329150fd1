//! Gives a process that is about to die of SIGTERM, SIGINT or SIGHUP time to report.
//!
//! gpumem's handler stands in only for the default action, and the program never sees it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::Duration;

use gpumem_sys::signal::{self, Handler};
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{fork, kernel, procfs};

const SIGNALS: [c_int; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];
/// After this long the process dies, whatever has become of the report.
const PATIENCE: Duration = Duration::from_secs(5);

static IS_ARMED: AtomicBool = AtomicBool::new(false);
/// The signal that the process is dying of.
static DOOM: AtomicI32 = AtomicI32::new(0);
/// The thread that is reporting on it, or zero.
static REPORTER: AtomicUsize = AtomicUsize::new(0);

/// The kernel ignores these signals for a container's first process, unless it has a handler.
pub(crate) fn arm() {
    if std::process::id() != 1 && !IS_ARMED.swap(true, SeqCst) {
        SIGNALS.into_iter().for_each(|number| signal::replace_default(number, report_and_die));
    }
}

/// Follows a call by which the program set a signal's handler.
pub fn note_handler(number: c_int, handler: usize) {
    if handler == libc::SIG_DFL
        && SIGNALS.contains(&number)
        && IS_ARMED.load(SeqCst)
        && std::process::id() != 1
    {
        signal::replace_default(number, report_and_die);
    }
}

/// What the program is told that a handler is.
pub fn disguise(handler: usize) -> usize {
    if handler == report_and_die as Handler as usize { libc::SIG_DFL } else { handler }
}

pub(crate) fn doom() -> Option<c_int> {
    Some(DOOM.load(SeqCst)).filter(|&number| number != 0)
}

pub(crate) fn start_in_child() {
    DOOM.store(0, SeqCst);
    REPORTER.store(0, SeqCst);
}

extern "C" fn report_and_die(number: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    if !fork::is_own_process() || info.si_code == libc::SI_TIMER && doom().is_some() {
        signal::die(doom().filter(|_| fork::is_own_process()).unwrap_or(number));
    }
    if DOOM.compare_exchange(0, number, SeqCst, SeqCst).is_ok()
        && !signal::send_later(number, PATIENCE)
    {
        signal::die(number);
    }
    let thread = thread::current();
    if thread.is_inside() {
        // It may hold gpumem's locks, so the signal comes again when it has left the hook.
        let is_reporter = REPORTER.load(SeqCst) == thread.id();
        return thread.deferred_signal.set(if is_reporter { 0 } else { number });
    }
    if REPORTER.compare_exchange(0, thread.id(), SeqCst, SeqCst).is_ok() {
        halt_other_threads(number);
        crate::finish(None);
    } else {
        std::thread::sleep(PATIENCE);
    }
    signal::die(doom().unwrap_or(number))
}

/// Without the report they would be dead by now, so they must not go on to fork, exec or write.
/// Each gets the signal too, and waits in the handler.
fn halt_other_threads(number: c_int) {
    let (_inside, own) = (ReentrancyGuard::enter(), kernel::thread_id());
    for id in procfs::threads().filter(|&id| id != own) {
        kernel::signal_thread(id, number);
    }
}
