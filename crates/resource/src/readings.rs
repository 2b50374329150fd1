//! The driver's own figures for a device, set against the limit's and the ledger's.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use gpumem_cuda::driver;
use gpumem_record::{Bound, Capacity, Gauge, Space};
use gpumem_sys::nvml::{self, Nvml};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, Tracker, config, supervisor};

use crate::driver_pools;
use crate::limits::{Admissions, Counters, LIMITS, Policy};

/// A bit for each device that the program uses. Devices beyond these are not read.
static WATCHED: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

/// What NVML says of a device.
#[derive(Clone, Copy)]
struct Reading {
    own_bytes: Option<u64>,
    used_bytes: Option<u64>,
}

/// The limit's counters just before a reading.
#[derive(Clone, Copy)]
struct Counted {
    reserved_bytes: u64,
    calls_begun: u64,
    is_quiet: bool,
}

#[inline]
pub fn is_watched(device: u32) -> bool {
    WATCHED.get(device as usize / 64).is_none_or(|word| word.load(SeqCst) >> (device % 64) & 1 != 0)
}

pub fn watched() -> impl Iterator<Item = u32> {
    (0..64 * WATCHED.len() as u32).filter(|&device| is_watched(device))
}

pub(crate) fn start_in_child() {
    WATCHED.iter().for_each(|word| word.store(0, SeqCst));
}

/// Notes that the program uses a device, which the service thread then reads.
pub(crate) fn watch(inside: &ReentrancyGuard, device: u32) {
    let (word, bit) = (WATCHED.get(device as usize / 64), 1 << (device % 64));
    if is_watched(device) || word.is_none_or(|word| word.fetch_or(bit, SeqCst) & bit != 0) {
        return;
    }
    let capacity =
        driver::total_bytes(device).map(|bytes| Capacity { bytes, bound: Bound::Device });
    tracker::with(inside, |tracker| {
        tracker.serve_from_bytes = 0;
        if capacity.is_some() {
            tracker.accounts.usage(Space::Device(device)).capacity = capacity;
        }
    });
    // Under a limit this thread will need NVML, perhaps in a constructor, where it cannot wait for
    // another thread to load it.
    if config::get().is_some_and(|config| config.settings.device_limit.is_some()) {
        Nvml::started();
    }
    supervisor::start_service(inside);
}

/// A thread of the program calls this only under a limit, which must know a new context's cost.
pub fn read(inside: &ReentrancyGuard, device: u32) {
    let space = Space::Device(device);
    let is_limited = (LIMITS.policy)(space) != Policy::Unlimited;
    if is_limited {
        driver_pools::refresh(inside, space);
    }
    let source = Nvml::started().and_then(|nvml| Some((nvml, handle(nvml, device)?)));
    let counted =
        is_limited.then(|| LIMITS.with(|counters| Counted::of(counters, space))).flatten();
    let entered_bytes = tracker::with(inside, |tracker| tracker.accounts.levels(space).reserved());
    let reading = Reading {
        own_bytes: source.and_then(|(nvml, device)| nvml.own_bytes(device)),
        used_bytes: source.and_then(|(nvml, device)| nvml.used_bytes(device)),
    };
    if let Some(counted) = counted {
        LIMITS.with(|counters| reading.set_overhead(counters, space, counted));
    }
    if let Some(bytes) = entered_bytes.filter(|_| is_watched(device)) {
        tracker::with(inside, |tracker| reading.enter(tracker, space, bytes));
    }
}

/// A search by UUID may wake other cards, so the bus comes first, where it names this device alone.
fn handle(nvml: &Nvml, device: u32) -> Option<nvml::Device> {
    let bus = driver::bus_id(device).filter(|_| !driver::is_mig_instance(device));
    bus.and_then(|bus| nvml.on_bus(&bus)).or_else(|| nvml.with_uuid(&driver::uuid(device)?))
}

impl Counted {
    fn of(counters: &Counters, space: Space) -> Self {
        // A runtime call that this thread is in has allocated nothing yet.
        let is_quiet =
            counters.calls_begun == counters.calls_ended + Admissions::current().open_calls.get();
        Self {
            reserved_bytes: counters.held.reserved_bytes(space),
            calls_begun: counters.calls_begun,
            is_quiet,
        }
    }
}

impl Reading {
    fn set_overhead(self, counters: &mut Counters, space: Space, before: Counted) -> Option<()> {
        let is_quiet = before.is_quiet && counters.calls_begun == before.calls_begun;
        let (has_idle_pool, cap) = (counters.held.idle_bytes(space) > 0, counters.cap(space)?);
        cap.is_measured |= is_quiet || self.own_bytes.is_none();
        let bytes = self.own_bytes.filter(|_| is_quiet)?.saturating_sub(before.reserved_bytes);
        // A pool may have shrunk unseen, which would hide as much of the overhead.
        cap.overhead_bytes = if has_idle_pool { bytes.max(cap.overhead_bytes) } else { bytes };
        LIMITS.publish(counters);
        Some(())
    }

    fn enter(self, tracker: &mut Tracker, space: Space, reserved_bytes: u64) {
        // A reading taken while the reserve changed cannot be set against it.
        if tracker.accounts.levels(space).reserved() != reserved_bytes {
            return;
        }
        tracker.coverage.devices_were_read = true;
        let beyond = |gauge, bytes: Option<u64>, known_bytes| {
            Some((gauge, bytes?.saturating_sub(known_bytes)))
        };
        let unseen = beyond(Gauge::Unseen, self.own_bytes, reserved_bytes);
        let neighbours =
            beyond(Gauge::Neighbours, self.used_bytes, self.own_bytes.unwrap_or(reserved_bytes));
        let readings = Vec::from_iter(unseen.into_iter().chain(neighbours));
        // The program may be making no allocation call, which is what otherwise moves the axis on.
        if readings
            .first()
            .is_some_and(|&(gauge, bytes)| bytes != tracker.accounts.levels(space).get(gauge))
        {
            tracker.accounts.tick(tracker.now_ns());
        }
        tracker.accounts.read(space, &readings);
    }
}
