//! NVML. It is installed as a link to this same file, so it shares the driver's state.

use std::ffi::{CStr, c_char};

use crate::api::{Out, give, give_text};
use crate::devices::{has_instances, uuid_byte};
use crate::state::{setting, state};

const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const NO_PERMISSION: i32 = 4;
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;

#[repr(C)]
struct ProcessInfo {
    pid: u32,
    used_bytes: u64,
    instances: [u32; 2],
}

/// A card's handle is its ordinal plus one. That of its MIG instance has this bit too.
const INSTANCE: usize = 1 << 16;

fn ordinal(device: usize) -> Option<usize> {
    (device & !INSTANCE).checked_sub(1).filter(|&ordinal| ordinal < state().devices.len())
}

/// Only a privileged caller may ask about the whole of a card that has instances.
fn readable(device: usize) -> Result<usize, i32> {
    let ordinal = ordinal(device).ok_or(INVALID_ARGUMENT)?;
    (has_instances() == (device & INSTANCE != 0)).then_some(ordinal).ok_or(NO_PERMISSION)
}

fn uuid(device: usize) -> Option<String> {
    let (is_instance, ordinal) = (device & INSTANCE != 0, ordinal(device)?);
    let byte = format!("{:02x}", uuid_byte(ordinal, is_instance));
    let parts = [4, 2, 2, 2, 6].map(|bytes| byte.repeat(bytes));
    Some(format!("{}-{}", if is_instance { "MIG" } else { "GPU" }, parts.join("-")))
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

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(name: *const c_char, result: Out<usize>) -> i32 {
    // SAFETY: the name is a C string.
    let (name, count) = (unsafe { CStr::from_ptr(name) }.to_str().ok(), state().devices.len());
    let mut handles = (1..=count).flat_map(|card| [card, card | INSTANCE]);
    let device = handles.find(|&device| uuid(device).as_deref() == name);
    device.and_then(|device| give(result, device).ok()).map_or(NOT_FOUND, |()| 0)
}

/// The result is the total, free and used bytes. The last includes the driver's reserve.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: usize, result: &mut [u64; 3]) -> i32 {
    let mut figures = [0; 5];
    let status = nvmlDeviceGetMemoryInfo_v2(device, &mut figures);
    let [_, total, _, free, _] = figures;
    *result = [total, free, total - free];
    status
}

/// The result is a version, and the total, reserved, free and used bytes.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, result: &mut [u64; 5]) -> i32 {
    let describe = |ordinal| {
        let (mut state, reserved) = (state(), setting("CUDA_SIM_RESERVED_MIB", 0) << 20);
        let (usable, free) = (state.device_bytes, state.free_bytes(ordinal));
        result[1..].copy_from_slice(&[usable + reserved, reserved, free, usable - free]);
    };
    readable(device).map(describe).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, result: Out<usize>) -> i32 {
    let device = Some(index as usize + 1).filter(|&device| ordinal(device).is_some());
    device.and_then(|device| give(result, device).ok()).map_or(INVALID_ARGUMENT, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(device: usize, result: Out<u32>) -> i32 {
    give(result, (device & !INSTANCE) as u32 - 1).map_or(INVALID_ARGUMENT, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: usize, result: *mut u8, room: i32) -> i32 {
    let Some(text) = uuid(device) else { return INVALID_ARGUMENT };
    // SAFETY: the caller gives that much room.
    unsafe { give_text(result, room, &text) }.map_or(INSUFFICIENT_SIZE, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: usize,
    count: &mut u32,
    first: Out<ProcessInfo>,
) -> i32 {
    let used_bytes = match readable(device) {
        Ok(ordinal) => state().devices[ordinal].used_bytes,
        Err(status) => return status,
    };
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

/// PyTorch asks for this first form as it runs out of memory. It lists nobody.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses(_: usize, count: &mut u32) -> i32 {
    *count = 0;
    0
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
    nvmlDeviceGetCurrPcieLinkWidth nvmlDeviceGetNvLinkState nvmlDeviceGetFieldValues
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlSystemGetCudaDriverVersion_v2);
