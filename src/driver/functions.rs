//! The functions that gpumem calls, and how it finds and calls them.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{DRIVER, NOT_SUPPORTED, RUNTIMES, SUCCESS, Status};
use crate::sys::loader::{self, Code, c_name};

/// Marks a function that a loaded driver lacks.
const ABSENT: usize = 1;

macro_rules! functions {
    ($($name:ident)*) => {
        #[expect(non_camel_case_types)]
        #[derive(Clone, Copy)]
        pub enum Function { $($name),* }

        const ALL: &[(Function, &CStr)] =
            &[$((Function::$name, c_name(concat!(stringify!($name), "\0")))),*];
    };
}

functions! {
    cuCtxGetCurrent cuCtxGetDevice cuCtxSetCurrent cuCtxSynchronize
    cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetDefaultMemPool cuDeviceGetMemPool
    cuDeviceGetPCIBusId cuDeviceGetUuid cuDeviceGetUuid_v2 cuDevicePrimaryCtxGetState
    cuDeviceTotalMem_v2
    cuEventCreate cuEventDestroy_v2 cuEventQuery cuEventRecord cuEventSynchronize
    cuMemAddressReserve cuMemAlloc_v2 cuMemCreate cuMemFree_v2 cuMemFreeAsync
    cuMemGetAllocationGranularity cuMemGetInfo_v2 cuMemMap cuMemPoolGetAttribute cuMemPoolTrimTo
    cuMemRelease cuMemSetAccess cuMemUnmap cuPointerGetAttribute
    cuStreamGetCtx cuStreamGetId cuStreamIsCapturing cuStreamSynchronize
    cuStreamWaitEvent cuThreadExchangeStreamCaptureMode
    cudaGetDevice cudaMemGetInfo
}

static CODES: [AtomicUsize; ALL.len()] = [const { AtomicUsize::new(0) }; ALL.len()];

/// An argument: a value, or the place for the answer.
#[derive(Clone, Copy)]
pub enum Argument {
    Is(u64),
    Answer,
    /// The place for an answer that is not wanted.
    Ignored,
}

/// Calls a function that stores an integer of up to 64 bits, which starts as `$initial`.
macro_rules! call {
    ($name:ident, $initial:expr $(, $argument:expr)*) => {
        $crate::driver::functions::Function::$name.call($initial, &[$($argument),*])
    };
}

/// [`call`], when the cause of a failure makes no difference.
macro_rules! ask {
    ($($call:tt)*) => { $crate::driver::functions::call!($($call)*).ok() };
}

pub(super) use {ask, call};

/// Finds every function now, so that no later call needs the loader's lock. Returns whether there
/// is a driver.
pub fn prepare() -> bool {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.load(Acquire) && is_loaded() {
        ALL.iter().for_each(|(function, _)| _ = function.code());
        IS_PREPARED.store(true, Release);
    }
    IS_PREPARED.load(Acquire)
}

/// The runtime loads the driver only when it is first called.
fn is_loaded() -> bool {
    loader::in_library(DRIVER, c"cuInit").is_some()
}

impl Function {
    fn code(self) -> Option<Code> {
        let (code, (_, name)) = (&CODES[self as usize], ALL[self as usize]);
        if code.load(Relaxed) == 0 {
            let in_libraries = |libraries: &[&CStr]| {
                libraries.iter().find_map(|library| loader::in_library(library, name))
            };
            let found = in_libraries(&[DRIVER])
                .or_else(|| loader::next(name))
                .or_else(|| in_libraries(RUNTIMES));
            let missing = || if is_loaded() { ABSENT } else { 0 };
            code.store(found.map_or_else(missing, Code::get), Relaxed);
        }
        Code::new(code.load(Relaxed)).filter(|code| code.get() != ABSENT)
    }

    pub fn call(self, initial: u64, arguments: &[Argument]) -> Result<u64, Status> {
        let (mut answer, mut ignored) = (initial, 0u64);
        let [a, b, c, d, e] = std::array::from_fn(|index| match arguments.get(index) {
            Some(Argument::Is(value)) => *value,
            Some(Argument::Answer) => (&raw mut answer).expose_provenance() as u64,
            Some(Argument::Ignored) | None => (&raw mut ignored).expose_provenance() as u64,
        });
        let code = self.code().ok_or(NOT_SUPPORTED)?;
        // SAFETY: each use in this module's parent gives the arguments that cuda.h lists. Handles
        // are the program's or the driver's own, and the places for answers are eight bytes wide.
        let status = unsafe {
            loader::as_function::<unsafe extern "C" fn(u64, u64, u64, u64, u64) -> Status>(code)(
                a, b, c, d, e,
            )
        };
        if status == SUCCESS { Ok(answer) } else { Err(status) }
    }
}
