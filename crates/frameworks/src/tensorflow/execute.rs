//! Eager ops and function calls: who is waiting for TensorFlow, and which step it is.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::Handle;
use gpumem_record::{KERAS_STEP_FUNCTIONS, StepSource, function_name};
use gpumem_sys::python::Paused;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::supervisor::{self, Context};
use gpumem_tracker::{self as tracker, Tracker, config};

use super::dataset;

static HAS_RUN_OPS: AtomicBool = AtomicBool::new(false);

/// Keeps this thread's call among those in flight until it is dropped.
struct InFlight;

/// The op of a call to `TFE_Execute`. A method returns `None` if this release lacks its function.
pub trait EagerOp {
    /// It and the inputs may be read only until the op runs.
    fn name(&self) -> Option<&CStr>;

    fn input_count(&self) -> Option<usize>;

    fn input(&self, index: usize) -> Option<Handle>;

    /// A value of `DataType`.
    fn input_type(&self, index: usize) -> Option<c_int>;

    fn first_word(&self, index: usize) -> Option<i64>;

    /// Makes the call that was hooked.
    fn run(&mut self);

    fn has_succeeded(&self) -> bool;

    fn first_result(&self) -> Option<Handle>;
}

pub(super) fn has_run_ops() -> bool {
    HAS_RUN_OPS.load(Relaxed)
}

pub(super) fn start_in_child() {
    HAS_RUN_OPS.store(false, Relaxed);
}

/// The thread is among those in flight until this returns, and no longer.
#[inline]
pub fn execute(mut op: impl EagerOp, paused: &Paused) {
    let name = op.name();
    if let Some(_in_flight) =
        name.filter(|name| is_plain(name)).and_then(|_| InFlight::plain(paused))
    {
        return op.run();
    }
    let name = name.and_then(|name| name.to_str().ok()).unwrap_or_default();
    let stage = dataset::Unfinished::read(&op, name);
    let in_flight = InFlight::begin(paused, name, dataset::iterator(&op, name));
    op.run();
    drop(in_flight);
    if let Some(stage) = stage.filter(|_| op.has_succeeded()) {
        stage.finish(op.first_result());
    }
}

/// Whether an op is surely neither a function nor part of a pipeline. An eager loop runs thousands of
/// those a second, each with gpumem's code gone from the caches, so they get a short path.
#[inline(always)]
fn is_plain(name: &CStr) -> bool {
    let mut last_four = 0u32;
    name.to_bytes().iter().all(|&byte| {
        last_four = last_four << 8 | u32::from(byte);
        !matches!(&last_four.to_be_bytes(), b"\0\0__" | b"Data" | b"Iter")
    })
}

impl InFlight {
    #[inline(always)]
    fn plain(paused: &Paused) -> Option<Self> {
        tracker::try_briefly(|tracker| tracker.calls.begin_plain(&tracker.modules, paused))
            .map(|()| Self)
    }

    #[inline(never)]
    fn begin(paused: &Paused, name: &str, iterator: Option<Handle>) -> Option<Self> {
        tracker::enter(|tracker| {
            // Many scripts set TF_CONFIG themselves, which they must do before their first op.
            if !HAS_RUN_OPS.swap(true, Relaxed) {
                tracker.rank = config::rank().or(tracker.rank.take());
            }
            let name_of_function = function_name(name);
            let function = name_of_function.and_then(|name| tracker.labels.intern(name));
            let (takes_element, now_ns) = (dataset::takes_element(name), tracker.now_ns());
            let Tracker { calls, modules, accounts, .. } = tracker;
            let is_outermost = calls.begin(modules, paused, function, takes_element);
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
            (!tracker.wants_service()).then(|| tracker.calls.end_unused())?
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
    let wants_service = tracker::with_even_if_exhausted(&inside, |tracker| {
        tracker.calls.end(&mut tracker.modules);
        tracker.wants_service()
    });
    if wants_service == Some(true) {
        supervisor::start_service(&inside);
    }
    supervisor::poll(&inside, Context::Hook);
}
