//! Devices: A100s of a set size and number.

use crate::api::{Out, give, give_text};
use crate::state::{setting, state};

/// By `CUdevice_attribute`. The rest are zero.
fn attribute(number: i32) -> i32 {
    match number {
        41 | 83 | 115 => 1,
        102 => setting("CUDA_SIM_VMM", 1) as i32,
        1..=3 => 1024,
        4 => 64,
        5 => i32::MAX,
        6 | 7 => 65_535,
        8 => 49_152,
        10 | 106 => 32,
        12 | 82 => 65_536,
        13 => 1_410_000,
        16 => 108,
        36 => 1_215_000,
        37 => 5120,
        38 => 41_943_040,
        39 => 2048,
        75 => 8,
        81 => 167_936,
        97 => 166_912,
        _ => 0,
    }
}

/// Whether each device is a MIG instance of a larger card.
pub fn has_instances() -> bool {
    setting("CUDA_SIM_MIG", 0) != 0
}

/// A UUID is this byte, 16 times.
pub fn uuid_byte(ordinal: usize, is_instance: bool) -> u8 {
    ordinal as u8 | u8::from(is_instance) << 7
}

api! {
    fn cuDeviceGetCount(result: Out<i32>) { give(result, state().devices.len() as i32) }
    fn cuDeviceGet(result: Out<i32>, device: i32) { state().ordinal(device).and_then(|_| give(result, device)) }
    fn cuDeviceGetAttribute(result: Out<i32>, number: i32) { give(result, attribute(number)) }
    fn cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>) { give(major, 8).and(give(minor, 0)) }
    fn cuDeviceTotalMem_v2 @ 3020 (result: Out<u64>) { give(result, state().device_bytes) }
    fn cuDeviceCanAccessPeer(result: Out<i32>) { give(result, 1) }
    fn cuDeviceGetUuid(result: Out<[u8; 16]>, device: i32) { give(result, [uuid_byte(device as usize, false); 16]) }
    fn cuDeviceGetUuid_v2 @ 11040 (result: Out<[u8; 16]>, device: i32) {
        give(result, [uuid_byte(device as usize, has_instances()); 16])
    }
    fn cuDeviceGetName(result: *mut u8, room: i32) {
        // SAFETY: the caller gives that much room.
        unsafe { give_text(result, room, "Simulated GPU") }
    }
    fn cuDeviceGetPCIBusId(result: *mut u8, room: i32, device: i32) {
        // SAFETY: the caller gives that much room.
        unsafe { give_text(result, room, &format!("0000:{:02x}:00.0", device + 1)) }
    }
}
