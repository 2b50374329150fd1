//! A thread that keeps the record on disk fresh, for a process that will be killed.
//!
//! Some programs must have one thread, so it lives only while memory is changing, and it makes way
//! for `fork`, `unshare`, `setns` and a change of user. It has descriptors of its own, which the
//! program can neither see nor close.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::host::{self, Reader};
use super::worker::Worker;
use crate::family::Standing;
use crate::process;
use crate::stack::NativeStack;
use crate::sys::thread::{self, ReentrancyGuard};
use crate::sys::{allocator, kernel};
use crate::tracker::{self, Tracker};

const TICK: Duration = Duration::from_millis(100);
/// It ends when all is saved and nothing has changed for this long.
const LINGER: Duration = Duration::from_secs(2);
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// A smaller change, or a smaller process, is left to the hooks' own saves.
const CHANGE_BYTES: u64 = 1 << 20;
const SMALLEST_BYTES: u64 = 8 << 20;

/// Records are written on another stack.
const STACK_BYTES: usize = 512 << 10;

pub(super) static WORKER: Worker = Worker::new();
static IS_RETIRED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_wanted(tracker: &Tracker) -> bool {
    let saving = &tracker.saving;
    !saving.has_saver
        && !IS_RETIRED.load(SeqCst)
        && !saving.is_pointless
        && tracker.membership.standing != Standing::Bystander
        && has_changed(tracker)
        && (tracker.all_live_bytes().max(saving.saved_bytes) >= SMALLEST_BYTES
            || tracker.coverage.cuda_seen)
}

fn has_changed(tracker: &Tracker) -> bool {
    tracker.all_live_bytes().abs_diff(tracker.saving.saved_bytes) >= CHANGE_BYTES
}

/// Starts it from under a hook, unless libc, the loader or a wrapper of `malloc` called that hook.
/// They may hold a lock that starting a thread needs.
#[cold]
#[inline(never)]
pub fn start_if_safe(inside: &ReentrancyGuard) {
    let is_safe = |tracker: &mut Tracker, stack: &NativeStack| {
        stack.frames().first().is_some_and(|frame| !tracker.modules.is_libcs(frame))
    };
    if allocator::is_hooked_first() && tracker::with_stack(inside, is_safe) == Some(true) {
        start(inside);
    }
}

/// Starts it if it is wanted.
pub fn start(inside: &ReentrancyGuard) {
    let claim = |tracker: &mut Tracker| {
        is_wanted(tracker) && !std::mem::replace(&mut tracker.saving.has_saver, true)
    };
    if tracker::with(inside, claim) == Some(true) && tracker::is_own_process() {
        WORKER.start(c"gpumem-saver", STACK_BYTES, || !IS_RETIRED.load(SeqCst), run);
    }
}

/// A process whose first thread has ended exits on its last one. That must not be the saver, which
/// could not flush the program's files.
pub fn watch_first_thread() {
    extern "C" fn retire(_: *mut c_void) {
        IS_RETIRED.store(true, SeqCst);
        if let Some(_inside) = ReentrancyGuard::enter().filter(|_| tracker::is_own_process()) {
            WORKER.end(LAST_PATIENCE);
        }
    }
    kernel::at_thread_end(retire);
}

pub fn start_in_child() {
    WORKER.forget();
    IS_RETIRED.store(false, SeqCst);
    watch_first_thread();
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    WORKER.arrive();
    thread::current().is_mute.set(true);
    kernel::leave_descriptors();
    ReentrancyGuard::enter().and_then(|inside| keep_saving(&inside));
    std::ptr::null_mut()
}

fn keep_saving(inside: &ReentrancyGuard) -> Option<()> {
    let mut changed = Instant::now();
    loop {
        let must_end = WORKER.rest(TICK) || IS_RETIRED.load(SeqCst);
        host::read(inside, Reader::Saver);
        if !must_end {
            process::keep_fresh(inside);
        } else if tracker::with(inside, |tracker| has_changed(tracker))? {
            process::save_now(inside);
        }
        let has_ended = tracker::with(inside, |tracker| {
            if process::is_stale(tracker) {
                changed = Instant::now();
            }
            tracker.saving.has_saver =
                !must_end && !tracker.saving.is_pointless && changed.elapsed() < LINGER;
            !tracker.saving.has_saver
        });
        (!has_ended?).then_some(())?;
    }
}
