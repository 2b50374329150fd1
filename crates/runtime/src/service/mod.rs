//! The life of the one service thread. [`duties`] has its work.
//!
//! Some programs must have one thread, so it lives only while it has work, and it makes way for
//! `fork`, `unshare`, `setns` and a change of user.

mod duties;
mod worker;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use gpumem_resource::readings;
use gpumem_sys::exit::{self, ThreadEnd};
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{fork, kernel, procfs};
use gpumem_tracker::{self as tracker, Tracker, buffers};

use self::duties::Duties;
use self::worker::Worker;
use crate::{checkpoint, holders, trim};

/// It ends when all is saved and nothing has changed for this long.
const LINGER: Duration = Duration::from_secs(2);
/// How long the program waits for it to end, where a second thread does no harm and where it does.
pub const SHORT_PATIENCE: Duration = Duration::from_millis(500);
pub const LONG_PATIENCE: Duration = Duration::from_secs(10);
/// Records are written on another stack, but the driver and NVML run on this one.
const STACK_BYTES: usize = 512 << 10;
const DRIVER_STACK_BYTES: usize = 8 << 20;
/// Python counts its threads just after a fork, and warns if it has several.
const ABSENCE_NS: u64 = 500_000_000;
const TICKS_PER_CENSUS: u64 = 8;

/// Hooks save by themselves while a round takes longer than this, as when the driver hangs.
const LONGEST_ROUND_NS: u64 = 1_000_000_000;

/// When the round that is under way last made progress, or zero.
static ROUND_NS: AtomicU64 = AtomicU64::new(0);
static WORKER: Worker = Worker::new();
/// From the decision to start a thread until that thread's last act.
static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
/// Otherwise it has descriptors of its own, which the program can neither see nor close. The driver
/// needs the program's, and so does a thread that may be the last and run the exit handlers.
static SHARES_DESCRIPTORS: AtomicBool = AtomicBool::new(false);
static FIRST_THREAD_HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// After it has made way, when it should be started again to await questions. Zero is never.
static RETURN_NS: AtomicU64 = AtomicU64::new(0);

fn has_devices() -> bool {
    readings::watched().next().is_some()
}

fn must_share_descriptors() -> bool {
    has_devices() || FIRST_THREAD_HAS_ENDED.load(SeqCst)
}

/// Whether there is work even while the program's memory does not change.
fn has_standing_work(inside: &ReentrancyGuard) -> bool {
    has_devices()
        || trim::is_wanted()
            && tracker::with(inside, |own| own.all_live_bytes() >= own.serve_from_bytes)
                == Some(true)
}

/// Starts the thread unless it runs. The caller is not inside libc or the loader.
pub(crate) fn start(inside: &ReentrancyGuard) {
    let shares = must_share_descriptors();
    if shares && IS_CLAIMED.load(SeqCst) && !SHARES_DESCRIPTORS.load(SeqCst) {
        WORKER.end(SHORT_PATIENCE);
    }
    if IS_CLAIMED.swap(true, SeqCst) {
        return;
    }
    static STOPS_AT_EXIT: AtomicBool = AtomicBool::new(false);
    let has_standing_work = has_standing_work(inside);
    if (shares || trim::is_wanted()) && !STOPS_AT_EXIT.swap(true, SeqCst) {
        exit::stop_work_first();
    }
    SHARES_DESCRIPTORS.store(shares, SeqCst);
    buffers::set_served(true);
    let may_start = || !FIRST_THREAD_HAS_ENDED.load(SeqCst) || shares && has_standing_work;
    if !WORKER.start(
        c"gpumem",
        if shares { DRIVER_STACK_BYTES } else { STACK_BYTES },
        may_start,
        run,
    ) {
        buffers::set_served(false);
        // Hooks ask again only after another change.
        tracker::with(inside, |own| {
            own.mark_served();
            if has_standing_work {
                own.serve_from_bytes = u64::MAX;
            }
        });
        IS_CLAIMED.store(false, SeqCst);
    }
}

/// Says, once, that the thread has made way for long enough.
pub(crate) fn should_return() -> bool {
    (1..kernel::clock_ns()).contains(&RETURN_NS.load(SeqCst)) && RETURN_NS.swap(0, SeqCst) != 0
}

/// The thread is at work. In a search it must say so, or a hook would read the resident set, and take
/// the search's memory for the program's.
fn note_progress() {
    ROUND_NS.store(kernel::coarse_clock_ns(), SeqCst);
}

pub(crate) fn is_held_up() -> bool {
    (1..kernel::coarse_clock_ns().saturating_sub(LONGEST_ROUND_NS)).contains(&ROUND_NS.load(SeqCst))
}

/// Has the thread do its round now.
pub(crate) fn note_activity() {
    WORKER.rouse();
}

/// Whether the program is waiting for the thread to end.
pub(crate) fn must_end() -> bool {
    WORKER.must_end()
}

/// Ends the thread, if the program has no other. It starts again when it is wanted.
pub fn make_way(patience: Duration) {
    if let Some(_inside) = ReentrancyGuard::enter().filter(|_| fork::is_own_process())
        && WORKER.is_there()
        && procfs::thread_count().is_none_or(|count| count <= 2)
    {
        WORKER.end(patience);
    }
}

/// A process whose first thread has ended exits on its last one, which must be able to flush the
/// program's files.
pub(crate) fn watch_first_thread() {
    extern "C" fn first_thread_ends(_: *mut c_void) {
        FIRST_THREAD_HAS_ENDED.store(true, SeqCst);
        if let Some(_inside) = ReentrancyGuard::enter().filter(|_| fork::is_own_process()) {
            WORKER.end(LONG_PATIENCE);
        }
    }
    ThreadEnd::new(first_thread_ends).into_iter().for_each(ThreadEnd::arm);
}

pub(crate) fn start_in_child() {
    WORKER.forget();
    ROUND_NS.store(0, SeqCst);
    RETURN_NS.store(0, SeqCst);
    IS_CLAIMED.store(false, SeqCst);
    FIRST_THREAD_HAS_ENDED.store(false, SeqCst);
    watch_first_thread();
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    WORKER.arrive();
    let shares = SHARES_DESCRIPTORS.load(SeqCst);
    if !shares {
        thread::current().is_mute.set(true);
        kernel::leave_descriptors();
    }
    let inside = ReentrancyGuard::again();
    if catch_unwind(AssertUnwindSafe(|| serve(&inside, shares))).is_err() {
        leave();
    }
    std::ptr::null_mut()
}

fn serve(inside: &ReentrancyGuard, shares: bool) {
    let (mut duties, mut changed, mut changes) = (Duties::new(shares), Instant::now(), 0);
    for tick in 1u64.. {
        let waking = WORKER.rest(duties.tick());
        // A program whose own threads have all ended must not be kept alive by this one.
        let is_alone = shares && tick % TICKS_PER_CENSUS == 0 && procfs::is_last_thread();
        // Devices must go on being read, and their driver has threads of its own in any case.
        let stays = shares && has_devices() && !is_alone;
        if !stays && (waking.must_end || is_alone || shares != must_share_descriptors()) {
            buffers::set_served(false);
            if tracker::with(inside, |own| holders::awaits_questions(own)) == Some(true) {
                RETURN_NS.store(kernel::clock_ns() + ABSENCE_NS, SeqCst);
            }
            if tracker::with(inside, |own| own.has_changed()) == Some(true) && !has_devices() {
                duties.save_now(inside);
            }
            return leave();
        }
        if waking.must_end {
            WORKER.stay();
        }
        note_progress();
        duties.do_round(inside, waking.was_roused);
        ROUND_NS.store(0, SeqCst);
        let is_saved = checkpoint::is_saved(changes);
        let may_leave = |tracker: &mut Tracker| {
            if std::mem::replace(&mut changes, tracker.accounts.changes) != changes {
                changed = Instant::now();
            }
            let is_idle = changed.elapsed() >= LINGER && !duties.are_standing() && is_saved;
            is_idle && !holders::awaits_questions(tracker) && leave_unless_wanted(tracker)
        };
        match tracker::with(inside, may_leave) {
            Some(true) => return,
            // A limit goes on needing its device's figures when tracking has stopped.
            None if !stays => return leave(),
            _ => {}
        }
    }
}

/// Under the tracker's lock, a hook has either noted its event by now or will ask for a new thread.
fn leave_unless_wanted(tracker: &mut Tracker) -> bool {
    tracker.mark_served();
    buffers::set_served(false);
    tracker.drain();
    let is_wanted = tracker.wants_service();
    if is_wanted {
        buffers::set_served(true)
    } else {
        leave()
    }
    !is_wanted
}

fn leave() {
    buffers::set_served(false);
    IS_CLAIMED.store(false, SeqCst);
}
