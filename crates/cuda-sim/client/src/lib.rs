//! How the simulator's runtime and libraries reach its driver. Like NVIDIA's, they look up one
//! function with `dlsym` and ask that for the rest.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

pub type Status = i32;
pub type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> Status;
type GetProcAddress =
    unsafe extern "C" fn(*const c_char, *mut Option<Function>, i32, u64, *mut i32) -> Status;

pub const VERSION: i32 = 12090;
pub const PER_THREAD_STREAM: u64 = 2;

static GET_PROC_ADDRESS: LazyLock<GetProcAddress> = LazyLock::new(|| {
    // SAFETY: both names end in a nul, and the symbol has this type.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        assert!(!driver.is_null(), "the simulated driver is not on the library path");
        std::mem::transmute::<*mut libc::c_void, Option<GetProcAddress>>(libc::dlsym(
            driver,
            c"cuGetProcAddress_v2".as_ptr(),
        ))
    }
    .expect("the driver has cuGetProcAddress_v2")
});

pub fn look_up(name: &CStr, flags: u64) -> Function {
    let (mut function, mut outcome) = (None, 0);
    // SAFETY: the pointers are to a C string and to locals.
    unsafe { GET_PROC_ADDRESS(name.as_ptr(), &mut function, VERSION, flags, &mut outcome) };
    function.unwrap_or_else(|| panic!("the driver has no {name:?}"))
}

/// Calls a driver function by its unsuffixed name. It is as unsafe as that function.
#[macro_export]
macro_rules! driver {
    ($name:literal $([$flags:expr])? $(, $argument:expr)*) => {{
        static FUNCTION: std::sync::LazyLock<$crate::Function> =
            std::sync::LazyLock::new(|| $crate::look_up($name, 0 $(| $flags)?));
        let given: &[u64] = &[$($argument as u64),*];
        let [a, b, c, d, e] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        FUNCTION(a, b, c, d, e)
    }};
}

/// Exports functions that ignore their arguments and return a constant.
#[macro_export]
macro_rules! constant {
    ($value:expr => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> usize {
            $value
        }
    )*};
}

/// Exports functions whose bodies are one unsafe block, under the contract of NVIDIA's namesakes.
#[macro_export]
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::Status {
            // SAFETY: the caller keeps the contract of NVIDIA's function of this name.
            unsafe { $body }
        }
    )*};
}

/// Stores a result, and succeeds.
pub fn give<T>(place: Option<&mut T>, value: T) -> Status {
    if let Some(place) = place {
        *place = value;
    }
    0
}
