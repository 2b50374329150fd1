//! What gpumem asks of the driver. Nothing here waits for the device, and each request may go
//! unanswered.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::{Context, DevicePtr, Pool};
use gpumem_record::Space;

use crate::sys::loader::{self, Code};

/// A `CUresult` or a `cudaError_t`.
pub type Status = i32;

pub const SUCCESS: Status = 0;
/// The same number in both layers.
pub const OUT_OF_MEMORY: Status = 2;
pub const DRIVER: &CStr = c"libcuda.so.1";
pub const RUNTIMES: &[&CStr] = &[c"libcudart.so.13", c"libcudart.so.12", c"libcudart.so.11.0"];

const POINTER_MEMORY_TYPE: u64 = 2;
const POINTER_DEVICE_ORDINAL: u64 = 9;
const MEMORY_TYPE_HOST: u64 = 1;
const POOL_RESERVED_BYTES: u64 = 5;
const CAPTURE_MODE_RELAXED: u64 = 2;
const STREAM_PER_THREAD: u64 = 2;

/// Marks a function that a loaded driver lacks.
const ABSENT: usize = 1;

struct Function {
    name: &'static CStr,
    code: AtomicUsize,
}

/// An argument: a value, or the place for the answer.
#[derive(Clone, Copy)]
enum Argument {
    Is(u64),
    Answer,
    /// The place for an answer that is not wanted.
    Ignored,
}

use Argument::{Answer, Ignored, Is};

/// Calls a function that stores an integer of up to 64 bits, which starts as `$initial`.
macro_rules! ask {
    ($name:literal, $initial:expr, $($argument:expr),*) => {{
        static FUNCTION: Function = Function { name: $name, code: AtomicUsize::new(0) };
        FUNCTION.ask($initial, &[$($argument),*])
    }};
}

impl Function {
    fn code(&self) -> Option<Code> {
        if self.code.load(Relaxed) == 0 {
            let in_libraries = |libraries: &[&CStr]| {
                libraries.iter().find_map(|library| loader::in_library(library, self.name))
            };
            let found = in_libraries(&[DRIVER])
                .or_else(|| loader::next(self.name))
                .or_else(|| in_libraries(RUNTIMES));
            // The runtime loads the driver only when it is first called.
            let is_final = || loader::in_library(DRIVER, c"cuInit").is_some();
            let missing = || if is_final() { ABSENT } else { 0 };
            self.code.store(found.map_or_else(missing, Code::get), Relaxed);
        }
        Code::new(self.code.load(Relaxed)).filter(|code| code.get() != ABSENT)
    }

    fn ask(&self, initial: u64, arguments: &[Argument]) -> Option<u64> {
        let (mut answer, mut ignored) = (initial, 0u64);
        let [a, b, c] = std::array::from_fn(|index| match arguments.get(index) {
            Some(Is(value)) => *value,
            Some(Answer) => (&raw mut answer).expose_provenance() as u64,
            Some(Ignored) | None => (&raw mut ignored).expose_provenance() as u64,
        });
        // SAFETY: each use below gives the arguments that cuda.h lists. Handles are ones that the
        // driver has just accepted, and the places for answers are eight bytes wide.
        let status = unsafe {
            loader::as_function::<unsafe extern "C" fn(u64, u64, u64) -> Status>(self.code()?)(
                a, b, c,
            )
        };
        (status == SUCCESS).then_some(answer)
    }
}

pub fn current_context() -> Option<Context> {
    ask!(c"cuCtxGetCurrent", 0, Answer).filter(|&context| context != 0).map(Context)
}

pub fn current_device() -> u32 {
    let device = ask!(c"cuCtxGetDevice", 0, Answer).or_else(|| ask!(c"cudaGetDevice", 0, Answer));
    device.unwrap_or_default() as u32
}

pub fn device_of(address: DevicePtr) -> Option<u32> {
    ask!(c"cuPointerGetAttribute", 0, Answer, Is(POINTER_DEVICE_ORDINAL), Is(address.0))
        .map(|device| device as u32)
}

pub fn is_on_host(address: DevicePtr) -> bool {
    ask!(c"cuPointerGetAttribute", 0, Answer, Is(POINTER_MEMORY_TYPE), Is(address.0))
        == Some(MEMORY_TYPE_HOST)
}

pub fn is_capturing(stream: u64, per_thread: bool) -> bool {
    ask!(c"cuStreamIsCapturing", 0, named(stream, per_thread), Answer)
        .is_some_and(|status| status != 0)
}

pub fn free_async(address: DevicePtr, stream: u64, per_thread: bool) -> Option<()> {
    ask!(c"cuMemFreeAsync", 0, Is(address.0), named(stream, per_thread)).map(drop)
}

/// A stream, as the forms of functions without `_ptsz` name it.
fn named(stream: u64, per_thread: bool) -> Argument {
    Is(if stream == 0 && per_thread { STREAM_PER_THREAD } else { stream })
}

pub fn current_pool(device: u32) -> Option<Pool> {
    ask!(c"cuDeviceGetMemPool", 0, Answer, Is(device.into())).map(Pool)
}

pub fn pool_reserved_bytes(pool: Pool) -> Option<u64> {
    despite_capture(|| {
        ask!(c"cuMemPoolGetAttribute", 0, Is(pool.0), Is(POOL_RESERVED_BYTES), Answer)
    })
}

/// What is free on a device, if this thread's context is on it.
pub fn free_bytes(space: Space) -> Option<u64> {
    (space == Space::Device(ask!(c"cuCtxGetDevice", 0, Answer)? as u32)).then_some(())?;
    despite_capture(|| ask!(c"cuMemGetInfo_v2", 0, Answer, Ignored))
}

pub fn total_bytes(device: u32) -> Option<u64> {
    ask!(c"cuDeviceTotalMem_v2", 0, Answer, Is(device.into()))
}

/// The size of the current device, from a runtime that has no driver to be found.
pub fn runtime_total_bytes() -> Option<u64> {
    ask!(c"cudaMemGetInfo", 0, Ignored, Answer)
}

pub fn device_count() -> Option<u32> {
    ask!(c"cuDeviceGetCount", 0, Answer).map(|count| count as u32)
}

/// Drivers before CUDA 12.8 cannot say.
pub fn stream_device(stream: u64) -> Option<u32> {
    (stream > STREAM_PER_THREAD)
        .then(|| ask!(c"cuStreamGetDevice", 0, Is(stream), Answer))?
        .map(|device| device as u32)
}

pub fn default_pool(device: u32) -> Option<Pool> {
    ask!(c"cuDeviceGetDefaultMemPool", 0, Answer, Is(device.into())).map(Pool)
}

pub fn trim_pool(pool: Pool) {
    despite_capture(|| ask!(c"cuMemPoolTrimTo", 0, Is(pool.0), Is(0)));
}

pub fn bus_id(device: u32) -> Option<CString> {
    let mut text = [0u8; 32];
    let (start, room) = (text.as_mut_ptr() as u64, text.len() as u64);
    ask!(c"cuDeviceGetPCIBusId", 0, Is(start), Is(room), Is(device.into()))?;
    CStr::from_bytes_until_nul(&text).ok().map(CStr::to_owned)
}

/// As NVML spells it.
pub fn uuid(device: u32) -> Option<CString> {
    let mut id = [0u8; 16];
    let (place, device) = (Is(id.as_mut_ptr() as u64), Is(device.into()));
    // Only the second form tells the instances of one card apart.
    ask!(c"cuDeviceGetUuid_v2", 0, place, device)
        .or_else(|| ask!(c"cuDeviceGetUuid", 0, place, device))?;
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&id[part]));
    CString::new(format!("GPU-{}", parts.join("-"))).ok()
}

/// While any stream is captured in global mode, some queries would fail and spoil the capture,
/// unless the thread's own mode is relaxed for them.
fn despite_capture(query: impl FnOnce() -> Option<u64>) -> Option<u64> {
    let exchange_mode = |mode| ask!(c"cuThreadExchangeStreamCaptureMode", mode, Answer);
    let mode = exchange_mode(CAPTURE_MODE_RELAXED);
    let answer = query();
    mode.and_then(exchange_mode);
    answer
}

pub fn primary_context_is_gone(device: u32) -> bool {
    ask!(c"cuDevicePrimaryCtxGetState", 0, Is(device.into()), Ignored, Answer) == Some(0)
}
