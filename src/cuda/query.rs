//! Makes the answers about a device's memory describe the capped card.

use super::Operation::{AskFreeAndTotal, AskNvml, AskNvmlV2, AskProperties, AskTotal};
use super::call::Succeeded;
use super::{Call, Status};
use crate::driver;
use crate::limit::device;
use crate::pool::maintenance;
use crate::sys::thread::ReentrancyGuard;
use crate::watch::nvml::{Device, Nvml};

/// `cudaDeviceProp::totalGlobalMem`, from CUDA 10 on.
const TOTAL_IN_PROPERTIES: usize = 288;

/// An argument that is a pointer, and an offset from it.
type Place = (usize, usize);

impl Call {
    pub fn answer(&self) -> Status {
        if matches!(self.hook.operation, AskFreeAndTotal | AskNvml | AskNvmlV2) {
            ReentrancyGuard::enter().iter().for_each(maintenance::settle);
        }
        self.forward_then(|done| {
            if let Some(inside) = device::is_on().then(ReentrancyGuard::enter).flatten() {
                self.cap(&inside, done);
            }
        })
    }

    /// Capping an answer twice, in the driver and then in the runtime, changes nothing more.
    fn cap(&self, inside: &ReentrancyGuard, done: Succeeded) -> Option<()> {
        let query = self.hook.operation;
        let (total, free, used): (Place, Option<Place>, Option<Place>) = match query {
            AskFreeAndTotal => ((1, 0), Some((0, 0)), None),
            AskTotal => ((0, 0), None, None),
            AskProperties => ((0, TOTAL_IN_PROPERTIES), None, None),
            AskNvml => ((1, 0), Some((1, 8)), Some((1, 16))),
            AskNvmlV2 => ((1, 8), Some((1, 24)), Some((1, 32))),
            _ => return None,
        };
        let read = |(argument, offset): Place| done.read::<u64>(argument, offset);
        let write = |(argument, offset): Place, bytes| done.write(argument, offset, bytes);
        let card_bytes = Some(read(total)).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
        let limit = match query {
            AskFreeAndTotal => device::view(inside, driver::current_device(), card_bytes),
            AskTotal | AskProperties => device::view(inside, self.arguments[1] as u32, card_bytes),
            _ => {
                // SAFETY: NVML has just accepted this handle.
                let (nvml, handle) =
                    (Nvml::loaded(), unsafe { Device::new(self.arguments[0] as usize) });
                device::view_by_uuid(
                    inside,
                    nvml.uuid(handle).unwrap_or_default().as_bytes(),
                    nvml.index(handle),
                    card_bytes,
                )
            }
        };
        let limit = limit.filter(|limit| limit.bytes < card_bytes || free.is_some())?;
        let total_bytes = limit.bytes.min(card_bytes);
        write(total, total_bytes);
        let free_bytes = read(free?).min(limit.free_bytes());
        write(free?, free_bytes);
        write(used?, total_bytes.saturating_sub(free_bytes));
        if query == AskNvmlV2 {
            // What the driver reserves for itself lies outside the cap.
            write((1, 16), 0);
        }
        Some(())
    }
}
