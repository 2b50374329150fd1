//! The thread that reads the driver's figures, so that no thread of the program waits for them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use gpumem_ledger::Map;
use gpumem_record::{Bound, Capacity, Gauge, Space};

use super::nvml::{Device, Nvml};
use crate::sys::kernel;
use crate::sys::thread::Inside;
use crate::{driver, tracker};

const READ_EVERY: Duration = Duration::from_millis(40);
/// A slow driver is left alone for this many times as long as it took.
const READ_SPACING: u32 = 50;
/// How long an exit waits for a reading that is under way.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// The process in which the thread runs. A forked child has another id, and no thread.
static WATCHED: AtomicU32 = AtomicU32::new(0);
static IS_READING: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Notes that the program uses a device, and starts the thread if this is the first.
pub fn watch(inside: &Inside, device: u32) {
    let space = Space::Device(device);
    let is_new = tracker::with(inside, |tracker| tracker.watched_devices.insert(device));
    if is_new != Some(true) {
        return;
    }
    if let Some(bytes) = driver::total_bytes(device) {
        let capacity = Some(Capacity { bytes, bound: Bound::Device });
        tracker::with(inside, |tracker| tracker.accounts.usage(space).capacity = capacity);
    }
    if WATCHED.swap(std::process::id(), Relaxed) != std::process::id() {
        kernel::at_exit(stop);
        kernel::spawn(c"gpumem", run);
    }
}

/// Libraries must not be called while their destructors run.
extern "C" fn stop() {
    IS_EXITING.store(true, SeqCst);
    let began = Instant::now();
    while WATCHED.load(Relaxed) == std::process::id()
        && IS_READING.load(SeqCst)
        && began.elapsed() < EXIT_PATIENCE
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    IS_READING.store(true, SeqCst);
    let result = (!IS_EXITING.load(SeqCst)).then(|| catch_unwind(AssertUnwindSafe(work)).ok());
    IS_READING.store(false, SeqCst);
    result?
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    read_until_exit();
    std::ptr::null_mut()
}

fn read_until_exit() -> Option<()> {
    let inside = Inside::enter()?;
    // Handlers run last to first, so this one comes before any that NVML has registered.
    let nvml = unless_exiting(|| Nvml::start().inspect(|_| kernel::at_exit(stop)))?;
    let mut handles = Map::<u32, Option<Device>>::default();
    loop {
        let began = Instant::now();
        unless_exiting(|| {
            for device in tracker::with(&inside, |tracker| tracker.watched_devices.clone())? {
                let find = || {
                    let (bus, uuid) = (driver::bus_id(device), driver::uuid(device));
                    nvml.as_ref()?.device(bus.as_deref(), uuid.as_deref())
                };
                let handle = *handles.entry(device).or_insert_with(find);
                read(&inside, Space::Device(device), nvml.as_ref().zip(handle));
            }
            Some(())
        })??;
        let took = began.elapsed();
        super::poll(&inside);
        std::thread::sleep(READ_EVERY.max(took * READ_SPACING));
    }
}

fn read(inside: &Inside, space: Space, source: Option<(&Nvml, Device)>) -> Option<()> {
    let reserved = |tracker: &mut tracker::Tracker| tracker.accounts.usage(space).reserved_bytes;
    let reserved_bytes = tracker::with(inside, reserved)?;
    let own_bytes = source.and_then(|(nvml, device)| nvml.own_bytes(device));
    let used_bytes = source.and_then(|(nvml, device)| nvml.used_bytes(device));
    tracker::with(inside, |tracker| {
        // A reading taken while the reserve changed cannot be set against it.
        if reserved(tracker) != reserved_bytes {
            return;
        }
        tracker.coverage.devices_were_read = true;
        let beyond = |bytes: Option<u64>, known_bytes| Some(bytes?.saturating_sub(known_bytes));
        let readings = [
            (Gauge::Unseen, beyond(own_bytes, reserved_bytes)),
            (Gauge::Neighbours, beyond(used_bytes, own_bytes.unwrap_or(reserved_bytes))),
        ];
        let readings: Vec<_> =
            readings.into_iter().filter_map(|(gauge, bytes)| Some((gauge, bytes?))).collect();
        // The program may be making no allocation call, which is what otherwise moves the axis on.
        if readings
            .first()
            .is_some_and(|&(gauge, bytes)| bytes != tracker.accounts.levels(space).get(gauge))
        {
            tracker.accounts.tick(tracker.now_ns());
        }
        tracker.accounts.read(space, &readings);
    })
}
