//! The `mlockall` hook. gpumem's own code must not take a program past its `RLIMIT_MEMLOCK`.

use std::ffi::c_int;
use std::ops::Range;

use gpumem_sys::procfs::{Maps, number_after, read_text};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{kernel, loader, own_heap};

#[unsafe(no_mangle)]
extern "C" fn mlockall(flags: c_int) -> c_int {
    let is_locked = kernel::lock_all(flags)
        || kernel::errno() == libc::ENOMEM
            && ReentrancyGuard::enter().is_some_and(|_inside| lock_all_but_own(flags));
    if is_locked { 0 } else { -1 }
}

fn lock_all_but_own(flags: c_int) -> bool {
    let (maps, reserve) = (Maps::own(), own_heap::large_reserve());
    let own = maps.regions().find(|region| loader::is_own(region.range.start)).map(|own| own.path);
    // The kernel's own pages cannot be locked, and need not be.
    let is_programs = |path: &[u8]| Some(path) != own && !path.starts_with(b"[v");
    let regions = maps.regions().filter(|region| is_programs(region.path)).map(|own| own.range);
    let around_reserve = |own: Range<usize>| {
        [own.start..own.end.min(reserve.start), own.start.max(reserve.end)..own.end]
    };
    let ranges = Vec::from_iter(regions.flat_map(around_reserve).filter(|own| !own.is_empty()));
    // A call that fails must leave the program's earlier locks as they are.
    let most_bytes = number_after(&read_text("/proc/self/limits"), "Max locked memory");
    most_bytes.is_some_and(|most| ranges.iter().map(Range::len).sum::<usize>() as u64 <= most)
        && (flags & libc::MCL_FUTURE == 0 || kernel::lock_all(flags & !libc::MCL_CURRENT))
        && ranges.into_iter().all(|range| kernel::lock(range, flags & libc::MCL_ONFAULT == 0))
}
