//! A stand-in for libcudart: as much of it as TensorFlow, PyTorch, JAX and the C tests call.

mod properties;

use std::cell::Cell;

use cuda_sim_client::{PER_THREAD_STREAM, Status, VERSION, constant, driver, export, give};

type Out<'a, T> = Option<&'a mut T>;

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
    fn cudaRuntimeGetVersion(result: Out<i32>) { give(result, if properties::is_cuda_13() { 13_020 } else { VERSION }) }
    fn cudaDriverGetVersion(result: u64) { driver!(c"cuDriverGetVersion", result) }
    fn cudaDeviceSynchronize() { in_context!(c"cuCtxSynchronize") }
    fn cudaDeviceReset() { driver!(c"cuDevicePrimaryCtxReset", device()) }
    fn cudaDeviceGetPCIBusId(result: u64, room: i32, ordinal: i32) { driver!(c"cuDeviceGetPCIBusId", result, room, ordinal) }
    fn cudaDeviceCanAccessPeer(result: u64) { driver!(c"cuDeviceCanAccessPeer", result) }
    fn cudaGetDriverEntryPointByVersion(name: u64, result: u64, version: u32, flags: u64, outcome: u64) {
        driver!(c"cuGetProcAddress", name, result, version, flags, outcome)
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
    fn cudaMemcpy(to: u64, from: u64, bytes: u64) { in_context!(c"cuMemcpyDtoD", to, from, bytes) }
    fn cudaPointerGetAttributes(result: Out<[u64; 3]>) { give(result, [0; 3]) }

    fn cudaDeviceGetDefaultMemPool(result: u64, ordinal: i32) { in_context!(c"cuDeviceGetDefaultMemPool", result, ordinal) }
    fn cudaMemPoolSetAttribute(pool: u64, name: u32, value: u64) { driver!(c"cuMemPoolSetAttribute", pool, name, value) }
    fn cudaMemPoolGetAttribute(pool: u64, name: u32, value: u64) { driver!(c"cuMemPoolGetAttribute", pool, name, value) }
    fn cudaMemPoolTrimTo(pool: u64, kept_bytes: u64) { driver!(c"cuMemPoolTrimTo", pool, kept_bytes) }

    fn cudaStreamCreateWithFlags(result: u64, flags: u32) { in_context!(c"cuStreamCreate", result, flags) }
    fn cudaStreamCreateWithPriority(result: u64, flags: u32) { in_context!(c"cuStreamCreate", result, flags) }
    fn cudaStreamSynchronize(stream: u64) { in_context!(c"cuStreamSynchronize", stream) }
    fn cudaStreamQuery(stream: u64) { in_context!(c"cuStreamQuery", stream) }
    fn cudaStreamWaitEvent(stream: u64, event: u64) { in_context!(c"cuStreamWaitEvent", stream, event, 0) }
    fn cudaStreamIsCapturing(stream: u64, result: u64) { in_context!(c"cuStreamIsCapturing", stream, result) }
    fn cudaStreamGetCaptureInfo(stream: u64, result: u64) { in_context!(c"cuStreamIsCapturing", stream, result) }
    fn cudaThreadExchangeStreamCaptureMode(mode: u64) { driver!(c"cuThreadExchangeStreamCaptureMode", mode) }
    fn cudaEventCreateWithFlags(result: u64, flags: u32) { in_context!(c"cuEventCreate", result, flags) }
    fn cudaEventRecord(event: u64, stream: u64) { in_context!(c"cuEventRecord", event, stream) }
    fn cudaEventRecordWithFlags(event: u64, stream: u64) { in_context!(c"cuEventRecord", event, stream) }
    fn cudaEventQuery(event: u64) { driver!(c"cuEventQuery", event) }
    fn cudaEventSynchronize(event: u64) { driver!(c"cuEventSynchronize", event) }
    fn cudaEventDestroy(event: u64) { driver!(c"cuEventDestroy", event) }

    // Each dim3 takes two registers, so the stream is the sixth argument.
    fn __cudaPushCallConfiguration(_a: u64, _b: u32, _c: u64, _d: u32, _shared: u64, stream: u64) {
        LAUNCH_STREAM.set(stream);
        0
    }
    fn __cudaPopCallConfiguration(_grid: u64, _block: u64, shared: Out<u64>, stream: Out<u64>) {
        give(shared, 0) | give(stream, LAUNCH_STREAM.get())
    }
    fn __cudaGetKernel(result: Out<u64>, symbol: u64) { give(result, symbol) }
    fn cudaGetFuncBySymbol(result: Out<u64>, symbol: u64) { give(result, symbol) }
    // Three sizes, then the most threads in a block, the registers, and two versions.
    fn cudaFuncGetAttributes(result: Out<[i32; 10]>) { give(result, [0, 0, 0, 0, 0, 0, 1024, 32, 80, 80]) }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(result: Out<i32>) { give(result, 2) }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(result: Out<i32>) { give(result, 2) }
}

constant!(c"simulated runtime error".as_ptr().addr() => cudaGetErrorString cudaGetErrorName);
constant!(0 => cudaLaunchKernel cudaLaunchKernelExC __cudaLaunchKernel cudaKernelSetAttributeForDevice cudaProfilerStart
    cudaProfilerStop cudaPeekAtLastError cudaGetLastError cudaMemsetAsync
    cudaFuncSetAttribute __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary __cudaRegisterFunction __cudaRegisterVar);
constant!(1 => __cudaRegisterFatBinary);
