//! Holds the driver's locks across `fork`, so that a child never inherits one from a thread that it
//! does not have.

use std::cell::Cell;
use std::sync::MutexGuard;

use crate::calls::{Calls, calls};
use crate::state::{State, state};

type Locks = (MutexGuard<'static, State>, MutexGuard<'static, Calls>);

thread_local! {
    static HELD: Cell<Option<Locks>> = const { Cell::new(None) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    // SAFETY: the handlers take no arguments, and glibc forgets them if this library is unloaded.
    let status = unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock_in_child)) };
    assert_eq!(status, 0, "fork handlers can be registered");
}

extern "C" fn lock() {
    HELD.set(Some((state(), calls())));
}

extern "C" fn unlock() {
    HELD.set(None);
}

extern "C" fn unlock_in_child() {
    if let Some((mut state, _)) = HELD.take() {
        state.reopen_shared_file();
    }
}
