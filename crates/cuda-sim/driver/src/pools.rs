//! Stream-ordered pools, which keep freed memory until a synchronisation trims them to their
//! release threshold.

use crate::api::{Error, Out, Outcome, give};
use crate::pages::Pages;
use crate::state::{Block, Kind, Owner, State, state};
use crate::streams::{LEGACY_STREAM, PER_THREAD_STREAM};
use crate::vmm::{GRANULARITY, Properties};

pub struct Pool {
    kind: Kind,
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
            .next_multiple_of(GRANULARITY);
        let (kind, released) =
            (pool.kind, std::mem::replace(&mut pool.reserved_bytes, wanted) - wanted);
        self.vacate(kind, released);
        Ok(())
    }

    fn take_from_pool(&mut self, handle: u64, bytes: u64) -> Outcome {
        let Pool { kind, used_bytes, reserved_bytes, late_bytes, .. } = *self.pool(handle)?;
        let wanted =
            (used_bytes + late_bytes + bytes).next_multiple_of(GRANULARITY).max(reserved_bytes);
        self.occupy(kind, wanted - reserved_bytes)?;
        self.count_allocation(kind, bytes);
        let pool = self.pool(handle)?;
        (pool.used_bytes, pool.reserved_bytes) = (used_bytes + bytes, wanted);
        pool.peak_used_bytes = pool.peak_used_bytes.max(pool.used_bytes);
        pool.peak_reserved_bytes = pool.peak_reserved_bytes.max(wanted);
        Ok(())
    }
}

/// `default_stream` is what stream 0 stands for.
fn allocate(
    result: Out<u64>,
    bytes: u64,
    pool: Option<u64>,
    stream: u64,
    default_stream: u64,
) -> Outcome {
    if bytes == 0 {
        return give(result, 0);
    }
    let mut state = state();
    let pool = pool.map_or_else(
        || state.current().map(|(_, ordinal)| state.devices[ordinal].default_pool),
        Ok,
    )?;
    let (kind, pages) = (state.pool(pool)?.kind, Pages::new(bytes)?);
    let owner = if state.is_capturing(if stream == 0 { default_stream } else { stream }) {
        Owner::Graph
    } else {
        state.take_from_pool(pool, bytes).map(|()| Owner::Pool(pool))?
    };
    let address = pages.start;
    state.blocks.insert(address, Block { kind, bytes, owner, pages: Some(pages) });
    give(result, address)
}

api! {
    fn cuMemAllocAsync(result: Out<u64>, bytes: u64, stream: u64) { allocate(result, bytes, None, stream, LEGACY_STREAM) }
    fn cuMemAllocAsync_ptsz(result: Out<u64>, bytes: u64, stream: u64) {
        allocate(result, bytes, None, stream, PER_THREAD_STREAM)
    }
    fn cuMemAllocFromPoolAsync(result: Out<u64>, bytes: u64, pool: u64, stream: u64) {
        allocate(result, bytes, Some(pool), stream, LEGACY_STREAM)
    }
    fn cuMemAllocFromPoolAsync_ptsz(result: Out<u64>, bytes: u64, pool: u64, stream: u64) {
        allocate(result, bytes, Some(pool), stream, PER_THREAD_STREAM)
    }
    fn cuDeviceGetDefaultMemPool | cuDeviceGetMemPool(result: Out<u64>, device: i32) {
        let state = state();
        give(result, state.devices[state.ordinal(device)?].default_pool)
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
        Ok(())
    }
    fn cuMemPoolTrimTo(pool: u64, kept_bytes: u64) { state().trim(pool, kept_bytes) }
    fn cuMemPoolSetAccess() { Ok(()) }
    fn cuMemPoolSetAttribute(pool: u64, attribute: i32, value: *const u64) {
        if attribute == 4 {
            // SAFETY: the release threshold is a 64-bit value.
            state().pool(pool)?.release_threshold = unsafe { value.read() };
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
