//! How functions are declared, and `cuGetProcAddress`, which finds them again.

use std::ffi::{CStr, c_char};

pub const VERSION: i32 = 12090;
const PER_THREAD_STREAM: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Error {
    InvalidValue = 1,
    OutOfMemory = 2,
    InvalidDevice = 101,
    InvalidContext = 201,
    InvalidHandle = 400,
    NotFound = 500,
    NotReady = 600,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CapturedEvent = 907,
    Unknown = 999,
}

pub type Outcome<T = ()> = Result<T, Error>;
pub type Out<'a, T> = Option<&'a mut T>;

pub struct Function {
    pub name: &'static str,
    /// The first CUDA version for which `cuGetProcAddress` returns this form.
    pub since: i32,
    pub address: fn() -> usize,
}

/// Exports functions that return an [`Outcome`], and lists them as the module's `FUNCTIONS`.
macro_rules! api {
    ($(fn $($name:ident $(@ $since:literal)?)|+ ($($arguments:tt)*) $body:block)*) => {
        $(api!(@each [$($name)+] ($($arguments)*) $body);)*

        pub const FUNCTIONS: &[$crate::api::Function] = &[$($($crate::api::Function {
            name: stringify!($name),
            since: 0 $(+ $since)?,
            address: || $name as *const () as usize,
        },)+)*];
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => {
        $(api!(@export $name $arguments $body);)+
    };
    (@export $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::api::status(stringify!($name), move || $body)
        }
    };
}

pub fn status(name: &'static str, call: impl FnOnce() -> Outcome) -> i32 {
    crate::calls::begin(name).and_then(|()| call()).map_or_else(|error| error as i32, |()| 0)
}

pub fn give<T>(place: Out<T>, value: T) -> Outcome {
    *place.ok_or(Error::InvalidValue)? = value;
    Ok(())
}

/// # Safety
/// `place` has room for `room` bytes.
pub unsafe fn give_text(place: *mut u8, room: i32, text: &str) -> Outcome {
    let length = text.len().min(usize::try_from(room - 1).map_err(|_| Error::InvalidValue)?);
    // SAFETY: the caller's contract.
    unsafe {
        place.copy_from(text.as_ptr(), length);
        place.add(length).write(0);
    }
    Ok(())
}

fn find(name: &CStr, version: i32, flags: u64) -> Option<usize> {
    use crate::{
        contexts, copies, devices, events, graphs, kernels, memory, pointers, pools, streams, vmm,
    };
    let modules = [
        FUNCTIONS,
        contexts::FUNCTIONS,
        copies::FUNCTIONS,
        devices::FUNCTIONS,
        events::FUNCTIONS,
        graphs::FUNCTIONS,
        pointers::FUNCTIONS,
        kernels::FUNCTIONS,
        memory::FUNCTIONS,
        pools::FUNCTIONS,
        streams::FUNCTIONS,
        vmm::FUNCTIONS,
    ];
    let is_per_thread = |function: &Function| function.name.ends_with("_ptsz");
    let forms = modules.into_iter().flatten().filter(|function| {
        function.name.split('_').next() == name.to_str().ok()
            && function.since <= version
            && (flags == PER_THREAD_STREAM || !is_per_thread(function))
    });
    forms
        .max_by_key(|function| (function.since, is_per_thread(function)))
        .map(|function| (function.address)())
}

api! {
    fn cuInit() { Ok(()) }
    fn cuDriverGetVersion(result: Out<i32>) { give(result, VERSION) }
    // PyTorch insists on finding the others.
    fn cuGetExportTable | cuMemExportToShareableHandle | cuMemImportFromShareableHandle | cuMulticastAddDevice
        | cuMulticastBindMem | cuMulticastCreate | cuMulticastUnbind | cuStreamWriteValue32 () { Err(Error::NotSupported) }
    fn cuGetErrorName | cuGetErrorString(status: i32, result: Out<*const c_char>) {
        let is_memory = status == Error::OutOfMemory as i32;
        give(result, if is_memory { c"CUDA_ERROR_OUT_OF_MEMORY" } else { c"CUDA_ERROR_SIMULATED" }.as_ptr())
    }
    fn cuGetProcAddress(name: *const c_char, result: Out<usize>, version: i32, flags: u64) {
        // SAFETY: the name is a C string.
        let found = find(unsafe { CStr::from_ptr(name) }, version, flags);
        give(result, found.unwrap_or(0)).and(found.map(drop).ok_or(Error::NotFound))
    }
    fn cuGetProcAddress_v2 @ 12000 (name: *const c_char, result: Out<usize>, version: i32, flags: u64, outcome: Out<i32>) {
        // SAFETY: the name is a C string.
        let found = find(unsafe { CStr::from_ptr(name) }, version, flags);
        let _ = give(outcome, i32::from(found.is_none()));
        give(result, found.unwrap_or(0))
    }
}
