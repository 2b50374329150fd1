//! Eager ops and function calls: who is waiting for TensorFlow, and which step it is.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::Handle;
use gpumem_record::{KERAS_STEP_FUNCTIONS, StepSource, function_name};

use super::Library;
use super::dataset::{self, EagerOp};
use crate::stack::annotation::{self, Layout};
use crate::symbols::Helper;
use crate::sys::thread::{self, ReentrancyGuard};
use crate::tracker::{self, Tracker};
use crate::{config, watch};

/// Keeps this thread's call among those in flight until it is dropped.
struct InFlight;

/// Wraps the getter of the thread's annotation. Hooks cannot call the getter, which may allocate.
pub unsafe extern "C-unwind" fn annotation(
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    library: &Library,
    original: unsafe extern "C-unwind" fn() -> usize,
) -> usize {
    // SAFETY: it takes no argument.
    let (address, thread) = (unsafe { original() }, thread::current());
    if !annotation::is_known(thread, address) {
        // SAFETY: the annotation lives as long as this thread.
        unsafe {
            let known = Layout::from_bits(library.annotation_layout.load(Relaxed));
            if let Some(layout) = known.or_else(|| Layout::of_unused(address)) {
                library.annotation_layout.store(layout as usize, Relaxed);
                annotation::remember(thread, address, layout);
            }
        }
    }
    address
}

/// Wraps `TFE_Execute`.
pub unsafe extern "C-unwind" fn execute(
    op: usize,
    results: *mut usize,
    count: *mut c_int,
    status: usize,
    library: &Library,
    original: unsafe extern "C-unwind" fn(usize, *mut usize, *mut c_int, usize),
) {
    // SAFETY: these are the arguments that TensorFlow passed, and the signatures of its C API. The
    // name lives until the op runs, and the inputs too.
    unsafe {
        let get =
            library.helper::<unsafe extern "C" fn(usize, usize) -> *const c_char>(Helper::OpName);
        let name = get.map(|get| get(op, status)).filter(|name| !name.is_null());
        if let Some(_in_flight) =
            name.filter(|&name| is_plain(name)).and_then(|_| InFlight::plain())
        {
            return original(op, results, count, status);
        }
        let name = name.and_then(|name| CStr::from_ptr(name).to_str().ok()).unwrap_or_default();
        let eager = EagerOp::new(library, op, status);
        let stage = dataset::Unfinished::read(&eager, name);
        let in_flight = InFlight::begin(name, eager.iterator(name));
        original(op, results, count, status);
        drop(in_flight);
        if let Some(stage) = stage.filter(|_| eager.has_succeeded()) {
            stage.finish((*count > 0).then(|| *results));
        }
    }
}

/// Whether an op is surely neither a function nor part of a pipeline. An eager loop runs thousands of
/// those a second, each with gpumem's code gone from the caches, so they get a short path.
///
/// # Safety
/// `name` is a C string.
#[inline(always)]
unsafe fn is_plain(name: *const c_char) -> bool {
    // SAFETY: the caller's contract, and no byte is read after the nul.
    let mut bytes = (0..).map(|at| unsafe { *name.add(at) } as u8).take_while(|&byte| byte != 0);
    let mut last_four = 0u32;
    bytes.all(|byte| {
        last_four = last_four << 8 | u32::from(byte);
        !matches!(&last_four.to_be_bytes(), b"\0\0__" | b"Data" | b"Iter")
    })
}

impl InFlight {
    #[inline(always)]
    fn plain() -> Option<Self> {
        tracker::try_briefly(|tracker| tracker.calls.begin_plain(&tracker.modules)).map(|()| Self)
    }

    #[inline(never)]
    fn begin(name: &str, iterator: Option<Handle>) -> Option<Self> {
        tracker::enter(|tracker| {
            // Many scripts set TF_CONFIG themselves, which they must do before their first op.
            if !tracker.calls.any_made {
                tracker.rank = config::rank().or(tracker.rank.take());
            }
            let name_of_function = function_name(name);
            let function = name_of_function.and_then(|name| tracker.labels.intern(name));
            let (takes_element, now_ns) = (dataset::takes_element(name), tracker.now_ns());
            let Tracker { calls, modules, accounts, .. } = tracker;
            let is_outermost = calls.begin(modules, function, takes_element);
            if !is_outermost || function.is_none() && !takes_element {
                return;
            }
            accounts.count_steps(|steps| {
                if name_of_function.is_some_and(|name| KERAS_STEP_FUNCTIONS.contains(&name)) {
                    steps.begin(StepSource::Keras, now_ns);
                }
                match (function, iterator) {
                    (Some(function), _) => steps.function_called(function, now_ns),
                    (None, Some(iterator)) => steps.element_taken(iterator, now_ns),
                    (None, None) => steps.begin(StepSource::Iterator, now_ns),
                }
            });
        })
        .map(|()| Self)
    }
}

impl Drop for InFlight {
    #[inline(always)]
    fn drop(&mut self) {
        let end = |tracker: &mut Tracker| {
            (!watch::saver::is_wanted(tracker)).then(|| tracker.calls.end_unused())?
        };
        if tracker::try_briefly(end).is_none() {
            end_call();
        }
    }
}

#[inline(never)]
fn end_call() {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    // Other threads read this one's frames until the call is taken off the list.
    let wants_saver = tracker::with_even_if_exhausted(&inside, |tracker| {
        tracker.calls.end(&mut tracker.modules);
        watch::saver::is_wanted(tracker)
    });
    if wants_saver == Some(true) {
        watch::saver::start(&inside);
    }
    watch::poll(&inside);
}
