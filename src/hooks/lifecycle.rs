//! The constructor, and the hooks for a process that ends or unloads a library.

use std::ffi::{c_int, c_void};

use super::next;
use crate::sys::{cache, kernel};
use crate::{process, tracker};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

pub(super) extern "C" fn construct() {
    next::ready();
    process::start();
}

/// Forked Python workers end this way.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    process::finish();
    // SAFETY: it takes any status.
    unsafe { next::EXIT.get()(status) };
    kernel::exit_now(status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Another library may be loaded at the same addresses, so what is cached about them must go.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    next::ready();
    tracker::enter(|tracker| tracker.modules.begin_unload());
    // SAFETY: the caller's contract is dlclose's.
    let status = unsafe { next::DLCLOSE.get()(handle) };
    tracker::enter(|tracker| tracker.modules.end_unload());
    cache::forget_all();
    status
}
