//! Stands between the kernel and the program's signal handlers, so that none runs on a thread
//! that holds one of gpumem's locks. A collector's handler stops its thread, and others jump away.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gpumem_sys::loader::{self, Code};
use gpumem_sys::{fork, signal, thread};

type Handler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);

const SIGNALS: usize = 65;
const FIRST_REAL_TIME: c_int = 32;
/// These come from the instruction that is running, and cannot wait.
const FAULTS: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGABRT,
];
/// `SIG_DFL`, `SIG_IGN` and `SIG_HOLD` lie below this.
const FIRST_ADDRESS: usize = 3;

/// The program's handlers for each signal: a plain one, and one that takes `siginfo_t`.
static HANDLERS: [[AtomicUsize; 2]; SIGNALS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; SIGNALS];
const RELAYS: [Handler; 2] = [relay::<false>, relay::<true>];

/// The handlers that the relays of one signal stood for at some moment.
pub struct Relayed([usize; 2]);

impl Relayed {
    pub fn of(number: c_int) -> Self {
        Self(
            HANDLERS
                .get(number as usize)
                .map_or([0; 2], |own| own.each_ref().map(|own| own.load(SeqCst))),
        )
    }

    /// The program's own handler, if `handler` is a relay.
    pub fn reveal(&self, handler: usize) -> usize {
        RELAYS.iter().position(|&relay| relay as usize == handler).map_or(handler, |at| self.0[at])
    }
}

/// What to give the kernel in place of a handler. One that resets itself would be gone by the time
/// that its signal came again.
pub fn wrap(number: c_int, handler: usize, flags: c_int) -> usize {
    let can_wait = (FIRST_ADDRESS..libc::SIG_ERR).contains(&handler)
        && flags & libc::SA_RESETHAND == 0
        && !FAULTS.contains(&number)
        && !loader::is_own(handler)
        // A child of `vfork` has handlers of its own, but its parent's table.
        && !fork::is_foreign();
    let Some(handlers) = HANDLERS.get(number as usize).filter(|_| can_wait) else { return handler };
    let kind = usize::from(flags & libc::SA_SIGINFO != 0);
    handlers[kind].store(handler, SeqCst);
    RELAYS[kind] as usize
}

/// The kernel passes all three arguments to any handler, but fills `info` only on request.
unsafe extern "C-unwind" fn relay<const HAS_INFO: bool>(
    number: c_int,
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
) {
    let thread = thread::current();
    // SAFETY: these are the kernel's arguments.
    let is_postponed = thread.holds_lock()
        && unsafe {
            // A real-time signal that carries a value must keep its place in the queue.
            let is_queued = HAS_INFO
                && number >= FIRST_REAL_TIME
                && ![libc::SI_USER, libc::SI_TKILL].contains(&(*info).si_code);
            !is_queued && signal::postpone(number, HAS_INFO.then_some(info), context)
        };
    if is_postponed {
        return thread.note_postponed(number);
    }
    if let Some(handler) = Code::new(Relayed::of(number).0[usize::from(HAS_INFO)]) {
        // SAFETY: the program gave it as a handler, and it gets what the kernel would have given.
        unsafe { loader::as_function::<Handler>(handler)(number, info, context) }
    }
}
