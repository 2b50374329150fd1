//! Gives a process that is about to die of SIGTERM, SIGINT or SIGHUP time to report.
//!
//! gpumem's handler stands in only for the default action, and the program never sees it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;

use crate::sys::signal::{self, Handler};
use crate::sys::thread;
use crate::tracker;

const SIGNALS: [c_int; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];
/// After this long the process dies, whatever has become of the report.
const PATIENCE: Duration = Duration::from_secs(5);

static IS_ARMED: AtomicBool = AtomicBool::new(false);
/// The signal that the process is dying of.
static DOOM: AtomicI32 = AtomicI32::new(0);
static IS_REPORTING: AtomicBool = AtomicBool::new(false);

/// The kernel ignores these signals for a container's first process, unless it has a handler.
pub fn arm() {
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

pub fn doom() -> Option<c_int> {
    Some(DOOM.load(SeqCst)).filter(|&number| number != 0)
}

pub fn start_in_child() {
    DOOM.store(0, SeqCst);
    IS_REPORTING.store(false, SeqCst);
}

extern "C" fn report_and_die(number: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    if !tracker::is_own_process() || info.si_code == libc::SI_TIMER && doom().is_some() {
        signal::die(doom().filter(|_| tracker::is_own_process()).unwrap_or(number));
    }
    if DOOM.compare_exchange(0, number, SeqCst, SeqCst).is_ok()
        && !signal::send_later(number, PATIENCE)
    {
        signal::die(number);
    }
    let thread = thread::current();
    if thread.is_inside() {
        // It may hold gpumem's locks, so the signal comes again when it has left the hook.
        return thread.deferred_signal.set(if IS_REPORTING.load(SeqCst) { 0 } else { number });
    }
    if IS_REPORTING.swap(true, SeqCst) {
        std::thread::sleep(PATIENCE);
    } else {
        super::finish();
    }
    signal::die(doom().unwrap_or(number))
}
