//! The driver calls that gpumem's pools serve in the driver's place.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_cuda::streams::Stream;
use gpumem_cuda::{
    INVALID_VALUE, NOT_SUPPORTED, Rearrangement, Release, Request, RequestKind, driver, pages,
};
use gpumem_ledger::{Change, MemoryHandle, Pool, Released};
use gpumem_settings::PoolMode;
use gpumem_sys::thread::ReentrancyGuard;

use super::MAX_DEVICES;
use super::blocks::{self, Owner, PoolBlock};
use super::gates::{CAPTURES, ENDINGS};
use super::maintenance;
use super::serve::{self, PoolRequest};
use super::stream_cache::KnownStream;
use crate::stages::{Allocation, Error, Pools};

/// A bit for each device whose default pool has rules that gpumem's cannot keep.
static LEFT_TO_DRIVER: AtomicU64 = AtomicU64::new(0);
/// The handle of each device's default pool, once it has been asked for.
static DEFAULT_POOLS: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];

pub(super) fn leave_to_driver(device: u32) {
    LEFT_TO_DRIVER.fetch_or(1u64.checked_shl(device).unwrap_or(0), Relaxed);
}

pub struct DevicePools;

impl Pools for DevicePools {
    fn allocate(&self, request: &Request) -> Option<Result<Allocation, Error>> {
        let inside = ReentrancyGuard::again();
        let request = match request.kind {
            // The driver knows whose capture forbids the call.
            RequestKind::Plain { bytes }
                if super::mode() == PoolMode::All && !CAPTURES.is_closed() =>
            {
                PoolRequest::new(
                    driver::current_device(),
                    driver::current_context()?,
                    Owner::Plain,
                    bytes,
                )
            }
            RequestKind::Ordered { bytes, pool, stream } => ordered(stream, pool, bytes)?,
            _ => return None,
        };
        match (request.bytes > 0).then(|| serve::allocate(&inside, request))? {
            Ok(allocation) => Some(Ok(allocation)),
            Err(gpumem_pool::Error::OutOfMemory) => Some(Err(Error::PoolIsFull)),
            Err(gpumem_pool::Error::Busy | gpumem_pool::Error::Fault) => None,
        }
    }

    fn release(&self, release: Release) -> Option<Result<(), Error>> {
        let inside = ReentrancyGuard::again();
        match release {
            Release::Plain(address) => {
                Some(freeable(address.0)?.and_then(|block| serve::free_now(&inside, block)))
            }
            Release::Ordered(address, stream) => match freeable(address.0)? {
                // Only a graph's own allocation can be freed in it, and the driver says so.
                Ok(_) if stream.is_capturing() == Some(true) => None,
                block => Some(block.and_then(|block| serve::free_ordered(&inside, block, stream))),
            },
            Release::Other(Released::Handle(page)) => {
                blocks::with(|blocks| blocks.shown_pages.release(page.0)).then_some(Ok(()))
            }
            Release::Other(_) => None,
        }
    }

    fn rearrange(
        &self,
        rearrangement: Rearrangement,
        upstream: impl FnOnce() -> Result<Option<Change>, Error>,
    ) -> Result<Option<Change>, Error> {
        if rearrangement.may_end_context() {
            ENDINGS.close();
            let outcome = upstream();
            if let Ok(Some(Change::ContextEnded { context: Some(context), .. })) = outcome {
                maintenance::end_context(&ReentrancyGuard::again(), context);
            }
            ENDINGS.open();
            return outcome;
        }
        let inside = ReentrancyGuard::again();
        match rearrangement {
            Rearrangement::TrimPool { pool, kept_bytes } => {
                driver::owner_of_default_pool(pool)
                    .inspect(|&device| maintenance::trim(&inside, device, kept_bytes));
            }
            // NCCL asks for a buffer's handle to learn where it is, and fails if there is none.
            Rearrangement::RetainHandle { address, result }
                if blocks::around(address.0).is_some() =>
            {
                let page = pages::page_at(address.0).map_err(Error::Other)?;
                blocks::with(|blocks| blocks.shown_pages.retain(page));
                result.set(page);
                return Ok(None);
            }
            // A page is not the block, and may move. When this fails, NCCL copies instead.
            Rearrangement::Map { handle, .. } if is_shown(handle) => {
                return Err(Error::Other(NOT_SUPPORTED));
            }
            _ => {}
        }
        drop(inside);
        upstream()
    }

    fn give_back(&self, device: u32, bytes: u64) -> bool {
        maintenance::give_back(&ReentrancyGuard::again(), device, bytes)
    }

    fn restore_headroom(&self, device: u32) {
        maintenance::restore_headroom(&ReentrancyGuard::again(), device);
    }
}

fn is_shown(page: MemoryHandle) -> bool {
    blocks::with(|blocks| blocks.shown_pages.contains(page.0))
}

/// `None` if the address is the driver's. A free may not name one of a framework's tensors, or a slab
/// whose first block is free already.
fn freeable(address: u64) -> Option<Result<PoolBlock, Error>> {
    let forbidden = Err(Error::Other(INVALID_VALUE));
    match blocks::at(address) {
        Some(PoolBlock { owner: Owner::Tensors(_), .. }) => Some(forbidden),
        Some(block) => Some(Ok(block)),
        None => blocks::with(|blocks| blocks.slabs.contains_key(&address)).then_some(forbidden),
    }
}

/// The pool stands in for the default pool of the stream's own device, outside any capture.
fn ordered(stream: Stream, named: Option<Pool>, bytes: u64) -> Option<PoolRequest> {
    (!stream.is_capturing()?).then_some(())?;
    let stream @ KnownStream { context, device, .. } = KnownStream::of(stream)?;
    let known = DEFAULT_POOLS.get(device as usize)?;
    let is_default = |pool: Pool| {
        if known.load(Relaxed) != pool.0 {
            known.store(driver::default_pool(device).map_or(0, |own| own.0), Relaxed);
        }
        known.load(Relaxed) == pool.0
    };
    let is_served = named.or_else(|| driver::current_pool(device)).is_none_or(is_default)
        && LEFT_TO_DRIVER.load(Relaxed) >> device & 1 == 0;
    is_served.then(|| PoolRequest {
        stream: Some(stream),
        ..PoolRequest::new(device, context, Owner::Ordered, bytes)
    })
}
