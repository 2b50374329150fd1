//! The hooks that keep gpumem's handlers out of the program's sight. Every function has its libc
//! namesake's contract.

use std::ffi::c_int;

use super::next;
use crate::process::signals;

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    next::ready();
    // SAFETY: the caller's contract. The two may be one struct, so the new one is read first.
    unsafe {
        let handler = new.as_ref().map(|new| new.sa_sigaction);
        let status = next::SIGACTION.get()(number, new, old);
        if status == 0 {
            if let Some(old) =
                old.as_mut().filter(|old| signals::disguise(old.sa_sigaction) != old.sa_sigaction)
            {
                (old.sa_sigaction, old.sa_flags) = (libc::SIG_DFL, 0);
                libc::sigemptyset(&mut old.sa_mask);
            }
            handler.into_iter().for_each(|handler| signals::note_handler(number, handler));
        }
        status
    }
}

macro_rules! setters {
    ($($name:ident $next:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: usize) -> usize {
            next::ready();
            // SAFETY: the caller's contract.
            let old = unsafe { next::$next.get()(number, handler) };
            signals::note_handler(number, handler);
            signals::disguise(old)
        }
    )*};
}

setters! {
    signal SIGNAL
    bsd_signal SIGNAL
    sysv_signal SYSV_SIGNAL
    __sysv_signal SYSV_SIGNAL
    sigset SIGSET
}
