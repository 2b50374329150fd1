//! `cuGetProcAddress`, whose answers are replaced with wrappers.

use std::ffi::CStr;

use cudarc::driver::sys::CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
use gpumem_cuda::{DRIVER, HOOKS, Hook, SUCCESS, Status};
use gpumem_sys::loader::{self, Code};
use gpumem_sys::memory::Place;

use super::{Original, is_wanted, miss, wrap};

/// # Safety
/// `original` is a form of `cuGetProcAddress`, and the arguments are valid for it.
pub unsafe fn get(original: Original, [name, result, c, d, e, f]: [u64; 6]) -> Status {
    // SAFETY: the caller's contract.
    let status = unsafe { original(name, result, c, d, e, f) };
    if status != SUCCESS || name == 0 {
        return status;
    }
    // SAFETY: the driver has just read this name and written this pointer.
    let (text, result) = unsafe { (CStr::from_ptr(name as _), Place::<u64>::new(result)) };
    let forms = || HOOKS.iter().filter(|hook| hook.base_name().as_bytes() == text.to_bytes());
    let (Some(any), Some(found)) = (forms().next(), Code::new(result.get() as usize)) else {
        return status;
    };
    if loader::is_own(found.get()) || !is_wanted(any) {
        return status;
    }
    let is_looked_up = |form: &&Hook| {
        let (mut answer, mut outcome) = (0usize, 0u64);
        let flags = if form.is_per_thread() {
            CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as u64
        } else {
            0
        };
        // SAFETY: it is the same call, for the version and stream rule that give this form.
        let status = unsafe {
            original(
                name,
                &raw mut answer as u64,
                form.since.into(),
                flags,
                &raw mut outcome as u64,
                0,
            )
        };
        status == SUCCESS && answer == found.get()
    };
    // The version and flags choose between forms with different arguments. The address says which.
    let form = forms()
        .find(|form| loader::in_library(DRIVER, form.name) == Some(found))
        .or_else(|| forms().find(is_looked_up));
    result.set(form.map_or_else(|| miss(any, found), |form| wrap(form, found)).get() as u64);
    status
}
