//! The `dlsym` hook, by which TensorFlow's stubs, ctypes and the CUDA runtime reach the driver.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use super::cuda;
use crate::symbols;
use crate::sys::loader::{self, Code, Dlsym};

/// Returned in `rax` and `rdx`.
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
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {decide}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        ".cfi_endproc",
        decide = sym decide,
    )
}

unsafe extern "C" fn decide(handle: *mut c_void, name: *const c_char, caller: usize) -> Decision {
    let real = loader::real_dlsym();
    let forward = Decision { answer: ptr::null_mut(), forward: Some(real) };
    // SAFETY: dlsym's contract makes `name` a C string.
    let text = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let hook = text.and_then(crate::cuda::Hook::named);
    let Some(text) = text.filter(|text| hook.is_some() || symbols::is_hooked(text)) else {
        return forward;
    };

    let by_scope = handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT;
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
