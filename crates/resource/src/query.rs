//! Makes the answers about a device's memory describe the capped card.

use gpumem_cuda::{Call, Figure, Query, SUCCESS, Status, driver};
use gpumem_sys::nvml::Nvml;
use gpumem_sys::thread::ReentrancyGuard;

use crate::pool::maintenance;
use crate::{device_limit, limits};

pub fn answer(call: Call, query: Query) -> Status {
    if !matches!(query.about, Figure::TotalOf { .. }) {
        ReentrancyGuard::enter().iter().for_each(maintenance::settle);
    }
    let status = (call.original)();
    if let Some(inside) =
        (status == SUCCESS && limits::are_on()).then(ReentrancyGuard::enter).flatten()
    {
        cap(&inside, query);
    }
    status
}

/// Capping an answer twice, in the driver and then in the runtime, changes nothing more.
fn cap(inside: &ReentrancyGuard, query: Query) -> Option<()> {
    let card_bytes = Some(query.total.get()).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
    let limit = match query.about {
        Figure::FreeOnCurrentDevice => {
            device_limit::view(inside, driver::current_device(), card_bytes)
        }
        Figure::TotalOf { device } => device_limit::view(inside, device, card_bytes),
        Figure::Nvml(device) => {
            let nvml = Nvml::loaded();
            let uuid = nvml.uuid(device).unwrap_or_default();
            device_limit::view_by_uuid(inside, uuid.as_bytes(), nvml.index(device), card_bytes)
        }
    }?;
    let (total_bytes, free_bytes) =
        (limit.bytes.min(card_bytes), query.free.get().min(limit.free_bytes()));
    query.total.set(total_bytes);
    query.free.set(free_bytes);
    query.used.set(total_bytes.saturating_sub(free_bytes));
    // What the driver reserves for itself lies outside the cap.
    query.reserved.set(0);
    Some(())
}
