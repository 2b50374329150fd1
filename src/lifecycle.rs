//! The constructor, and the hooks for a process that ends, changes namespace or user, or unloads a
//! library.

use std::ffi::{c_char, c_int, c_void};

use gpumem_runtime::{self as runtime, service};
use gpumem_sys::fork::Child;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{cache, kernel, own_heap};
use gpumem_tracker::{self as tracker, config};

use crate::{counted, next};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

pub extern "C" fn construct() {
    next::ready();
    let Some(config) = runtime::start(gpumem_frameworks::ALL) else { return };
    // SAFETY: the handlers are in this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_forked_child)) };
    if config.settings.host_limit.is_some() {
        counted::install();
    }
}

extern "C" fn before_fork() {
    service::make_way(service::SHORT_PATIENCE);
}

unsafe extern "C" fn in_forked_child() {
    // A signal handler that forks during a hook leaves that hook running in the child.
    let (Some(inside), Some(config)) = (ReentrancyGuard::enter(), config::get()) else {
        return runtime::abandon();
    };
    // SAFETY: this is the child's only thread, and it is in no hook. Of the old heap only what is
    // never freed is used again, since every lock is about to be given a new value.
    let child = unsafe {
        let child = Child::new();
        own_heap::start_afresh(&child);
        child
    };
    runtime::start_in_child(&child, &inside, config);
}

/// AddressSanitizer would refuse to start behind another preload. `ASAN_OPTIONS` overrides this.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Forked Python workers end this way.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    runtime::finish(Some(status));
    // SAFETY: it takes any status.
    unsafe { next::EXIT.get()(status) };
    kernel::exit_now(status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Hooks for calls that would fail beside gpumem's thread. Some namespaces can be entered only by a
/// process with one thread. glibc repeats a change of user in every thread, and aborts if one of
/// them lacks the capability.
macro_rules! for_one_thread {
    ($($name:ident $next:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(first: usize, second: usize, third: usize) -> c_int {
            next::ready();
            service::make_way(service::LONG_PATIENCE);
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
    tracker::enter(|tracker| {
        tracker.modules.begin_unload();
        // This waits for any thread that is walking Python frames into its buffer.
        tracker.drain();
    });
    // SAFETY: the caller's contract is dlclose's.
    let status = unsafe { next::DLCLOSE.get()(handle) };
    tracker::enter(|tracker| tracker.modules.end_unload());
    cache::forget_all();
    status
}
