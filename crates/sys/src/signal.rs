//! Handlers and signals. Everything here may be called from a handler.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr};

use crate::kernel;

pub type Handler = extern "C" fn(c_int, &libc::siginfo_t, *mut c_void);

const MASK_BYTES: usize = 8;

/// Installs a handler unless the program has one, or ignores the signal. The handler can be
/// interrupted by its own signal, and by no other that can wait.
pub fn replace_default(number: c_int, handler: Handler) {
    // SAFETY: all zeros is a valid action, and the handler is in this library, which is never
    // unloaded. One that another thread set between the first two calls is put back.
    unsafe {
        let [mut own, mut old]: [libc::sigaction; 2] = mem::zeroed();
        own.sa_sigaction = handler as usize;
        own.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER;
        libc::sigfillset(&mut own.sa_mask);
        for allowed in [number, libc::SIGSEGV, libc::SIGBUS] {
            libc::sigdelset(&mut own.sa_mask, allowed);
        }
        let is_default = libc::sigaction(number, ptr::null(), &mut old) == 0
            && old.sa_sigaction == libc::SIG_DFL;
        if is_default
            && libc::sigaction(number, &own, &mut old) == 0
            && old.sa_sigaction != libc::SIG_DFL
        {
            libc::sigaction(number, &old, ptr::null_mut());
        }
    }
}

/// Ends the process by a signal's default action.
pub fn die(number: c_int) -> ! {
    let default_action = [0u64; 4];
    // SAFETY: the kernel reads an action, and that is a local of its size.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            i64::from(number),
            &default_action,
            0usize,
            MASK_BYTES,
        )
    };
    unblock(1 << (number - 1));
    raise(number);
    kernel::exit_now(128 + number)
}

#[cold]
pub fn unblock(mask: u64) {
    change_mask(libc::SIG_UNBLOCK, mask);
}

fn change_mask(how: c_int, mask: u64) {
    // SAFETY: the kernel reads a mask, and that is a local of its size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, i64::from(how), &mask, 0usize, MASK_BYTES) };
}

/// Sends the signal that is being handled to this thread again, and leaves it blocked when the
/// handler returns. Returns whether it could.
///
/// # Safety
/// `context` is the running handler's, and so is `info` if it is given.
pub unsafe fn postpone(
    number: c_int,
    info: Option<*mut libc::siginfo_t>,
    context: *mut libc::ucontext_t,
) -> bool {
    let (errno, id) = (kernel::errno(), kernel::thread_id());
    change_mask(libc::SIG_BLOCK, 1 << (number - 1));
    let ids = [std::process::id() as i32, id, number].map(i64::from);
    // SAFETY: the caller's contract. The kernel restores the thread's mask from the context.
    let is_sent = unsafe {
        let queue = |info: *mut libc::siginfo_t| {
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, ids[0], ids[1], ids[2], info)
        };
        info.map_or_else(|| kernel::signal_thread(id, number), |info| queue(info) == 0)
            && libc::sigaddset(&raw mut (*context).uc_sigmask, number) == 0
    };
    kernel::set_errno(errno);
    is_sent
}

pub fn raise(number: c_int) {
    // SAFETY: it takes any number.
    unsafe { libc::raise(number) };
}

/// Has the kernel send this process a signal, with `SI_TIMER`, after a while.
pub fn send_later(number: c_int, delay: Duration) -> bool {
    // SAFETY: all zeros is a valid event and a valid time, and every pointer is to a local.
    unsafe {
        let (mut event, mut time, mut timer): (libc::sigevent, libc::itimerspec, c_int) =
            mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, number);
        time.it_value.tv_sec = delay.as_secs() as i64;
        libc::syscall(libc::SYS_timer_create, i64::from(libc::CLOCK_MONOTONIC), &event, &mut timer)
            == 0
            && libc::syscall(libc::SYS_timer_settime, i64::from(timer), 0usize, &time, 0usize) == 0
    }
}

pub fn is_on_alternate_stack() -> bool {
    // SAFETY: all zeros is a valid description of a stack, and the call only fills it in.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack) == 0 && stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

/// A handler usually runs with its own signal blocked, so this is false outside one.
pub fn is_any_blocked() -> bool {
    let mut mask = 0u64;
    // SAFETY: the kernel writes a mask of that size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, 0usize, 0usize, &mut mask, MASK_BYTES) };
    mask != 0
}
