//! A count of the calls to each function, and failures on demand.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::api::{Error, Outcome};
use crate::state::setting;

#[derive(Default)]
pub struct Calls {
    counts: BTreeMap<&'static str, u64>,
    /// The functions that fail, at every so many calls to any of them.
    failing: Vec<String>,
    fails_every: u64,
    candidates: u64,
}

static CALLS: LazyLock<Mutex<Calls>> = LazyLock::new(|| {
    let names = std::env::var("CUDA_SIM_FAIL").unwrap_or_default();
    let (failing, fails_every) =
        (names.split(',').map(String::from).collect(), setting("CUDA_SIM_FAIL_EVERY", 1));
    Mutex::new(Calls { failing, fails_every, ..Calls::default() })
});

pub fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().expect("no call panics")
}

/// Counts a call under its unsuffixed name, and says whether it may go ahead.
pub fn begin(name: &'static str) -> Outcome {
    let (mut calls, name) = (calls(), name.split('_').next().unwrap_or(name));
    *calls.counts.entry(name).or_default() += 1;
    if !calls.failing.iter().any(|failing| failing == name) {
        return Ok(());
    }
    calls.candidates += 1;
    if calls.candidates.is_multiple_of(calls.fails_every) { Err(Error::Unknown) } else { Ok(()) }
}

/// How often a function has been called, for a test to read as it runs.
#[unsafe(no_mangle)]
unsafe extern "C" fn simulated_calls(name: *const c_char) -> u64 {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    calls().counts.get(&*name).copied().unwrap_or(0)
}
