//! A stand-in for libcudart: as much of it as TensorFlow and the C tests call.

use std::cell::Cell;
use std::ffi::c_char;

use cuda_sim_client::{PER_THREAD_STREAM, Status, VERSION, constant, driver, export, give};

type Out<'a, T> = Option<&'a mut T>;

/// Where `cudaDeviceProp` keeps each device attribute, and the field's width in bytes.
const PROPERTIES: &[(usize, usize, u32)] = &[
    (296, 8, 8),
    (304, 4, 12),
    (308, 4, 10),
    (320, 4, 1),
    (324, 4, 2),
    (328, 4, 3),
    (332, 4, 4),
    (336, 4, 5),
    (340, 4, 6),
    (344, 4, 7),
    (348, 4, 13),
    (360, 4, 75),
    (364, 4, 76),
    (388, 4, 16),
    (604, 4, 41),
    (608, 4, 36),
    (612, 4, 37),
    (616, 4, 38),
    (624, 4, 39),
    (640, 8, 81),
    (648, 4, 82),
    (696, 8, 97),
];
const TOTAL_MEMORY_AT: usize = 288;
/// The size of CUDA 10's struct, which is the start of later ones.
const PROPERTIES_BYTES: usize = 712;

thread_local! {
    static LAUNCH_STREAM: Cell<u64> = const { Cell::new(0) };
}

fn set_device(device: i32) -> Status {
    let mut context = 0u64;
    // SAFETY: the arguments are those that the driver documents.
    match unsafe { driver!(c"cuDevicePrimaryCtxRetain", &raw mut context, device) } {
        // SAFETY: as above.
        0 => unsafe { driver!(c"cuCtxSetCurrent", context) },
        error => error,
    }
}

/// This thread's device. Its first call makes device 0's context current.
fn device() -> i32 {
    let mut device = 0;
    // SAFETY: the argument is the one that the driver documents.
    if unsafe { driver!(c"cuCtxGetDevice", &raw mut device) } != 0 {
        set_device(0);
    }
    device
}

/// A driver call that needs a current context.
macro_rules! in_context {
    ($($call:tt)*) => {{
        device();
        driver!($($call)*)
    }};
}

export! {
    fn cudaSetDevice(ordinal: i32) { set_device(ordinal) }
    fn cudaGetDevice(result: Out<i32>) { give(result, device()) }
    fn cudaGetDeviceCount(result: u64) { driver!(c"cuDeviceGetCount", result) }
    fn cudaDeviceGetAttribute(result: u64, attribute: u32, ordinal: i32) {
        driver!(c"cuDeviceGetAttribute", result, attribute, ordinal)
    }
    fn cudaDeviceGetStreamPriorityRange(least: u64, greatest: u64) {
        driver!(c"cuCtxGetStreamPriorityRange", least, greatest)
    }
    fn cudaRuntimeGetVersion(result: Out<i32>) { give(result, VERSION) }
    fn cudaDriverGetVersion(result: u64) { driver!(c"cuDriverGetVersion", result) }
    fn cudaDeviceSynchronize() { in_context!(c"cuCtxSynchronize") }
    fn cudaDeviceReset() { driver!(c"cuDevicePrimaryCtxReset", device()) }
    fn cudaGetDeviceProperties_v2(result: &mut [u8; PROPERTIES_BYTES], ordinal: i32) {
        cudaGetDeviceProperties(result, ordinal)
    }
    fn cudaGetDeviceProperties(result: &mut [u8; PROPERTIES_BYTES], ordinal: i32) {
        result.fill(0);
        for &(offset, width, attribute) in PROPERTIES {
            driver!(c"cuDeviceGetAttribute", result[offset..offset + width].as_mut_ptr(), attribute, ordinal);
        }
        driver!(c"cuDeviceTotalMem", result[TOTAL_MEMORY_AT..].as_mut_ptr(), ordinal);
        driver!(c"cuDeviceGetName", result.as_mut_ptr(), 256, ordinal)
    }

    fn cudaMalloc(result: &mut u64, bytes: u64) {
        *result = 0;
        if bytes == 0 { 0 } else { in_context!(c"cuMemAlloc", &raw mut *result, bytes) }
    }
    fn cudaMallocManaged(result: u64, bytes: u64, flags: u32) { in_context!(c"cuMemAllocManaged", result, bytes, flags) }
    fn cudaMallocPitch(result: u64, pitch: u64, width: u64, height: u64) {
        in_context!(c"cuMemAllocPitch", result, pitch, width, height, 4)
    }
    fn cudaMallocHost(result: u64, bytes: u64) { in_context!(c"cuMemHostAlloc", result, bytes, 0) }
    fn cudaHostAlloc(result: u64, bytes: u64, flags: u32) { in_context!(c"cuMemHostAlloc", result, bytes, flags) }
    fn cudaMallocAsync(result: u64, bytes: u64, stream: u64) { in_context!(c"cuMemAllocAsync", result, bytes, stream) }
    fn cudaMallocAsync_ptsz(result: u64, bytes: u64, stream: u64) {
        in_context!(c"cuMemAllocAsync"[PER_THREAD_STREAM], result, bytes, stream)
    }
    fn cudaMallocFromPoolAsync(result: u64, bytes: u64, pool: u64, stream: u64) {
        in_context!(c"cuMemAllocFromPoolAsync", result, bytes, pool, stream)
    }
    fn cudaMallocFromPoolAsync_ptsz(result: u64, bytes: u64, pool: u64, stream: u64) {
        in_context!(c"cuMemAllocFromPoolAsync"[PER_THREAD_STREAM], result, bytes, pool, stream)
    }
    fn cudaFree(address: u64) { in_context!(c"cuMemFree", address) }
    fn cudaFreeHost(address: u64) { in_context!(c"cuMemFreeHost", address) }
    fn cudaFreeAsync(address: u64, stream: u64) { in_context!(c"cuMemFreeAsync", address, stream) }
    fn cudaFreeAsync_ptsz(address: u64, stream: u64) { in_context!(c"cuMemFreeAsync"[PER_THREAD_STREAM], address, stream) }
    fn cudaMemGetInfo(free: u64, total: u64) { in_context!(c"cuMemGetInfo", free, total) }
    fn cudaMemcpyAsync(to: u64, from: u64, bytes: u64, _kind: u32, stream: u64) {
        in_context!(c"cuMemcpyAsync", to, from, bytes, stream)
    }
    fn cudaStreamSynchronize(stream: u64) { in_context!(c"cuStreamSynchronize", stream) }

    // Each dim3 takes two registers, so the stream is the sixth argument.
    fn __cudaPushCallConfiguration(_a: u64, _b: u32, _c: u64, _d: u32, _shared: u64, stream: u64) {
        LAUNCH_STREAM.set(stream);
        0
    }
    fn __cudaPopCallConfiguration(_grid: u64, _block: u64, shared: Out<u64>, stream: Out<u64>) {
        give(shared, 0) | give(stream, LAUNCH_STREAM.get())
    }
    fn cudaGetFuncBySymbol(result: Out<u64>, symbol: u64) { give(result, symbol) }
    // Three sizes, then the most threads in a block, the registers, and two versions.
    fn cudaFuncGetAttributes(result: Out<[i32; 10]>) { give(result, [0, 0, 0, 0, 0, 0, 1024, 32, 80, 80]) }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(result: Out<i32>) { give(result, 2) }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(result: Out<i32>) { give(result, 2) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(_: Status) -> *const c_char {
    c"simulated runtime error".as_ptr()
}

constant!(0 => cudaLaunchKernel cudaPeekAtLastError cudaGetLastError cudaMemsetAsync
    cudaFuncSetAttribute __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary __cudaRegisterFunction __cudaRegisterVar);
constant!(1 => __cudaRegisterFatBinary);
