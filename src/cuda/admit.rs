//! Works out what a call would take from the driver, and puts it to the limits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::{BlockKey, DevicePtr, Pool};
use gpumem_record::Space;

use super::{Call, Layer, Operation, SUCCESS, Status};
use crate::driver;
use crate::limit::device::{self, Want};
use crate::sys::thread::{self, ReentrancyGuard};
use crate::watch::pools::{self, Turn};
use crate::{pool, tracker};

/// The driver pads each row to at most this.
const PITCH_BYTES: u64 = 512;

/// A bit for each operation whose runtime form has been seen to call a hooked driver function.
/// Those are left to the driver's hook, so that the runtime sees the refusal and keeps its own last
/// error.
static REACHES_DRIVER: AtomicU64 = AtomicU64::new(0);

impl Call {
    /// ReentrancyGuard a runtime call, the driver call answers for the request from here on.
    pub(super) fn hand_over_admission(&self) {
        let thread = thread::current();
        if self.hook.layer == Layer::Driver && thread.in_runtime_call.get() && device::is_on() {
            REACHES_DRIVER.fetch_or(1 << self.hook.operation as u32, Relaxed);
            if thread.admitted.get().is_some() && self.wants().is_some() {
                tracker::enter(|tracker| tracker.redeem());
            }
        }
    }

    /// Runs `serve` if the limits allow it.
    pub(super) fn within_limits(&self, serve: impl FnOnce() -> Status) -> Status {
        let (thread, bit) = (thread::current(), 1 << self.hook.operation as u32);
        // Only the driver's hook knows what gpumem's pool can do for a request.
        let is_drivers =
            || REACHES_DRIVER.load(Relaxed) & bit != 0 || pool::is_on() && driver::prepare();
        if self.hook.layer == Layer::Runtime && is_drivers() {
            return serve();
        }
        let want = self.wants().filter(|want| want.bytes > 0 && !self.is_captured());
        let changes_pool =
            matches!(self.hook.operation, Operation::TrimPool | Operation::DestroyPool)
                || want.is_some_and(|want| want.pool.is_some());
        let _turn = changes_pool.then(Turn::take);
        if want
            .zip(ReentrancyGuard::enter())
            .is_some_and(|(want, inside)| !device::admit(&inside, want))
        {
            return self.refuse();
        }
        let allowed_bytes = tracker::enter(|tracker| {
            tracker.driver_calls.begun += 1;
            thread.open_driver_calls.update(|count| count + 1);
            let admitted_bytes = thread.admitted.get().map_or(0, |(_, bytes)| bytes);
            Some(tracker.accounts.levels(want?.space).reserved() + admitted_bytes)
        });
        let mut status = serve();
        if let (SUCCESS, Some(Want { space, pool: Some(_), .. }), Some(Some(bytes))) =
            (status, want, allowed_bytes)
            && let Some(inside) = ReentrancyGuard::enter()
            && device::is_overdrawn(&inside, space, bytes)
        {
            self.take_back(&inside);
            pools::trim(&inside, space);
            status = self.refuse();
        }
        tracker::enter(|tracker| {
            tracker.driver_calls.ended += 1;
            thread.open_driver_calls.update(|count| count.saturating_sub(1));
            // The runtime may make other calls before the one that its request was admitted for.
            if want.is_some() {
                tracker.redeem();
            }
            tracker.publish_claims();
        });
        status
    }

    fn refuse(&self) -> Status {
        self.clear_result();
        driver::OUT_OF_MEMORY
    }

    /// Frees the block that this stream-ordered call has just been given.
    fn take_back(&self, inside: &ReentrancyGuard) -> Option<()> {
        let address = DevicePtr(self.peek(0, 0).map(u64::from_le_bytes)?);
        tracker::with(inside, |tracker| {
            let block = tracker.cuda.take(BlockKey::Address(address));
            block.into_iter().for_each(|block| tracker.cuda.settle(&mut tracker.accounts, block));
        });
        driver::free_async(address, self.stream()?, self.hook.is_per_thread())
    }

    /// `None` for a call that allocates nothing, or whose arguments cannot be read.
    pub(super) fn wants(&self) -> Option<Want> {
        use Operation::*;
        let [_, second, third, fourth, ..] = self.arguments;
        let device = || Space::Device(driver::current_device());
        let (space, bytes) = match self.hook.operation {
            Allocate => (device(), second),
            AllocateManaged => (Space::Managed(driver::current_device()), second),
            AllocatePinned | Register => (Space::Pinned, second),
            AllocatePitched => {
                (device(), third.checked_next_multiple_of(PITCH_BYTES)?.checked_mul(fourth)?)
            }
            CreateArray | CreateArray3d | CreateMipmappedArray => {
                (device(), self.array_shape()?.bytes())
            }
            CreatePhysical => (self.location(2)?, second),
            AllocateAsync => {
                let device = driver::stream_device(third).unwrap_or_else(driver::current_device);
                let pool = driver::current_pool(device).unwrap_or(Pool(device.into()));
                return Some(Want {
                    space: Space::Device(device),
                    bytes: second,
                    pool: Some(pool),
                });
            }
            AllocateFromPool => {
                return Some(Want {
                    space: space_of(Pool(third)),
                    bytes: second,
                    pool: Some(Pool(third)),
                });
            }
            _ => return None,
        };
        Some(Want { space, bytes, pool: None })
    }

    fn stream(&self) -> Option<u64> {
        match self.hook.operation {
            Operation::AllocateAsync => Some(self.arguments[2]),
            Operation::AllocateFromPool => Some(self.arguments[3]),
            _ => None,
        }
    }

    fn is_captured(&self) -> bool {
        self.stream().is_some_and(|stream| driver::is_capturing(stream, self.hook.is_per_thread()))
    }
}

fn space_of(pool: Pool) -> Space {
    let known = tracker::enter(|tracker| tracker.cuda.space_of_pool(pool)).flatten();
    let owner = || driver::owner_of_default_pool(pool).unwrap_or_else(driver::current_device);
    known.unwrap_or_else(|| Space::Device(owner()))
}
