//! `cudaDeviceProp`, from which CUDA 13 took several fields.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use cuda_sim_client::{driver, export};

/// Each device attribute, and where it is kept up to CUDA 12 and from CUDA 13 on.
const PROPERTIES: &[(u32, usize, Option<usize>)] = &[
    (8, 296, Some(296)),
    (12, 304, Some(304)),
    (10, 308, Some(308)),
    (1, 320, Some(320)),
    (2, 324, Some(324)),
    (3, 328, Some(328)),
    (4, 332, Some(332)),
    (5, 336, Some(336)),
    (6, 340, Some(340)),
    (7, 344, Some(344)),
    (13, 348, None),
    (75, 360, Some(360)),
    (76, 364, Some(364)),
    (16, 388, Some(384)),
    (41, 604, Some(588)),
    (36, 608, None),
    (37, 612, Some(592)),
    (38, 616, Some(596)),
    (39, 624, Some(604)),
    (81, 640, Some(624)),
    (82, 648, Some(632)),
    (97, 696, Some(672)),
];
const TOTAL_MEMORY_AT: usize = 288;
/// The size of CUDA 10's struct. Later ones are longer.
const PROPERTIES_BYTES: usize = 712;

/// Whether this copy of the library was installed as CUDA 13's.
pub fn is_cuda_13() -> bool {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is this library's, so dladdr fills the struct with its name.
    let file = unsafe {
        libc::dladdr(is_cuda_13 as *const _, info.as_mut_ptr());
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    file.to_bytes().ends_with(b".13")
}

export! {
    fn cudaGetDeviceProperties_v2(result: &mut [u8; PROPERTIES_BYTES], ordinal: i32) {
        cudaGetDeviceProperties(result, ordinal)
    }
    fn cudaGetDeviceProperties(result: &mut [u8; PROPERTIES_BYTES], ordinal: i32) {
        result.fill(0);
        for &(attribute, old, new) in PROPERTIES {
            if let Some(offset) = if is_cuda_13() { new } else { Some(old) } {
                driver!(c"cuDeviceGetAttribute", result[offset..].as_mut_ptr(), attribute, ordinal);
            }
        }
        driver!(c"cuDeviceTotalMem", result[TOTAL_MEMORY_AT..].as_mut_ptr(), ordinal);
        driver!(c"cuDeviceGetName", result.as_mut_ptr(), 256, ordinal)
    }
}
