//! The three routes by which a program reaches a CUDA function: gpumem's export of its name, a
//! pointer from `dlsym`, and a pointer from `cuGetProcAddress`.
//!
//! Every hooked function takes at most six integer arguments. So each entry point only puts a
//! number in a scratch register and jumps to common code.

mod arguments;
mod proc_address;

use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use gpumem_cuda::{Call, DRIVER, HOOKS, Hook, Layer, NO_DEVICE, RUNTIMES, Status};
use gpumem_resource::pool;
use gpumem_sys::arch::{INDEX_BITS, STUB_BYTES};
use gpumem_sys::cache::AddressCache;
use gpumem_sys::loader::{self, Code};
use gpumem_sys::{call_with_number, jump_with_caller_and_index, numbered_stubs, nvml};
use gpumem_tracker::{self as tracker, config};

use crate::lifecycle;

const WRAPPERS: usize = 1024;

/// Arguments beyond a function's own are left unread in their registers.
type Original = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> Status;

/// The original and the hook that each wrapper stands for.
static BOUND: [AtomicU64; WRAPPERS] = [const { AtomicU64::new(0) }; WRAPPERS];
/// The original behind an export, by call instruction: two libraries may each have their own
/// runtime.
static ORIGINALS: AddressCache<256> = AddressCache::new();

macro_rules! export {
    ($($name:ident $details:tt)*) => {
        enum Index { $($name),* }

        $(#[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            jump_with_caller_and_index!(Index::$name as usize, enter_export)
        })*
    };
}

gpumem_cuda::with_table!(export);

#[unsafe(naked)]
unsafe extern "C" fn enter_export() {
    call_with_number!(through_export)
}

#[unsafe(naked)]
unsafe extern "C" fn enter_wrapper() {
    call_with_number!(through_wrapper)
}

#[unsafe(naked)]
unsafe extern "C" fn wrappers() {
    numbered_stubs!(WRAPPERS, enter_wrapper)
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
        .map(|slot| (wrappers as *const ()).addr() + slot * STUB_BYTES);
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
    unsafe { dispatch(hook, original, [a, b, c, d, e, f]) }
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
    Code::new(original)
        .map_or(NO_DEVICE, |original| unsafe { dispatch(hook, original, [a, b, c, d, e, f]) })
}

fn find_original(hook: &Hook, caller: usize) -> Option<Code> {
    let libraries: &[&CStr] = match hook.layer {
        Layer::Driver => &[DRIVER],
        Layer::Nvml => &[nvml::LIBRARY],
        Layer::Runtime => RUNTIMES,
    };
    // Each major release of the runtime gives its symbols a version, so the loader would pass over
    // another release's. It would not pass over an interposer's.
    let is_runtimes = |code: &Code| loader::is_in_library_named(*code, "libcudart");
    let first = loader::hidden_from(caller, hook.name);
    let own = first.filter(is_runtimes).and_then(|_| loader::linked_by(caller, hook.name));
    (own.filter(is_runtimes).or(first))
        .or_else(|| libraries.iter().find_map(|library| loader::in_library(library, hook.name)))
}

/// # Safety
/// `original` is the function that `hook` names, and the arguments are valid for it.
unsafe fn dispatch(hook: &'static Hook, original: Code, raw: [u64; 6]) -> Status {
    // SAFETY: the caller's contract.
    unsafe {
        let (function, [a, b, c, d, e, f]) = (loader::as_function::<Original>(original), raw);
        let call = Call { hook, original: &|| function(a, b, c, d, e, f) };
        if !is_wanted(hook) {
            return (call.original)();
        }
        let attribute = |index| arguments::attribute(hook, raw, index);
        match arguments::decode(hook, raw, &attribute) {
            Some(arguments) => gpumem_resource::dispatch(call, arguments),
            None => proc_address::get(function, raw),
        }
    }
}
