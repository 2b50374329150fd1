//! What is done from time to time rather than at each call: reading the kernel's and the driver's
//! figures, saving a worker's record, and reporting a failure.

pub mod device;
mod host;
mod nvml;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_record::{Failure, Kind, Space};
pub use host::prepare;

use crate::sys::kernel;
use crate::sys::thread::Inside;
use crate::tracker::{self, Request};
use crate::{driver, process};

const POLL_EVERY_NS: u64 = 20_000_000;

static LAST_POLL_NS: AtomicU64 = AtomicU64::new(0);

/// Hooks call this off their fast path, holding no lock. It usually only reads a clock.
#[inline]
pub fn poll(inside: &Inside) {
    let (now_ns, last_ns) = (kernel::coarse_clock_ns(), LAST_POLL_NS.load(Relaxed));
    if now_ns.saturating_sub(last_ns) >= POLL_EVERY_NS
        && LAST_POLL_NS.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok()
        && tracker::is_own_process()
    {
        host::read(inside, true);
        process::keep_up(inside, false);
    }
}

/// Enters a request that was refused, which may yet turn out to be a probe.
#[inline(never)]
pub fn refused(inside: &Inside, space: Space, bytes: u64) {
    // TensorFlow's allocators try again, and it is their final answer that counts.
    if inside.thread.slab_allocator.get() != 0 || inside.thread.in_tensor_allocator.get() {
        return inside.thread.refused.set(space);
    }
    let device_free_bytes = (space != Space::Host).then(|| driver::free_bytes(space)).flatten();
    tracker::with_stack(inside, |tracker, stack| {
        let failure = tracker.failure(Request { space, kind: Kind::Block, stack }, bytes);
        let failure = Failure { device_free_bytes, ..failure };
        tracker.failures.refuse(&tracker.accounts, space, inside.thread.id(), failure);
    });
    after_failure(inside);
}

/// Call this after entering a failure.
pub fn after_failure(inside: &Inside) {
    if tracker::is_own_process() {
        process::keep_up(inside, true);
    }
}

/// The process may be ending in a signal handler that interrupted `malloc`, so this leaves the
/// allocator alone.
pub fn read_last(inside: &Inside) {
    host::read(inside, false);
}
