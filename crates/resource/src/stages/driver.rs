//! The last stage: it forwards the program's own call, and says what that did.

use std::cell::LazyCell;

use gpumem_cuda::{
    Call, CudaCalls, Layer, OUT_OF_MEMORY, Rearrangement, Release, Request, RequestKind, driver,
    known,
};
use gpumem_ledger::{
    BlockKey, Change, Context, DevicePtr, Lifetime, MemoryHandle, Placement, Pool,
};
use gpumem_record::Space;
use gpumem_sys::thread::ReentrancyGuard;

use super::{Allocation, Error, Resource, Served};
use crate::driver_pools;

/// Stands for the address that a refused call did not give.
pub const REFUSED: u64 = u64::MAX;

pub struct Driver<'a>(pub Call<'a>);

impl Driver<'_> {
    /// False for a runtime call that only passes on what the driver's hook has seen.
    fn is_first_sight_of(&self, result: u64) -> bool {
        let previous = CudaCalls::current().last_from_driver.replace(result);
        self.0.hook.layer == Layer::Driver || previous != result
    }
}

impl Resource for Driver<'_> {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        self.0.forward().map_err(|status| match status {
            OUT_OF_MEMORY if self.is_first_sight_of(REFUSED) => Error::DriverIsFull,
            status => Error::Other(status),
        })?;
        let result = request.result.get();
        let block = |space: fn(u32) -> Space, bytes| {
            in_context(BlockKey::Address(DevicePtr(result)), space, bytes)
        };
        Ok(Served::Memory(match request.kind {
            RequestKind::Registration { address, bytes } => {
                in_context(BlockKey::Registration(address), |_| Space::Pinned, bytes)
            }
            RequestKind::Array { bytes } => {
                in_context(BlockKey::Array(result), Space::Device, bytes.unwrap_or(0))
            }
            RequestKind::Physical { bytes, space } => Allocation {
                placement: Placement::Physical(MemoryHandle(result)),
                space: space.unwrap_or(Space::Pinned),
                bytes,
                pool_bytes: None,
            },
            _ if !self.is_first_sight_of(result) || result == 0 => return Ok(Served::NothingNew),
            RequestKind::Plain { bytes } => block(Space::Device, bytes),
            RequestKind::Managed { bytes } => block(Space::Managed, bytes),
            RequestKind::Pinned { bytes } => block(|_| Space::Pinned, bytes),
            RequestKind::Pitched { pitch, rows, .. } => {
                block(Space::Device, pitch.get().saturating_mul(rows))
            }
            RequestKind::Ordered { .. } if request.is_captured() => return Ok(Served::GraphNode),
            RequestKind::Ordered { bytes, pool, .. } => in_pool(DevicePtr(result), pool, bytes),
        }))
    }

    fn release(&self, _: Release) -> Result<(), Error> {
        self.0.forward().map_err(Error::Other)
    }

    fn rearrange(&self, rearrangement: Rearrangement) -> Result<Option<Change>, Error> {
        use Rearrangement::*;
        // Afterwards there is no current device to ask for.
        let reset_device = match rearrangement {
            ResetPrimaryContext { device } => Some(device.unwrap_or_else(driver::current_device)),
            _ => None,
        };
        self.0.forward().map_err(Error::Other)?;
        let primary_ended = |device| Change::ContextEnded {
            context: known::primary_context(device),
            device: Some(device),
        };
        Ok(match rearrangement {
            Map { start, bytes, handle } => Some(Change::Mapped { start, bytes, handle }),
            RetainHandle { result, address } => {
                Some(Change::Retained { handle: MemoryHandle(result.get()), address })
            }
            CreatePool { result, space } => space.map(|space| {
                known::add_pool(Pool(result.get()), space);
                Change::PoolCreated(Pool(result.get()), space)
            }),
            FindPool { result, space } => {
                space.inspect(|&space| known::add_pool(Pool(result.get()), space));
                None
            }
            TrimPool { pool, .. } => pool_bytes(pool).map(|bytes| Change::PoolRead(pool, bytes)),
            DestroyPool(pool) => {
                known::remove_pool(pool);
                Some(Change::PoolDestroyed(pool))
            }
            DestroyContext(context) => {
                Some(Change::ContextEnded { context: Some(context), device: None })
            }
            RetainPrimaryContext { result, device } => {
                let is_first = known::add_primary_context(device, Context(result.get()));
                Some(Change::PrimaryContextRetained { device, is_first })
            }
            ReleasePrimaryContext { device } => {
                driver::primary_context_is_gone(device).then(|| primary_ended(device))
            }
            ResetPrimaryContext { .. } => reset_device.map(primary_ended),
        })
    }

    fn trim(&self, space: Space) {
        driver_pools::trim(&ReentrancyGuard::again(), space);
    }

    fn take_back(&self, request: &Request, allocation: &Allocation) {
        if let RequestKind::Ordered { stream, .. } = request.kind {
            let _inside = ReentrancyGuard::again();
            let _ = stream.free(DevicePtr(allocation.name()));
        }
    }
}

fn in_context(key: BlockKey, space: fn(u32) -> Space, bytes: u64) -> Allocation {
    let (context, device) = (driver::current_context(), driver::current_device());
    let placement = Placement::Block(key, Lifetime::Context { context, device });
    Allocation { placement, space: space(device), bytes, pool_bytes: None }
}

fn in_pool(address: DevicePtr, named: Option<Pool>, bytes: u64) -> Allocation {
    let device =
        LazyCell::new(|| driver::device_of(address).unwrap_or_else(driver::current_device));
    let space = named.and_then(known::space_of).unwrap_or_else(|| {
        let is_on_host = named.is_some() && driver::is_on_host(address);
        if is_on_host { Space::Pinned } else { Space::Device(*device) }
    });
    let pool = named.or_else(|| driver::current_pool(*device));
    let lifetime = Lifetime::Pool(pool.unwrap_or_else(|| Pool((*device).into())));
    Allocation {
        pool_bytes: pool.and_then(pool_bytes),
        ..Allocation::at(address.0, lifetime, space, bytes)
    }
}

fn pool_bytes(pool: Pool) -> Option<u64> {
    let _inside = ReentrancyGuard::again();
    driver::pool_reserved_bytes(pool)
}
