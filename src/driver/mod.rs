//! What gpumem asks of the driver. Each request may go unanswered. Only the pool's, in [`memory`]
//! and [`streams`], ever wait for the device.

mod functions;
pub mod memory;
pub mod streams;

use std::ffi::{CStr, CString};

use gpumem_ledger::{Context, DevicePtr, Pool};
use gpumem_record::Space;

use functions::Argument::{Answer, Ignored, Is};
use functions::ask;
pub use functions::prepare;
use streams::Stream;

/// A `CUresult` or a `cudaError_t`.
pub type Status = i32;

pub const SUCCESS: Status = 0;
/// The same number in both layers.
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_VALUE: Status = 1;
pub const NOT_SUPPORTED: Status = 801;
pub const DRIVER: &CStr = c"libcuda.so.1";
pub const RUNTIMES: &[&CStr] = &[c"libcudart.so.13", c"libcudart.so.12", c"libcudart.so.11.0"];

const POINTER_MEMORY_TYPE: u64 = 2;
const POINTER_DEVICE_ORDINAL: u64 = 9;
const MEMORY_TYPE_HOST: u64 = 1;
const POOL_RELEASE_THRESHOLD: u64 = 4;
const POOL_RESERVED_BYTES: u64 = 5;
const CAPTURE_MODE_RELAXED: u64 = 2;
const STREAM_PER_THREAD: u64 = 2;

pub fn current_context() -> Option<Context> {
    ask!(cuCtxGetCurrent, 0, Answer).filter(|&context| context != 0).map(Context)
}

pub fn current_device() -> u32 {
    let device = ask!(cuCtxGetDevice, 0, Answer).or_else(|| ask!(cudaGetDevice, 0, Answer));
    device.unwrap_or_default() as u32
}

pub fn device_of(address: DevicePtr) -> Option<u32> {
    ask!(cuPointerGetAttribute, 0, Answer, Is(POINTER_DEVICE_ORDINAL), Is(address.0))
        .map(|device| device as u32)
}

pub fn is_on_host(address: DevicePtr) -> bool {
    ask!(cuPointerGetAttribute, 0, Answer, Is(POINTER_MEMORY_TYPE), Is(address.0))
        == Some(MEMORY_TYPE_HOST)
}

pub fn is_capturing(stream: u64, per_thread: bool) -> bool {
    Stream::new(stream, per_thread).is_capturing() == Some(true)
}

pub fn free_async(address: DevicePtr, stream: u64, per_thread: bool) -> Option<()> {
    ask!(cuMemFreeAsync, 0, Is(address.0), Is(Stream::new(stream, per_thread).0)).map(drop)
}

pub fn current_pool(device: u32) -> Option<Pool> {
    ask!(cuDeviceGetMemPool, 0, Answer, Is(device.into())).map(Pool)
}

pub fn pool_reserved_bytes(pool: Pool) -> Option<u64> {
    despite_capture(|| ask!(cuMemPoolGetAttribute, 0, Is(pool.0), Is(POOL_RESERVED_BYTES), Answer))
}

pub fn release_threshold(pool: Pool) -> Option<u64> {
    despite_capture(|| {
        ask!(cuMemPoolGetAttribute, 0, Is(pool.0), Is(POOL_RELEASE_THRESHOLD), Answer)
    })
}

/// What is free on a device, if this thread's context is on it.
pub fn free_bytes(space: Space) -> Option<u64> {
    (space == Space::Device(ask!(cuCtxGetDevice, 0, Answer)? as u32)).then_some(())?;
    despite_capture(|| ask!(cuMemGetInfo_v2, 0, Answer, Ignored))
}

pub fn total_bytes(device: u32) -> Option<u64> {
    ask!(cuDeviceTotalMem_v2, 0, Answer, Is(device.into()))
}

/// The size of the current device, from a runtime that has no driver to be found.
pub fn runtime_total_bytes() -> Option<u64> {
    ask!(cudaMemGetInfo, 0, Ignored, Answer)
}

pub fn device_count() -> Option<u32> {
    ask!(cuDeviceGetCount, 0, Answer).map(|count| count as u32)
}

/// `cuStreamGetDevice` would spoil a capture.
pub fn stream_device(stream: u64) -> Option<u32> {
    device_of_context(Stream::new(stream, false).context()?)
}

pub fn default_pool(device: u32) -> Option<Pool> {
    ask!(cuDeviceGetDefaultMemPool, 0, Answer, Is(device.into())).map(Pool)
}

pub fn owner_of_default_pool(pool: Pool) -> Option<u32> {
    (0..device_count()?).find(|&device| default_pool(device) == Some(pool))
}

pub fn trim_pool(pool: Pool) {
    despite_capture(|| ask!(cuMemPoolTrimTo, 0, Is(pool.0), Is(0)));
}

pub fn bus_id(device: u32) -> Option<CString> {
    let mut text = [0u8; 32];
    let (start, room) = (text.as_mut_ptr() as u64, text.len() as u64);
    ask!(cuDeviceGetPCIBusId, 0, Is(start), Is(room), Is(device.into()))?;
    CStr::from_bytes_until_nul(&text).ok().map(CStr::to_owned)
}

/// As NVML spells it.
pub fn uuid(device: u32) -> Option<CString> {
    let mut id = [0u8; 16];
    let (place, device) = (Is(id.as_mut_ptr() as u64), Is(device.into()));
    // Only the second form tells the instances of one card apart.
    ask!(cuDeviceGetUuid_v2, 0, place, device)
        .or_else(|| ask!(cuDeviceGetUuid, 0, place, device))?;
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&id[part]));
    CString::new(format!("GPU-{}", parts.join("-"))).ok()
}

/// While any stream is captured in global mode, some calls would fail and spoil the capture, unless
/// the thread's own mode is relaxed for them. It is until this is dropped.
pub struct Relaxed(Option<u64>);

impl Relaxed {
    pub fn new() -> Self {
        Self(ask!(cuThreadExchangeStreamCaptureMode, CAPTURE_MODE_RELAXED, Answer))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        self.0.and_then(|mode| ask!(cuThreadExchangeStreamCaptureMode, mode, Answer));
    }
}

fn despite_capture(query: impl FnOnce() -> Option<u64>) -> Option<u64> {
    let _relaxed = Relaxed::new();
    query()
}

/// Makes a context current until it is dropped. It holds the one to go back to.
pub struct InContext(Option<u64>);

impl InContext {
    pub fn new(context: Context) -> Option<Self> {
        match current_context().map_or(0, |current| current.0) {
            current if current == context.0 => Some(Self(None)),
            current => ask!(cuCtxSetCurrent, 0, Is(context.0)).map(|_| Self(Some(current))),
        }
    }
}

impl Drop for InContext {
    fn drop(&mut self) {
        self.0.and_then(|context| ask!(cuCtxSetCurrent, 0, Is(context)));
    }
}

pub fn device_of_context(context: Context) -> Option<u32> {
    let _current = InContext::new(context)?;
    ask!(cuCtxGetDevice, 0, Answer).map(|device| device as u32)
}

pub fn primary_context_is_gone(device: u32) -> bool {
    ask!(cuDevicePrimaryCtxGetState, 0, Is(device.into()), Ignored, Answer) == Some(0)
}
