//! The constructor, and the hooks for a process that ends, changes namespace or unloads a library.

use std::ffi::{c_int, c_void};

use super::{counted, next};
use crate::sys::{cache, kernel, thread};
use crate::watch::saver;
use crate::{limit, process, tracker};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

pub(super) extern "C" fn construct() {
    next::ready();
    if let Some(limit) = process::start().and_then(|config| config.settings.host_limit) {
        limit::host::start(limit);
        // SAFETY: the handler is in this library, which is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(restart_limit)) };
        counted::install();
    }
}

extern "C" fn restart_limit() {
    if !thread::current().is_inside() {
        // SAFETY: this is a forked child's only thread, and it is in no hook.
        unsafe { limit::host::start_in_child() };
    }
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

/// Some namespaces can be entered only by a process with one thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn unshare(flags: c_int) -> c_int {
    next::ready();
    saver::make_way();
    // SAFETY: the caller's contract is unshare's.
    unsafe { next::UNSHARE.get()(flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setns(namespace: c_int, kind: c_int) -> c_int {
    next::ready();
    saver::make_way();
    // SAFETY: the caller's contract is setns's.
    unsafe { next::SETNS.get()(namespace, kind) }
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
