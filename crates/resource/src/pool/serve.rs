//! Allocating and freeing.

use std::sync::atomic::Ordering::SeqCst;

use gpumem_cuda::driver::{self, Relaxed};
use gpumem_cuda::streams::{self, Stream};
use gpumem_cuda::{INVALID_VALUE, known};
use gpumem_ledger::{Context, Lifetime, Pool};
use gpumem_pool::{ALIGNMENT_BYTES, Error};
use gpumem_record::Space;
use gpumem_sys::thread::ReentrancyGuard;

use super::blocks::{self, Owner, PoolBlock};
use super::devices::{self, DevicePool, IfBusy};
use super::gates::CAPTURES;
use super::gpu::PEERS;
use super::lanes::Key;
use super::maintenance;
use super::stream_cache::KnownStream;
use crate::driver_pools;
use crate::stages::{self, Allocation};

#[derive(Clone, Copy)]
pub struct PoolRequest {
    pub device: u32,
    pub context: Context,
    pub owner: Owner,
    /// Set for [`Owner::Ordered`].
    pub stream: Option<KnownStream>,
    pub bytes: u64,
    pub alignment: u64,
    /// The most that its owner may have live.
    pub limit_bytes: u64,
}

impl PoolRequest {
    pub fn new(device: u32, context: Context, owner: Owner, bytes: u64) -> Self {
        Self { device, context, owner, stream: None, bytes, alignment: 1, limit_bytes: u64::MAX }
    }
}

/// Notes that an allocator of a framework's will take up to `limit_bytes` from a device's pool.
pub fn add_allocator(inside: &ReentrancyGuard, device: u32, limit_bytes: u64) -> Option<()> {
    devices::open(inside, device)?;
    devices::with(inside, device, IfBusy::Wait, |own| {
        own.pool.ceiling_bytes = own.tensor_limit_bytes.unwrap_or(0).saturating_add(limit_bytes);
        own.tensor_limit_bytes = Some(own.pool.ceiling_bytes);
    })
}

pub fn allocate(inside: &ReentrancyGuard, request: PoolRequest) -> Result<Allocation, Error> {
    let (device, space) = (request.device, Space::Device(request.device));
    devices::open(inside, device).ok_or(Error::Fault)?;
    let key = match (request.owner, request.stream) {
        (Owner::Tensors(allocator), _) => Key::Tensors(allocator),
        (_, Some(stream)) => Key::of(stream),
        (_, None) => Key::Idle,
    };
    let attempt = || {
        let place = |own: &mut DevicePool| place(inside, own, request, key);
        devices::with(inside, device, IfBusy::Wait, place).unwrap_or(Err(Error::Fault))
    };
    let address = attempt().or_else(|error| {
        match error == Error::OutOfMemory && driver_pools::trim(inside, space) {
            true => attempt(),
            false => Err(error),
        }
    })?;

    let bytes = request.owner.counted_bytes(request.bytes);
    Ok(Allocation::at(address, Lifetime::Pool(Pool::own(device)), space, bytes))
}

fn place(
    inside: &ReentrancyGuard,
    own: &mut DevicePool,
    request: PoolRequest,
    key: Key,
) -> Result<u64, Error> {
    let PoolRequest { device, context, owner, bytes, alignment, limit_bytes, .. } = request;
    // Slabs all end with one context.
    if own.gpu.pages.is_none() && own.gpu.context.is_some_and(|home| home != context) {
        return Err(Error::Fault);
    }
    let live_bytes = || blocks::with(|blocks| blocks.tally(device, owner).live_bytes);
    if limit_bytes != u64::MAX
        && owner.counted_bytes(bytes) > limit_bytes.saturating_sub(live_bytes())
    {
        return Err(Error::OutOfMemory);
    }
    own.uses += 1;
    let lane = own.lane(key, Some(context)).ok_or(Error::Fault)?;
    let padded_bytes = bytes.saturating_add(alignment.saturating_sub(ALIGNMENT_BYTES));
    let start = own.pool.allocate(&mut own.gpu.visit_for(inside, context), padded_bytes, lane)?;
    let address = start.next_multiple_of(alignment.max(1));
    let block = PoolBlock {
        start,
        address,
        requested_bytes: bytes,
        id: 0,
        device,
        context: Some(context),
        owner,
    };
    blocks::with(|blocks| {
        blocks.add(block);
        if owner == Owner::Ordered {
            let bytes = own.pool.reserved_bytes().saturating_sub(blocks.unordered_bytes(device));
            own.peak_ordered_bytes = own.peak_ordered_bytes.max(bytes);
        }
    });
    Ok(address)
}

/// Returns whether the pool had a block at this address.
pub fn free_tensor(inside: &ReentrancyGuard, address: u64) -> bool {
    blocks::remove_and_refund(inside, address)
        .map(|block| devices::free_tensor(inside, block))
        .is_some()
}

/// Frees a block after the work that is on a stream now. It stays live if that cannot be arranged.
pub fn free_ordered(
    inside: &ReentrancyGuard,
    block: PoolBlock,
    stream: Stream,
) -> Result<(), stages::Error> {
    let known = KnownStream::of(stream);
    let is_freed = devices::with(inside, block.device, IfBusy::Wait, |own| {
        let lane = own.lane(Key::of(known?), Some(known?.context))?;
        own.gpu.calls.events += 1;
        own.gpu.lanes.record(lane).then_some(())?;
        own.uses += 1;
        Some(own.pool.free(blocks::remove(block.address)?.start, lane))
    });
    if is_freed.flatten().is_some() {
        return Ok(());
    }
    let _relaxed = Relaxed::enter();
    stream.synchronize().map_err(stages::Error::Other)?;
    free_waited(inside, block, Key::Idle, 1)
}

/// Frees a block as `cuMemFree` does: all earlier work is done when it returns. A capture forbids
/// that wait, so then it is left to whoever needs the memory.
pub fn free_now(inside: &ReentrancyGuard, block: PoolBlock) -> Result<(), stages::Error> {
    let mut contexts = Vec::from_iter(block.context);
    let peers = PEERS[block.device as usize].load(SeqCst);
    let peers = (0..u64::BITS).filter(|&device| peers >> device & 1 != 0 && device != block.device);
    contexts.extend(peers.filter_map(known::primary_context));
    contexts.extend(
        driver::current_context().filter(|current| {
            !contexts.contains(current) && driver::current_device() == block.device
        }),
    );
    let waited = CAPTURES.pass(|| {
        contexts.iter().map(|&context| streams::synchronize(context)).fold(Ok(()), Result::and)
    });
    maintenance::note_synchronised();
    let key = if waited == Some(Ok(())) { Key::Idle } else { Key::Context };
    free_waited(inside, block, key, waited.map_or(0, |_| contexts.len() as u64))
        .and(waited.unwrap_or(Ok(())).map_err(stages::Error::Earlier))
}

fn free_waited(
    inside: &ReentrancyGuard,
    block: PoolBlock,
    key: Key,
    waits: u64,
) -> Result<(), stages::Error> {
    let block = blocks::remove(block.address).ok_or(stages::Error::Other(INVALID_VALUE))?;
    devices::with(inside, block.device, IfBusy::Wait, |own| {
        own.gpu.calls.waits += waits;
        own.free(block, key);
    });
    Ok(())
}
