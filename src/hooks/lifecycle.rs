//! The constructor, and the hooks for a process that ends, changes namespace or user, or unloads a
//! library.

use std::ffi::{c_char, c_int, c_void};

use super::{counted, next};
use crate::sys::{cache, kernel, thread};
use crate::{limit, process, tracker, watch};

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

/// AddressSanitizer would refuse to start behind another preload. `ASAN_OPTIONS` overrides this.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Forked Python workers end this way.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    process::finish(Some(status));
    // SAFETY: it takes any status.
    unsafe { next::EXIT.get()(status) };
    kernel::exit_now(status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Hooks for calls that would fail beside gpumem's threads. Some namespaces can be entered only by a
/// process with one thread. glibc repeats a change of user in every thread, and aborts if one of
/// them lacks the capability.
macro_rules! for_one_thread {
    ($($name:ident $next:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(first: usize, second: usize, third: usize) -> c_int {
            next::ready();
            watch::make_way();
            // SAFETY: the caller's contract. Each takes up to three integers or pointers.
            unsafe { next::$next.get()(first, second, third) }
        }
    )*};
}

for_one_thread! {
    unshare UNSHARE
    setns SETNS
    setuid SETUID
    setgid SETGID
    seteuid SETEUID
    setegid SETEGID
    setreuid SETREUID
    setregid SETREGID
    setresuid SETRESUID
    setresgid SETRESGID
    setgroups SETGROUPS
    initgroups INITGROUPS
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
