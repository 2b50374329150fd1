//! NVML. It is installed as a link to this same file, so it shares the driver's state.

use std::ffi::{CStr, c_char};

use crate::api::{Out, give, give_text};
use crate::state::state;

const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const INSUFFICIENT_SIZE: i32 = 7;

#[repr(C)]
struct ProcessInfo {
    pid: u32,
    used_bytes: u64,
    instances: [u32; 2],
}

/// A device's handle is its ordinal plus one.
fn used_bytes(device: usize) -> Option<u64> {
    Some(state().devices.get(device.checked_sub(1)?)?.used_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_: i32) -> *const c_char {
    c"simulated NVML error".as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(result: *mut u8, room: i32) -> i32 {
    // SAFETY: the caller gives that much room.
    unsafe { give_text(result, room, "575.57.08") }.map_or(INSUFFICIENT_SIZE, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(
    bus: *const c_char,
    result: Out<usize>,
) -> i32 {
    // SAFETY: the bus id is a C string.
    let bus = unsafe { CStr::from_ptr(bus) }.to_string_lossy();
    let device = bus.split(':').nth(1).and_then(|number| usize::from_str_radix(number, 16).ok());
    device.and_then(|device| give(result, device).ok()).map_or(INVALID_ARGUMENT, |()| 0)
}

/// The result is the total, free and used bytes.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: usize, result: &mut [u64; 3]) -> i32 {
    if used_bytes(device).is_none() {
        return INVALID_ARGUMENT;
    }
    let mut state = state();
    let (total, free) = (state.device_bytes, state.free_bytes(device - 1));
    *result = [total, free, total - free];
    0
}

/// The result is a version, and the total, reserved, free and used bytes.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, result: &mut [u64; 5]) -> i32 {
    let mut figures = [0; 3];
    let status = nvmlDeviceGetMemoryInfo(device, &mut figures);
    result[1..].copy_from_slice(&[figures[0], 0, figures[1], figures[2]]);
    status
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, result: Out<usize>) -> i32 {
    let device = Some(index as usize + 1).filter(|&device| used_bytes(device).is_some());
    device.and_then(|device| give(result, device).ok()).map_or(INVALID_ARGUMENT, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(device: usize, result: Out<u32>) -> i32 {
    give(result, device as u32 - 1).map_or(INVALID_ARGUMENT, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: usize, result: *mut u8, room: i32) -> i32 {
    let parts = [4, 2, 2, 2, 6].map(|bytes| format!("{:02x}", device - 1).repeat(bytes));
    // SAFETY: the caller gives that much room.
    unsafe { give_text(result, room, &format!("GPU-{}", parts.join("-"))) }
        .map_or(INSUFFICIENT_SIZE, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: usize,
    count: &mut u32,
    first: Out<ProcessInfo>,
) -> i32 {
    let Some(used_bytes) = used_bytes(device) else { return INVALID_ARGUMENT };
    // In a container the driver lists the host's process ids, which mean nothing inside.
    let pid = if std::env::var_os("CUDA_SIM_FOREIGN_PIDS").is_some() {
        u32::MAX
    } else {
        std::process::id()
    };
    let first = first.filter(|_| std::mem::replace(count, 1) > 0);
    give(first, ProcessInfo { pid, used_bytes, instances: [u32::MAX; 2] })
        .map_or(INSUFFICIENT_SIZE, |()| 0)
}

macro_rules! constant {
    ($status:expr => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            $status
        }
    )*};
}

constant!(0 => nvmlInit_v2 nvmlShutdown);
constant!(NOT_SUPPORTED => nvmlDeviceGetNvLinkCapability nvmlDeviceGetGpuFabricInfoV nvmlDeviceGetCurrPcieLinkGeneration
    nvmlDeviceGetCurrPcieLinkWidth nvmlDeviceGetNvLinkState nvmlDeviceGetFieldValues);
