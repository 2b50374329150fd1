//! The driver's own figures for a device, set against the ledger's.

use gpumem_record::{Bound, Capacity, Gauge, Space};

use super::nvml::Nvml;
use super::{background, pools};
use crate::sys::thread::ReentrancyGuard;
use crate::tracker::{self, Tracker};
use crate::{config, driver};

/// Notes that the program uses a device, which gpumem's thread then reads.
pub fn watch(inside: &ReentrancyGuard, device: u32) {
    if tracker::with(inside, |tracker| tracker.watched_devices.insert(device)) != Some(true) {
        return;
    }
    if let Some(bytes) = driver::total_bytes(device) {
        let capacity = Some(Capacity { bytes, bound: Bound::Device });
        tracker::with(inside, |tracker| {
            tracker.accounts.usage(Space::Device(device)).capacity = capacity
        });
    }
    // Under a limit this thread will need NVML, perhaps in a constructor, where it cannot wait for
    // another thread to load it.
    if config::get().is_some_and(|config| config.settings.device_limit.is_some()) {
        Nvml::started();
    }
    background::start();
}

/// A thread of the program calls this only under a limit, which must know a new context's cost.
pub fn read(inside: &ReentrancyGuard, device: u32) {
    let space = Space::Device(device);
    if tracker::with(inside, |tracker| tracker.cap(space).is_some()) == Some(true) {
        pools::refresh_idle(inside, space);
    }
    let (bus, uuid) = (driver::bus_id(device), driver::uuid(device));
    let source = Nvml::started()
        .and_then(|nvml| Some((nvml, nvml.device(bus.as_deref(), uuid.as_deref())?)));
    let state =
        |tracker: &mut Tracker| (tracker.accounts.levels(space).reserved(), tracker.driver_calls);
    let Some((reserved_bytes, calls)) = tracker::with(inside, state) else { return };
    let own_bytes = source.and_then(|(nvml, device)| nvml.own_bytes(device));
    let used_bytes = source.and_then(|(nvml, device)| nvml.used_bytes(device));
    let beyond = |bytes: Option<u64>, known_bytes| Some(bytes?.saturating_sub(known_bytes));
    let unseen_bytes = beyond(own_bytes, reserved_bytes);
    tracker::with(inside, |tracker| {
        // A runtime call that this thread is in has allocated nothing yet.
        let own_calls = inside.thread.open_driver_calls.get();
        let is_quiet =
            calls.begun == calls.ended + own_calls && tracker.driver_calls.begun == calls.begun;
        let has_idle_pool = tracker.idle_pool_bytes(space) > 0;
        if let Some(cap) = tracker.cap(space) {
            cap.is_measured |= is_quiet || unseen_bytes.is_none();
            // A pool may have shrunk unseen, which would hide as much of the overhead.
            let floor_bytes = if has_idle_pool { cap.overhead_bytes } else { 0 };
            cap.overhead_bytes = unseen_bytes
                .filter(|_| is_quiet)
                .map_or(cap.overhead_bytes, |bytes| bytes.max(floor_bytes));
            tracker.publish_claims();
        }
        // A reading taken while the reserve changed cannot be set against it.
        if state(tracker).0 != reserved_bytes || !tracker.watched_devices.contains(&device) {
            return;
        }
        tracker.coverage.devices_were_read = true;
        let readings = [
            (Gauge::Unseen, unseen_bytes),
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
    });
}
