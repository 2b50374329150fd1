//! What gpumem asks of the driver. Each request may go unanswered, and none here waits for the device.

use std::ffi::{CStr, CString};

use cudarc::driver::sys::{
    CUgraphMem_attribute, CUmemPool_attribute, CUmemorytype, CUpointer_attribute,
    CUstreamCaptureMode,
};
use gpumem_ledger::{Context, DevicePtr, Pool};
use gpumem_record::Space;
pub use gpumem_sys::cuda::prepare;
use gpumem_sys::cuda::*;
use gpumem_sys::{kernel, memory};

/// Makes a call that stores one result.
pub(crate) fn ask<T: Default>(call: impl FnOnce(&mut T) -> Outcome) -> Result<T, Status> {
    let mut answer = T::default();
    call(&mut answer).map(|()| answer)
}

/// Reads from what an argument points to, which the driver may not have vouched for.
pub fn peek<const BYTES: usize>(address: u64, offset: usize) -> Option<[u8; BYTES]> {
    let errno = kernel::errno();
    let bytes = memory::try_read((address as usize).checked_add(offset)?);
    kernel::set_errno(errno);
    bytes
}

pub fn current_context() -> Option<Context> {
    ask(cuCtxGetCurrent).ok().filter(|&context| context != 0).map(Context)
}

pub fn current_device() -> u32 {
    ask(cuCtxGetDevice).or_else(|_| ask(cudaGetDevice)).unwrap_or_default()
}

pub fn device_of(address: DevicePtr) -> Option<u32> {
    pointer_attribute(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
}

pub fn is_on_host(address: DevicePtr) -> bool {
    pointer_attribute(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        == Some(CUmemorytype::CU_MEMORYTYPE_HOST as u32)
}

fn pointer_attribute(address: DevicePtr, attribute: CUpointer_attribute) -> Option<u32> {
    ask(|value| cuPointerGetAttribute(value, attribute, address.0))
        .ok()
        .map(|[value, _]| value as u32)
}

pub fn current_pool(device: u32) -> Option<Pool> {
    ask(|pool| cuDeviceGetMemPool(pool, device)).ok().map(Pool)
}

pub fn default_pool(device: u32) -> Option<Pool> {
    ask(|pool| cuDeviceGetDefaultMemPool(pool, device)).ok().map(Pool)
}

pub fn owner_of_default_pool(pool: Pool) -> Option<u32> {
    (0..device_count()?).find(|&device| default_pool(device) == Some(pool))
}

pub fn pool_reserved_bytes(pool: Pool) -> Option<u64> {
    pool_attribute(pool, CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
}

pub fn release_threshold(pool: Pool) -> Option<u64> {
    pool_attribute(pool, CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
}

fn pool_attribute(pool: Pool, attribute: CUmemPool_attribute) -> Option<u64> {
    let _relaxed = Relaxed::enter();
    ask(|value| cuMemPoolGetAttribute(pool.0, attribute, value)).ok()
}

pub fn trim_pool(pool: Pool) {
    let _relaxed = Relaxed::enter();
    let _ = cuMemPoolTrimTo(pool.0, 0);
}

pub fn graph_reserved_bytes(device: u32) -> Option<u64> {
    let attribute = CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
    let _relaxed = Relaxed::enter();
    ask(|bytes| cuDeviceGetGraphMemAttribute(device, attribute, bytes)).ok()
}

pub fn trim_graphs(device: u32) {
    let _relaxed = Relaxed::enter();
    let _ = cuDeviceGraphMemTrim(device);
}

/// What is free on a device, if this thread's context is on it.
pub fn free_bytes(space: Space) -> Option<u64> {
    (space == Space::Device(ask(cuCtxGetDevice).ok()?)).then_some(())?;
    let _relaxed = Relaxed::enter();
    ask(|bytes| cuMemGetInfo_v2(bytes, &mut 0)).ok()
}

pub fn total_bytes(device: u32) -> Option<u64> {
    ask(|bytes| cuDeviceTotalMem_v2(bytes, device)).ok()
}

/// The size of the current device, from a runtime that has no driver to be found.
pub fn runtime_total_bytes() -> Option<u64> {
    ask(|bytes| cudaMemGetInfo(&mut 0, bytes)).ok()
}

pub fn device_count() -> Option<u32> {
    ask(cuDeviceGetCount).ok()
}

pub fn bus_id(device: u32) -> Option<CString> {
    let text = ask(|text| gpumem_sys::cuda::bus_id(text, device)).ok()?;
    CStr::from_bytes_until_nul(&text).ok().map(CStr::to_owned)
}

/// As NVML spells it.
pub fn uuid(device: u32) -> Option<CString> {
    // Only the second form tells the instances of one card apart.
    let id =
        ask(|id| cuDeviceGetUuid_v2(id, device).or_else(|_| cuDeviceGetUuid(id, device))).ok()?;
    let prefix = if is_mig_instance(device) { "MIG" } else { "GPU" };
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&id[part]));
    CString::new(format!("{prefix}-{}", parts.join("-"))).ok()
}

/// An instance has its card's bus, and from the first form its card's UUID.
pub fn is_mig_instance(device: u32) -> bool {
    let ids = [cuDeviceGetUuid, cuDeviceGetUuid_v2].map(|form| ask(|id| form(id, device)));
    matches!(ids, [Ok(card), Ok(own)] if card != own)
}

pub fn device_of_context(context: Context) -> Option<u32> {
    let _current = InContext::enter(context)?;
    ask(cuCtxGetDevice).ok()
}

pub fn primary_context_is_gone(device: u32) -> bool {
    ask(|is_active| cuDevicePrimaryCtxGetState(device, &mut 0, is_active)) == Ok(0)
}

/// While any stream is captured in global mode, some calls would fail and spoil the capture, unless
/// the thread's own mode is relaxed for them. It is until this is dropped.
pub struct Relaxed(Option<u32>);

impl Relaxed {
    pub fn enter() -> Self {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        Self(cuThreadExchangeStreamCaptureMode(&mut mode).ok().map(|()| mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        self.0.as_mut().map(cuThreadExchangeStreamCaptureMode);
    }
}

/// Makes a context current until it is dropped. It holds the one to go back to.
pub struct InContext(Option<Handle>);

impl InContext {
    pub fn enter(context: Context) -> Option<Self> {
        match current_context().map_or(0, |current| current.0) {
            current if current == context.0 => Some(Self(None)),
            current => cuCtxSetCurrent(context.0).ok().map(|()| Self(Some(current))),
        }
    }
}

impl Drop for InContext {
    fn drop(&mut self) {
        self.0.map(cuCtxSetCurrent);
    }
}
