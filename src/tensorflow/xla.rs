//! The C++ side of XLA's plans.

use gpumem_frameworks::tensorflow::symbols::Helper;
use gpumem_frameworks::xla::{self, MAX_PLAN_BYTES};
use gpumem_sys::arch;

use super::Library;

/// Room for an `HloProto`, which has about six words.
type Proto = [u128; 32];

/// `HloProtoOptions`, which is passed in memory. Zeros turn each option off.
#[repr(C)]
struct Options([u64; 8]);

/// # Safety
/// These are an `HloModule` of this library, and its `BufferAssignment`.
pub unsafe fn note_plan(library: &Library, module: usize, buffers: usize) {
    // SAFETY: the caller's contract, and these are the functions' signatures. The message is made
    // in place and is destroyed once. The buffer is as long as the message says.
    xla::note_plan(|| unsafe {
        let make = library.code_of_helper(Helper::MakePlan)?;
        let length: unsafe extern "C" fn(*mut Proto) -> usize =
            library.helper(Helper::PlanLength)?;
        let write: unsafe extern "C-unwind" fn(*mut Proto, *mut u8, i32) -> bool =
            library.helper(Helper::Serialize)?;
        let delete: unsafe extern "C" fn(*mut Proto) = library.helper(Helper::DeletePlan)?;
        let (mut room, mut message) = ([0; 32], Vec::new());
        let proto = &raw mut room;
        arch::call_with_result(make, proto, module, buffers, Options([0; 8]));
        let bytes = length(proto);
        let is_written = bytes <= MAX_PLAN_BYTES && message.try_reserve_exact(bytes).is_ok() && {
            message.resize(bytes, 0);
            write(proto, message.as_mut_ptr(), bytes as i32)
        };
        delete(proto);
        is_written.then_some(message)
    });
}
