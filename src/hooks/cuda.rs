//! The three routes by which a program reaches a CUDA function: gpumem's export of its name, a
//! pointer from `dlsym`, and a pointer from `cuGetProcAddress`.
//!
//! Every hooked function takes at most six integer arguments. So each entry point only puts a
//! number in a scratch register and jumps to common code.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::lifecycle;
use crate::cuda::{self, Call, HOOKS, Hook, Layer, Operation, Status};
use crate::sys::cache::AddressCache;
use crate::sys::loader::{self, Code};
use crate::sys::memory;
use crate::{config, pool, tracker};

const WRAPPERS: usize = 1024;
const WRAPPER_BYTES: usize = 16;
/// A hook's index goes in the low bits of a word, below an address.
const INDEX_BITS: u32 = 16;
/// Both `CUDA_ERROR_NO_DEVICE` and `cudaErrorNoDevice`.
const NO_DEVICE: Status = 100;

/// The original and the hook that each wrapper stands for.
static BOUND: [AtomicU64; WRAPPERS] = [const { AtomicU64::new(0) }; WRAPPERS];
/// The original behind an export, by call instruction: two libraries may each have their own
/// runtime.
static ORIGINALS: AddressCache<256> = AddressCache::new();

macro_rules! export {
    ($($name:ident $details:tt)*) => {
        #[expect(non_camel_case_types)]
        enum Index { $($name),* }

        $(#[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "mov r11, [rsp]",
                "shl r11, {bits}",
                "or r11, {index}",
                "jmp {common}",
                bits = const INDEX_BITS,
                index = const Index::$name as usize,
                common = sym enter_export,
            )
        })*
    };
}

cuda::with_table!(export);

/// Defines code that calls `$then` with the number in `r11` as a seventh argument.
macro_rules! pass_number {
    ($name:ident, $then:ident) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "push r11",
                ".cfi_adjust_cfa_offset 8",
                "call {then}",
                "pop r11",
                ".cfi_adjust_cfa_offset -8",
                "ret",
                ".cfi_endproc",
                then = sym $then,
            )
        }
    };
}

pass_number!(enter_export, through_export);
pass_number!(enter_wrapper, through_wrapper);

/// [`WRAPPERS`] entry points, one every [`WRAPPER_BYTES`].
#[unsafe(naked)]
unsafe extern "C" fn wrappers() {
    naked_asm!(
        ".set gpumem_wrapper, 0",
        ".rept {count}",
        "2: endbr64",
        "mov r11d, offset gpumem_wrapper",
        "jmp {common}",
        ".org 2b + {bytes}, 0xcc",
        ".set gpumem_wrapper, gpumem_wrapper + 1",
        ".endr",
        count = const WRAPPERS,
        bytes = const WRAPPER_BYTES,
        common = sym enter_wrapper,
    )
}

/// The pointer to give a program in place of `original`.
pub fn wrap(hook: &'static Hook, original: Code) -> Code {
    if !is_wanted(hook) {
        return original;
    }
    let binding = (original.get() as u64) << INDEX_BITS | hook.index() as u64;
    let claims = |slot: &AtomicU64| {
        slot.compare_exchange(0, binding, AcqRel, Acquire).err().is_none_or(|held| held == binding)
    };
    let wrapper = BOUND
        .iter()
        .position(claims)
        .map(|slot| (wrappers as *const ()).addr() + slot * WRAPPER_BYTES);
    wrapper.and_then(Code::new).unwrap_or_else(|| miss(hook, original))
}

fn miss(hook: &Hook, original: Code) -> Code {
    let name = hook.base_name();
    tracker::enter(|tracker| {
        tracker.note_gap(&format!("The program got a form of {name} that is not watched."))
    });
    original
}

/// A library's constructor may call CUDA before gpumem's has run.
fn is_wanted(hook: &Hook) -> bool {
    lifecycle::construct();
    config::get().is_some_and(|config| match () {
        _ if hook.is_for_pool() => pool::is_on(),
        _ if hook.is_query() => config.settings.device_limit.is_some() || pool::is_on(),
        _ => config.settings.track_device,
    })
}

fn unpack(word: u64) -> (usize, &'static Hook) {
    ((word >> INDEX_BITS) as usize, &HOOKS[word as u16 as usize])
}

unsafe extern "C" fn through_export(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    site: u64,
) -> Status {
    let (caller, hook) = unpack(site);
    let find = || Some([find_original(hook, caller)?.get() as u64, 0]);
    let Some(original) = ORIGINALS.get(site, find).and_then(|[code, _]| Code::new(code as usize))
    else {
        return NO_DEVICE;
    };
    // SAFETY: the program passed these arguments to a function of this name.
    unsafe { dispatch(Call::new(hook, original, [a, b, c, d, e, f])) }
}

unsafe extern "C" fn through_wrapper(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    slot: usize,
) -> Status {
    let (original, hook) = unpack(BOUND[slot].load(Acquire));
    // SAFETY: the program passed these arguments to the pointer that stands for this original.
    Code::new(original).map_or(NO_DEVICE, |original| unsafe {
        dispatch(Call::new(hook, original, [a, b, c, d, e, f]))
    })
}

fn find_original(hook: &Hook, caller: usize) -> Option<Code> {
    let libraries: &[&CStr] = match hook.layer {
        Layer::Driver => &[cuda::DRIVER],
        Layer::Nvml => &[crate::watch::nvml::LIBRARY],
        Layer::Runtime => crate::driver::RUNTIMES,
    };
    // Each major release of the runtime gives its symbols a version, so the loader would pass over
    // another release's. It would not pass over an interposer's.
    let is_runtimes = |code: &Code| {
        // SAFETY: the loader has just found the function there.
        let path = unsafe { loader::file_at(code.get()) }.map(CStr::to_string_lossy);
        path.is_some_and(|path| {
            path.rsplit('/').next().is_some_and(|own| own.starts_with("libcudart"))
        })
    };
    let first = loader::hidden_from(caller, hook.name);
    let own = first.filter(is_runtimes).and_then(|_| loader::linked_by(caller, hook.name));
    (own.filter(is_runtimes).or(first))
        .or_else(|| libraries.iter().find_map(|library| loader::in_library(library, hook.name)))
}

fn dispatch(call: Call) -> Status {
    match call.hook.operation {
        _ if !is_wanted(call.hook) => call.forward(),
        _ if call.hook.is_query() => call.answer(),
        _ if call.hook.is_for_pool() => call.intercept_for_pool(),
        Operation::GetProcAddress => get_proc_address(&call),
        _ => call.observe(),
    }
}

/// Replaces the pointer that the driver returns with a wrapper.
fn get_proc_address(call: &Call) -> Status {
    let status = call.forward();
    let [name, result, ..] = call.arguments.map(|argument| argument as usize);
    if status != cuda::SUCCESS || name == 0 || result == 0 {
        return status;
    }
    // SAFETY: the driver has just read this name and written this pointer.
    let (name, found) = unsafe { (CStr::from_ptr(name as _), memory::read::<usize>(result)) };
    let forms = || HOOKS.iter().filter(|hook| hook.base_name().as_bytes() == name.to_bytes());
    let (Some(any), Some(found)) = (forms().next(), Code::new(found)) else { return status };
    if loader::is_own(found.get()) || !is_wanted(any) {
        return status;
    }
    // The version and flags choose between forms with different arguments. The address says which.
    let form = forms()
        .find(|form| loader::in_library(cuda::DRIVER, form.name) == Some(found))
        .or_else(|| forms().find(|form| call.look_up(form) == Some(found)));
    let pointer = form.map_or_else(|| miss(any, found), |form| wrap(form, found));
    // SAFETY: as above.
    unsafe { (result as *mut usize).write(pointer.get()) };
    status
}
