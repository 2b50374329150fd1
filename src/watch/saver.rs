//! A thread that keeps the record on disk fresh, for a process that will be killed.
//!
//! Some programs must have one thread, so it lives only while memory is changing, and it makes way
//! for `fork`, `unshare`, `setns` and a change of user. It has descriptors of its own, which the
//! program can neither see nor close.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::{Duration, Instant};

use super::host::{self, Reader};
use crate::family::Standing;
use crate::process;
use crate::stack::NativeStack;
use crate::sys::thread::{self, Inside};
use crate::sys::{allocator, kernel, lock, procfs};
use crate::tracker::{self, Tracker};

const TICK: Duration = Duration::from_millis(100);
/// It ends when all is saved and nothing has changed for this long.
const LINGER: Duration = Duration::from_secs(2);
/// How long the program waits for it to make way.
const PATIENCE: Duration = Duration::from_millis(500);
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// A smaller change, or a smaller process, is left to the hooks' own saves.
const CHANGE_BYTES: u64 = 1 << 20;
const SMALLEST_BYTES: u64 = 8 << 20;

/// Records are written on another stack.
const STACK_BYTES: usize = 512 << 10;
const STARTING: i32 = -1;
/// The id of the last thread that was started.
static THREAD: AtomicI32 = AtomicI32::new(0);
static IS_RETIRED: AtomicBool = AtomicBool::new(false);
static MUST_END: AtomicU32 = AtomicU32::new(0);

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
pub fn start_if_safe(inside: &Inside) {
    let is_safe = |tracker: &mut Tracker, stack: &NativeStack| {
        stack.frames().first().is_some_and(|frame| !tracker.modules.is_libcs(frame))
    };
    if allocator::is_hooked_first() && tracker::with_stack(inside, is_safe) == Some(true) {
        start(inside);
    }
}

/// Starts it if it is wanted.
pub fn start(inside: &Inside) {
    let claim = |tracker: &mut Tracker| {
        is_wanted(tracker) && !std::mem::replace(&mut tracker.saving.has_saver, true)
    };
    if tracker::with(inside, claim) == Some(true) && tracker::is_own_process() {
        MUST_END.store(0, SeqCst);
        THREAD.store(STARTING, SeqCst);
        if IS_RETIRED.load(SeqCst) || !kernel::spawn(c"gpumem-saver", STACK_BYTES, run) {
            THREAD.store(0, SeqCst);
        }
    }
}

/// Ends the thread, if the program has no other. It saves first.
pub extern "C" fn make_way() {
    end(|| procfs::thread_count().is_none_or(|count| count <= 2), PATIENCE);
}

/// A process whose first thread has ended exits on its last one. That must not be the saver, which
/// could not flush the program's files.
pub fn watch_first_thread() {
    extern "C" fn retire(_: *mut c_void) {
        IS_RETIRED.store(true, SeqCst);
        end(|| true, LAST_PATIENCE);
    }
    kernel::at_thread_end(retire);
}

fn end(is_needed: impl FnOnce() -> bool, patience: Duration) {
    let is_there = || match THREAD.load(SeqCst) {
        0 => false,
        id => id == STARTING || kernel::has_thread(id),
    };
    let inside = Inside::enter().filter(|_| tracker::is_own_process() && is_there());
    if inside.is_some() && is_needed() {
        MUST_END.store(1, SeqCst);
        lock::wake(&MUST_END);
        let began = Instant::now();
        while is_there() && began.elapsed() < patience {
            std::thread::sleep(Duration::from_micros(20));
        }
    }
}

pub fn start_in_child() {
    THREAD.store(0, SeqCst);
    IS_RETIRED.store(false, SeqCst);
    watch_first_thread();
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    THREAD.store(kernel::thread_id(), SeqCst);
    thread::current().is_mute.set(true);
    kernel::leave_descriptors();
    Inside::enter().and_then(|inside| keep_saving(&inside));
    std::ptr::null_mut()
}

fn keep_saving(inside: &Inside) -> Option<()> {
    let mut changed = Instant::now();
    loop {
        lock::sleep_while_zero(&MUST_END, TICK);
        let must_end = MUST_END.load(SeqCst) != 0 || IS_RETIRED.load(SeqCst);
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
