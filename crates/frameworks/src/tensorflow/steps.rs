//! The calls that mark steps outside `TFE_Execute`: gradient tapes, and runs of a session.

use gpumem_ledger::{Opening, ThreadId};
use gpumem_record::Tape;
use gpumem_sys::thread;
use gpumem_tracker as tracker;

/// `persistent` is the Python object that a new tape was given. A tape that is entered again has
/// none.
pub fn open_tape(persistent: Option<usize>) {
    tracker::enter(|tracker| {
        let truth = || Some(tracker.modules.interpreters_image()?.export(c"_Py_TrueStruct")?.start);
        let tape = match persistent {
            None => Tape::Reused,
            Some(_) if persistent == truth() => Tape::Persistent,
            Some(_) => Tape::Fresh,
        };
        let (thread, now_ns) = (ThreadId(thread::current().id()), tracker.now_ns());
        let line = tracker.modules.user_line();
        let previous_thread = tracker.calls.last_caller_besides(thread);
        let opening = Opening { tape, line, thread, previous_thread };
        tracker.accounts.count_steps(|steps| steps.tape_opened(opening, now_ns));
    });
}

pub fn close_tape() {
    tracker::enter(|tracker| tracker.accounts.count_steps(|steps| steps.tape_closed()));
}

pub fn take_gradient() {
    tracker::enter(|tracker| tracker.accounts.count_steps(|steps| steps.gradient_taken()));
}

pub fn run_session() {
    tracker::enter(|tracker| {
        let (now_ns, line) = (tracker.now_ns(), tracker.modules.user_line());
        tracker.accounts.count_steps(|steps| steps.session_run(line, now_ns));
    });
}
