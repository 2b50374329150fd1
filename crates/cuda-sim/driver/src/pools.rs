//! Stream-ordered pools, which keep freed memory until a synchronisation trims them to their
//! release threshold.

use crate::api::{Error, Out, Outcome, give};
use crate::pages::Pages;
use crate::state::{Block, Kind, Owner, State, state};
use crate::streams::per_thread;
use crate::vmm::{Access, Location, Properties};
use crate::work::Action;

pub const STEP_BYTES: u64 = 32 << 20;

pub struct Pool {
    kind: Kind,
    pub peers: Vec<usize>,
    release_threshold: u64,
    reserved_bytes: u64,
    peak_reserved_bytes: u64,
    used_bytes: u64,
    peak_used_bytes: u64,
    /// Freed, and not ready for reuse until the next synchronisation.
    late_bytes: u64,
}

impl Pool {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            peers: Vec::new(),
            release_threshold: 0,
            reserved_bytes: 0,
            peak_reserved_bytes: 0,
            used_bytes: 0,
            peak_used_bytes: 0,
            late_bytes: 0,
        }
    }
}

impl State {
    pub fn return_to_pool(&mut self, pool: u64, bytes: u64) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            pool.used_bytes -= bytes;
            pool.late_bytes += if self.frees_late { bytes } else { 0 };
        }
    }

    pub fn trim_pools_to_threshold(&mut self) {
        self.pools.values_mut().for_each(|pool| pool.late_bytes = 0);
        let thresholds: Vec<_> =
            self.pools.iter().map(|(&handle, pool)| (handle, pool.release_threshold)).collect();
        for (handle, threshold) in thresholds {
            let _ = self.trim(handle, threshold);
        }
    }

    fn pool(&mut self, handle: u64) -> Outcome<&mut Pool> {
        self.pools.get_mut(&handle).ok_or(Error::InvalidHandle)
    }

    fn trim(&mut self, handle: u64, kept_bytes: u64) -> Outcome {
        let pool = self.pool(handle)?;
        let wanted = (pool.used_bytes + pool.late_bytes)
            .max(kept_bytes)
            .min(pool.reserved_bytes)
            .next_multiple_of(STEP_BYTES);
        let (kind, released) =
            (pool.kind, std::mem::replace(&mut pool.reserved_bytes, wanted) - wanted);
        self.vacate(kind, released);
        Ok(())
    }

    fn take_from_pool(&mut self, handle: u64, bytes: u64) -> Outcome {
        let Pool { kind, used_bytes, reserved_bytes, late_bytes, .. } = *self.pool(handle)?;
        let wanted =
            (used_bytes + late_bytes + bytes).next_multiple_of(STEP_BYTES).max(reserved_bytes);
        self.occupy(kind, wanted - reserved_bytes)?;
        self.count_allocation(kind, bytes);
        let pool = self.pool(handle)?;
        (pool.used_bytes, pool.reserved_bytes) = (used_bytes + bytes, wanted);
        pool.peak_used_bytes = pool.peak_used_bytes.max(pool.used_bytes);
        pool.peak_reserved_bytes = pool.peak_reserved_bytes.max(wanted);
        Ok(())
    }
}

fn allocate(result: Out<u64>, bytes: u64, pool: Option<u64>, stream: u64) -> Outcome {
    if bytes == 0 {
        return give(result, 0);
    }
    let mut state = state();
    let stream = state.stream(stream)?;
    let context = state.streams.get(stream).context;
    let ordinal = *state.contexts.get(&context).ok_or(Error::InvalidContext)?;
    let pool = pool.unwrap_or(state.devices[ordinal].current_pool);
    let (kind, pages) = (state.pool(pool)?.kind, Pages::new(bytes)?);
    let owner = if state.is_capturing(stream) {
        state.graphs.captured_bytes += bytes;
        Owner::Graph
    } else {
        state.take_from_pool(pool, bytes).map(|()| Owner::Pool(pool))?
    };
    let address = pages.start;
    state.blocks.insert(address, Block { kind, bytes, owner, pages: Some(pages) });
    give(result, address)
}

fn free(address: u64, stream: u64) -> Outcome {
    if address == 0 {
        return Ok(());
    }
    let mut state = state();
    let stream = state.stream(stream)?;
    if state.is_capturing(stream)
        && state.blocks.get(&address).is_none_or(|block| block.owner != Owner::Graph)
    {
        return Err(Error::InvalidValue);
    }
    match state.blocks.get(&address).map(|block| (block.kind, block.owner)) {
        Some((Kind::Managed(_), Owner::Context(_))) => return Err(Error::NotSupported),
        Some((Kind::Pinned, Owner::Context(_))) => return Err(Error::InvalidValue),
        _ => {}
    }
    let pages = state.release(address)?;
    // SAFETY: the action has no address.
    unsafe { state.queue(stream, Vec::new(), Action::Discard(pages)) };
    Ok(())
}

api! {
    fn cuMemAllocAsync(result: Out<u64>, bytes: u64, stream: u64) { allocate(result, bytes, None, stream) }
    fn cuMemAllocAsync_ptsz(result: Out<u64>, bytes: u64, stream: u64) { allocate(result, bytes, None, per_thread(stream)) }
    fn cuMemAllocFromPoolAsync(result: Out<u64>, bytes: u64, pool: u64, stream: u64) { allocate(result, bytes, Some(pool), stream) }
    fn cuMemAllocFromPoolAsync_ptsz(result: Out<u64>, bytes: u64, pool: u64, stream: u64) {
        allocate(result, bytes, Some(pool), per_thread(stream))
    }
    fn cuMemFreeAsync(address: u64, stream: u64) { free(address, stream) }
    fn cuMemFreeAsync_ptsz(address: u64, stream: u64) { free(address, per_thread(stream)) }
    fn cuDeviceGetDefaultMemPool(result: Out<u64>, device: i32) {
        let state = state();
        give(result, state.devices[state.ordinal(device)?].default_pool)
    }
    fn cuDeviceGetMemPool(result: Out<u64>, device: i32) {
        let state = state();
        give(result, state.devices[state.ordinal(device)?].current_pool)
    }
    fn cuMemGetDefaultMemPool @ 13000 (result: Out<u64>, location: &Location, allocation_type: u32) {
        let mut state = state();
        let (kind, new) = (location.kind(allocation_type, &state)?, state.new_handle());
        let handle = match kind {
            Kind::Device(ordinal) => state.devices[ordinal].default_pool,
            _ => *state.default_pools.entry(kind).or_insert(new),
        };
        state.pools.entry(handle).or_insert(Pool::new(kind));
        give(result, handle)
    }
    fn cuDeviceSetMemPool(device: i32, pool: u64) {
        let mut state = state();
        state.ordinal(device).map(|ordinal| state.devices[ordinal].current_pool = pool)
    }
    fn cuMemPoolCreate(result: Out<u64>, properties: &Properties) {
        let mut state = state();
        let (handle, kind) = (state.new_handle(), properties.kind(&state)?);
        state.pools.insert(handle, Pool::new(kind));
        give(result, handle)
    }
    fn cuMemPoolDestroy(pool: u64) {
        let mut state = state();
        state.trim(pool, 0)?;
        state.pools.remove(&pool);
        state.devices.iter_mut().filter(|device| device.current_pool == pool).for_each(|device| device.current_pool = device.default_pool);
        Ok(())
    }
    fn cuMemPoolTrimTo(pool: u64, kept_bytes: u64) { state().trim(pool, kept_bytes) }
    fn cuMemPoolSetAccess(pool: u64, list: *const Access, count: usize) {
        // SAFETY: the caller gives that many entries.
        state().pool(pool)?.peers.extend(unsafe { Access::devices(list, count) });
        Ok(())
    }
    fn cuMemPoolSetAttribute(pool: u64, attribute: i32, value: *const u64) {
        let mut state = state();
        let pool = state.pool(pool)?;
        match attribute {
            // SAFETY: the release threshold is a 64-bit value.
            4 => pool.release_threshold = unsafe { value.read() },
            6 => pool.peak_reserved_bytes = pool.reserved_bytes,
            8 => pool.peak_used_bytes = pool.used_bytes,
            _ => {}
        }
        Ok(())
    }
    fn cuMemPoolGetAttribute(pool: u64, attribute: i32, result: Out<u64>) {
        let mut state = state();
        state.refuse_during_capture()?;
        let pool = state.pool(pool)?;
        let values = [pool.release_threshold, pool.reserved_bytes, pool.peak_reserved_bytes, pool.used_bytes, pool.peak_used_bytes];
        give(result, *values.get((attribute as usize).wrapping_sub(4)).ok_or(Error::NotSupported)?)
    }
}
