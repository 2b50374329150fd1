//! The hooks that keep gpumem's handlers out of the program's sight. Every function has its libc
//! namesake's contract.

use std::ffi::c_int;
use std::ptr;

use gpumem_runtime::signals;

use crate::handlers::{self, Relayed};
use crate::next;

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    next::ready();
    // SAFETY: the caller's contract. The two may be one struct, so the new one is read first.
    unsafe {
        let (handler, relayed) = (new.as_ref().map(|new| new.sa_sigaction), Relayed::of(number));
        let new = new.as_ref().map(|new| libc::sigaction {
            sa_sigaction: handlers::wrap(number, new.sa_sigaction, new.sa_flags),
            ..*new
        });
        let status =
            next::SIGACTION.get()(number, new.as_ref().map_or(ptr::null(), |new| new), old);
        if status == 0 {
            old.as_mut()
                .into_iter()
                .for_each(|old| old.sa_sigaction = relayed.reveal(old.sa_sigaction));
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
    ($($name:ident $next:ident $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: usize) -> usize {
            next::ready();
            let relayed = Relayed::of(number);
            // SAFETY: the caller's contract.
            let old = unsafe { next::$next.get()(number, handlers::wrap(number, handler, $flags)) };
            signals::note_handler(number, handler);
            signals::disguise(relayed.reveal(old))
        }
    )*};
}

setters! {
    signal SIGNAL 0;
    bsd_signal SIGNAL 0;
    sysv_signal SYSV_SIGNAL libc::SA_RESETHAND;
    __sysv_signal SYSV_SIGNAL libc::SA_RESETHAND;
    sigset SIGSET 0;
}
