//! The thread that reads devices and trims, which no thread of the program should wait for.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::trim::Trimmer;
use super::worker::Worker;
use crate::sys::thread::ReentrancyGuard;
use crate::sys::{kernel, procfs};
use crate::tracker::{self, Tracker};

const TICK: Duration = Duration::from_millis(40);
/// A slow driver is left alone for this many times as long as it took.
const READ_SPACING: u32 = 50;
/// How long an exit waits for a reading that is under way.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// The driver and NVML run on it.
const STACK_BYTES: usize = 8 << 20;
const TICKS_PER_CENSUS: u64 = 8;

pub(super) static WORKER: Worker = Worker::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static IS_WORKING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Starts the thread unless it runs. The caller is not inside libc or the loader.
pub fn start() {
    static STOPS_AT_EXIT: AtomicBool = AtomicBool::new(false);
    if tracker::is_own_process() && !IS_RUNNING.swap(true, SeqCst) {
        if !STOPS_AT_EXIT.swap(true, SeqCst) {
            stop_first_at_exit();
        }
        WORKER.start(c"gpumem", STACK_BYTES, || true, run);
    }
}

pub fn start_in_child() {
    WORKER.forget();
    IS_RUNNING.store(false, SeqCst);
    IS_WORKING.store(false, SeqCst);
}

/// Handlers run last to first, so this stops the thread before any that exists by now.
pub fn stop_first_at_exit() {
    extern "C" fn stop() {
        IS_EXITING.store(true, SeqCst);
        let began = Instant::now();
        while tracker::is_own_process()
            && IS_WORKING.load(SeqCst)
            && began.elapsed() < EXIT_PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    kernel::at_exit(stop);
}

/// Libraries must not be called while their destructors run.
fn unless_exiting<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    IS_WORKING.store(true, SeqCst);
    let result = (!IS_EXITING.load(SeqCst)).then(|| catch_unwind(AssertUnwindSafe(work)).ok());
    IS_WORKING.store(false, SeqCst);
    result??
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    WORKER.arrive();
    work_until_exit();
    std::ptr::null_mut()
}

fn work_until_exit() -> Option<()> {
    let inside = ReentrancyGuard::enter()?;
    let (mut trimmer, mut next_reading) = (Trimmer::if_wanted(), Instant::now());
    // A program whose own threads have all ended must not be kept alive by this one.
    for _ in (1..).take_while(|tick| tick % TICKS_PER_CENSUS != 0 || !procfs::is_last_thread()) {
        unless_exiting(|| {
            let devices = tracker::with(&inside, |tracker| tracker.watched_devices.clone())?;
            if !devices.is_empty() && Instant::now() >= next_reading {
                // Starting NVML is slow, and says nothing of how long a reading takes.
                super::nvml::Nvml::started();
                let began = Instant::now();
                devices.into_iter().for_each(|device| super::device::read(&inside, device));
                next_reading = began + began.elapsed() * READ_SPACING;
            }
            crate::pool::maintenance::settle_if_at_rest(&inside);
            super::poll(&inside);
            super::saver::start(&inside);
            trimmer.iter_mut().for_each(|trimmer| trimmer.tick(&inside));
            Some(())
        })?;
        // Devices must go on being read, and their driver has threads of its own in any case.
        let may_end = |tracker: &mut Tracker| {
            let may_end = tracker.watched_devices.is_empty();
            tracker.host_watch.has_trimmer &= !may_end;
            IS_RUNNING.store(!may_end, SeqCst);
            may_end
        };
        if WORKER.rest(TICK) {
            (!tracker::with(&inside, may_end)?).then_some(())?;
            WORKER.stay();
        }
    }
    Some(())
}
