//! The `dlsym` hook, by which TensorFlow's stubs, ctypes and the CUDA runtime reach the driver.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use gpumem_cuda::Hook;
use gpumem_sys::loader::{self, Code, Dlsym};

use crate::{cuda, jax};

/// Returned in two registers.
#[repr(C)]
struct Decision {
    answer: *mut c_void,
    /// If set, the call goes on to this function instead.
    forward: Option<Dlsym>,
}

/// glibc takes the scope of `RTLD_DEFAULT` and `RTLD_NEXT` from the return address, so a lookup
/// that gpumem does not answer must reach it by a jump, with the stack as the caller left it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    gpumem_sys::answer_or_jump!(decide)
}

unsafe extern "C" fn decide(handle: *mut c_void, name: *const c_char, caller: usize) -> Decision {
    let real = loader::real_dlsym();
    let forward = Decision { answer: ptr::null_mut(), forward: Some(real) };
    // SAFETY: dlsym's contract makes `name` a C string.
    let text = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let by_scope = handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT;
    if let Some(text) = text.filter(|text| !by_scope && jax::is_entry_point(text)) {
        // SAFETY: dlsym's contract. With a library's handle, the caller makes no difference.
        Code::new(unsafe { real(handle, name) }.addr())
            .and_then(|own| jax::hook_library(own, text));
    }
    let hook = text.and_then(Hook::named);
    let Some(text) = text.filter(|text| hook.is_some() || gpumem_frameworks::is_hooked(text))
    else {
        return forward;
    };

    // SAFETY: dlsym's contract. With a library's handle, the caller makes no difference.
    let found = if by_scope { None } else { Code::new(unsafe { real(handle, name) }.addr()) };
    let answer = match found {
        None if !by_scope => return forward,
        Some(original) if !loader::is_own(original.get()) => {
            hook.map_or(original, |hook| cuda::wrap(hook, original)).get() as _
        }
        // The search may end at gpumem's export, which stands for whatever it hides.
        None if loader::hidden_from(caller, text).is_some() => return forward,
        Some(_) if loader::next(text).is_some() => return forward,
        // SAFETY: dlsym's contract. It hides nothing, so this fails and sets `dlerror`.
        _ => unsafe { real(libc::RTLD_NEXT, name) },
    };
    Decision { answer, forward: None }
}
