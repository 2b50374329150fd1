//! The `mlockall` hook. gpumem's own code must not take a program past its `RLIMIT_MEMLOCK`.

use std::ffi::c_int;

use crate::sys::procfs::Maps;
use crate::sys::thread::ReentrancyGuard;
use crate::sys::{kernel, loader};

#[unsafe(no_mangle)]
extern "C" fn mlockall(flags: c_int) -> c_int {
    let is_locked = kernel::lock_all(flags)
        || kernel::errno() == libc::ENOMEM
            && ReentrancyGuard::enter().is_some_and(|_inside| lock_all_but_own(flags));
    if is_locked { 0 } else { -1 }
}

fn lock_all_but_own(flags: c_int) -> bool {
    let maps = Maps::own();
    let own = maps.regions().find(|region| loader::is_own(region.range.start)).map(|own| own.path);
    // The kernel's own pages cannot be locked, and need not be.
    let is_programs = |path: &[u8]| Some(path) != own && !path.starts_with(b"[v");
    let mut programs = maps.regions().filter(|region| is_programs(region.path));
    let is_locked = (flags & libc::MCL_FUTURE == 0 || kernel::lock_all(flags & !libc::MCL_CURRENT))
        && programs.all(|region| kernel::lock(region.range, flags & libc::MCL_ONFAULT == 0));
    if !is_locked {
        kernel::unlock_all();
    }
    is_locked
}
