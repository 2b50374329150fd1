//! The driver's functions that gpumem calls, with cuda.h's signatures. Each may be missing.
#![expect(non_snake_case)]

use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use cudarc::driver::sys::{
    CUdevice_attribute, CUgraphMem_attribute, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationProp, CUmemPool_attribute, CUpointer_attribute, CUresult,
};

use crate::loader::{self, Code, c_name};

/// A `CUresult` or a `cudaError_t`. A newer driver may return a number that cudarc's enum lacks.
pub type Status = c_int;
/// A context, stream, event, pool or physical allocation, or an address that only the driver follows.
pub type Handle = u64;
pub type Outcome = Result<(), Status>;

pub const SUCCESS: Status = CUresult::CUDA_SUCCESS as Status;
pub const NOT_SUPPORTED: Status = CUresult::CUDA_ERROR_NOT_SUPPORTED as Status;
pub const DRIVER: &CStr = c"libcuda.so.1";
pub const RUNTIMES: &[&CStr] = &[
    c"libcudart.so.13",
    c"libcudart.so.12",
    c"libcudart.so.11.0",
    c"libcudart.so.10.2",
    c"libcudart.so.10.1",
];
/// Marks a function that a loaded driver lacks.
const ABSENT: usize = 1;

static CODES: [AtomicUsize; ALL.len()] = [const { AtomicUsize::new(0) }; ALL.len()];

/// A function that takes a length is private, and has a wrapper below.
macro_rules! functions {
    ($($visibility:vis fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[expect(non_camel_case_types)]
        #[derive(Clone, Copy)]
        enum Function { $($name),* }

        const ALL: &[(Function, &CStr)] =
            &[$((Function::$name, c_name(concat!(stringify!($name), "\0")))),*];

        $(#[inline]
        $visibility fn $name($($argument: $type),*) -> Outcome {
            let code = Function::$name.code().ok_or(NOT_SUPPORTED)?;
            // SAFETY: this is the function's signature, and it writes only through references.
            let status = unsafe {
                loader::as_function::<unsafe extern "C" fn($($type),*) -> Status>(code)($($argument),*)
            };
            if status == SUCCESS { Ok(()) } else { Err(status) }
        })*
    };
}

functions! {
    pub fn cuCtxGetCurrent(context: &mut Handle);
    pub fn cuCtxGetDevice(device: &mut u32);
    pub fn cuCtxSetCurrent(context: Handle);
    pub fn cuCtxSynchronize();
    pub fn cuDeviceGetAttribute(value: &mut c_int, attribute: CUdevice_attribute, device: u32);
    pub fn cuDeviceGetCount(count: &mut u32);
    pub fn cuDeviceGetDefaultMemPool(pool: &mut Handle, device: u32);
    pub fn cuDeviceGetGraphMemAttribute(device: u32, attribute: CUgraphMem_attribute, value: &mut u64);
    pub fn cuDeviceGetMemPool(pool: &mut Handle, device: u32);
    fn cuDeviceGetPCIBusId(text: &mut [u8; 32], room: c_int, device: u32);
    pub fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: u32);
    pub fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: u32);
    pub fn cuDeviceGraphMemTrim(device: u32);
    pub fn cuDevicePrimaryCtxGetState(device: u32, flags: &mut c_uint, is_active: &mut c_int);
    pub fn cuDeviceTotalMem_v2(bytes: &mut u64, device: u32);
    pub fn cuEventCreate(event: &mut Handle, flags: c_uint);
    pub fn cuEventDestroy_v2(event: Handle);
    pub fn cuEventQuery(event: Handle);
    pub fn cuEventRecord(event: Handle, stream: Handle);
    pub fn cuEventSynchronize(event: Handle);
    pub fn cuGraphUpload(graph: Handle, stream: Handle);
    pub fn cuMemAddressReserve(start: &mut Handle, bytes: u64, alignment: u64, hint: Handle, flags: u64);
    pub fn cuMemAlloc_v2(address: &mut Handle, bytes: u64);
    pub fn cuMemCreate(handle: &mut Handle, bytes: u64, properties: &CUmemAllocationProp, flags: u64);
    pub fn cuMemFree_v2(address: Handle);
    pub fn cuMemFreeAsync(address: Handle, stream: Handle);
    pub fn cuMemGetAllocationGranularity(
        bytes: &mut u64, properties: &CUmemAllocationProp, kind: CUmemAllocationGranularity_flags
    );
    pub fn cuMemGetInfo_v2(free_bytes: &mut u64, total_bytes: &mut u64);
    pub fn cuMemMap(address: Handle, bytes: u64, offset: u64, handle: Handle, flags: u64);
    pub fn cuMemPoolGetAttribute(pool: Handle, attribute: CUmemPool_attribute, value: &mut u64);
    pub fn cuMemPoolTrimTo(pool: Handle, kept_bytes: u64);
    pub fn cuMemRelease(handle: Handle);
    pub fn cuMemRetainAllocationHandle(handle: &mut Handle, address: Handle);
    fn cuMemSetAccess(address: Handle, bytes: u64, list: *const CUmemAccessDesc, count: usize);
    pub fn cuMemUnmap(address: Handle, bytes: u64);
    // The widest attribute has two words.
    pub fn cuPointerGetAttribute(value: &mut [u64; 2], attribute: CUpointer_attribute, address: Handle);
    pub fn cuStreamGetCtx(stream: Handle, context: &mut Handle);
    pub fn cuStreamGetId(stream: Handle, id: &mut u64);
    pub fn cuStreamIsCapturing(stream: Handle, status: &mut c_uint);
    pub fn cuStreamSynchronize(stream: Handle);
    pub fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    pub fn cuThreadExchangeStreamCaptureMode(mode: &mut c_uint);
    pub fn cudaGetDevice(device: &mut u32);
    pub fn cudaMemGetInfo(free_bytes: &mut u64, total_bytes: &mut u64);
}

pub fn bus_id(text: &mut [u8; 32], device: u32) -> Outcome {
    let room = text.len() as c_int;
    cuDeviceGetPCIBusId(text, room, device)
}

pub fn set_access(address: Handle, bytes: u64, list: &[CUmemAccessDesc]) -> Outcome {
    cuMemSetAccess(address, bytes, list.as_ptr(), list.len())
}

/// Finds every function now, so that no later call needs the loader's lock. Returns whether there
/// is a driver.
pub fn prepare() -> bool {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.load(Acquire) && is_loaded() {
        ALL.iter().for_each(|(function, _)| _ = function.code());
        IS_PREPARED.store(true, Release);
    }
    IS_PREPARED.load(Acquire)
}

/// The runtime loads the driver only when it is first called.
fn is_loaded() -> bool {
    loader::in_library(DRIVER, c"cuInit").is_some()
}

impl Function {
    fn code(self) -> Option<Code> {
        let (code, (_, name)) = (&CODES[self as usize], ALL[self as usize]);
        if code.load(Relaxed) == 0 {
            let in_libraries = |libraries: &[&CStr]| {
                libraries.iter().find_map(|library| loader::in_library(library, name))
            };
            let found = in_libraries(&[DRIVER])
                .or_else(|| loader::next(name))
                .or_else(|| in_libraries(RUNTIMES));
            let missing = || if is_loaded() { ABSENT } else { 0 };
            code.store(found.map_or_else(missing, Code::get), Relaxed);
        }
        Code::new(code.load(Relaxed)).filter(|code| code.get() != ABSENT)
    }
}
