//! The thread that reads devices and trims, which no thread of the program should wait for.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::trim::Trimmer;
use crate::sys::thread::Inside;
use crate::sys::{kernel, procfs};
use crate::tracker;

const TICK: Duration = Duration::from_millis(40);
/// A slow driver is left alone for this many times as long as it took.
const READ_SPACING: u32 = 50;
/// How long an exit waits for a reading that is under way.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// The driver and NVML run on it.
const STACK_BYTES: usize = 8 << 20;
const TICKS_PER_CENSUS: u64 = 8;

/// The process in which the thread runs. A forked child has another id, and no thread.
static RUNS_IN: AtomicU32 = AtomicU32::new(0);
static IS_WORKING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Starts the thread unless it runs. The caller is not inside libc or the loader.
pub fn start() {
    if RUNS_IN.swap(std::process::id(), Relaxed) != std::process::id() {
        stop_first_at_exit();
        kernel::spawn(c"gpumem", STACK_BYTES, run);
    }
}

/// Handlers run last to first, so this stops the thread before any that exists by now.
pub fn stop_first_at_exit() {
    extern "C" fn stop() {
        IS_EXITING.store(true, SeqCst);
        let began = Instant::now();
        while RUNS_IN.load(Relaxed) == std::process::id()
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
    work_until_exit();
    std::ptr::null_mut()
}

fn work_until_exit() -> Option<()> {
    let inside = Inside::enter()?;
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
            crate::pool::upkeep::settle_if_at_rest(&inside);
            super::poll(&inside);
            super::saver::start(&inside);
            trimmer.iter_mut().for_each(|trimmer| trimmer.tick(&inside));
            Some(())
        })?;
        std::thread::sleep(TICK);
    }
    Some(())
}
