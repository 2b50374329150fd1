//! What is done from time to time rather than at each call: reading the kernel's and the driver's
//! figures, saving the record, and reporting a failure.

pub mod background;
pub mod device;
mod host;
pub mod nvml;
mod pages;
pub mod pools;
pub mod saver;
mod trim;
mod worker;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpumem_record::Space;

use self::host::Reader;
use crate::stack::NativeStack;
use crate::sys::thread::ReentrancyGuard;
use crate::sys::{allocator, kernel, procfs};
use crate::tracker::{self, Tracker};
use crate::{process, share};

const POLL_EVERY_NS: u64 = 20_000_000;
/// How long the program waits for a thread to make way.
const PATIENCE: Duration = Duration::from_millis(500);

static LAST_POLL_NS: AtomicU64 = AtomicU64::new(0);

/// Hooks call this off their fast path, holding no lock. It usually only reads a clock.
#[inline]
pub fn poll(inside: &ReentrancyGuard) {
    poll_as(inside, Reader::Hook);
}

/// [`poll`], for a call that a signal handler may make while its thread is in `malloc`.
pub fn poll_without_allocator(inside: &ReentrancyGuard) {
    poll_as(inside, Reader::Handler);
}

#[inline]
fn poll_as(inside: &ReentrancyGuard, reader: Reader) {
    let (now_ns, last_ns) = (kernel::coarse_clock_ns(), LAST_POLL_NS.load(Relaxed));
    if now_ns.saturating_sub(last_ns) >= POLL_EVERY_NS
        && LAST_POLL_NS.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok()
        && tracker::is_own_process()
    {
        host::read(inside, reader);
        process::keep_up(inside, false);
        if reader == Reader::Hook {
            process::warn_if_due(inside);
            share::check_file();
        }
    }
}

/// Whether to start the thread now, for `GPUMEM_TRIM`. `stack` is that of an allocation that has
/// just been entered: one that libc or the loader made may hold a lock that starting a thread
/// needs.
pub fn needs_trimmer(tracker: &mut Tracker, stack: &NativeStack) -> bool {
    trim::is_wanted()
        && allocator::is_hooked_first()
        && !tracker.host_watch.has_trimmer
        && tracker.accounts.live_bytes(Space::Host) >= trim::START_BYTES
        && stack.frames().first().is_some_and(|frame| !tracker.modules.is_libcs(frame))
        && !std::mem::replace(&mut tracker.host_watch.has_trimmer, true)
}

/// Ends gpumem's threads, if the program has no other. They start again when they are wanted.
pub extern "C" fn make_way() {
    let Some(_inside) = ReentrancyGuard::enter().filter(|_| tracker::is_own_process()) else {
        return;
    };
    // The first can start the second.
    let workers = [&background::WORKER, &saver::WORKER];
    let own = workers.iter().filter(|worker| worker.is_there()).count() as u64;
    if own > 0 && procfs::thread_count().is_none_or(|count| count <= own + 1) {
        workers.iter().for_each(|worker| worker.end(PATIENCE));
    }
}

/// The process may be ending in a signal handler that interrupted `malloc`, so this leaves the
/// allocator alone.
pub fn read_last(inside: &ReentrancyGuard) {
    host::read(inside, Reader::Handler);
}
