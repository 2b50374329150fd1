//! Calls of compiled functions: the line that made each, the steps, and the shapes of their outputs.

use std::cell::Cell;

use gpumem_ledger::{GraphId, Map};
use gpumem_record::{LabelId, Tensor};
use gpumem_stacks::Ticket;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::{Marked, ZeroedOption};
use gpumem_tracker::{self as tracker, Tracker, python};

use crate::{next_tensor, xla};

const MAX_EXECUTABLES: usize = 4096;

static EXECUTABLES: Lock<Option<Map<usize, Known>>> = Lock::new(None);

#[derive(Default)]
struct Known {
    function: Option<LabelId>,
    calls: u64,
    /// By their bytes. It is `None` where two of one size differ.
    outputs: Map<u64, Option<Tensor>>,
}

/// One call of an executable.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub ticket: Ticket,
    pub function: Option<LabelId>,
    executable: usize,
}

/// A call that was hooked.
pub trait Call {
    fn executable(&self) -> usize;

    fn name(&self) -> Option<&str>;

    fn run(&self);

    /// The `PrimitiveType` and the sides of each, once it has run.
    fn outputs(&self) -> Vec<(i32, Vec<u64>)>;
}

gpumem_sys::thread_state! {
    struct JaxThread {
        /// The call that it is making or, for a worker, the one that it last allocated for.
        dispatch: ZeroedOption<Dispatch>,
        is_calling: Cell<bool>,
    }
}

/// Clears the thread's call as it is dropped, which an exception does too.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        set_current(None);
    }
}

#[inline]
pub(super) fn current() -> Option<Dispatch> {
    JaxThread::current().dispatch.get()
}

pub(super) fn set_current(dispatch: Option<Dispatch>) {
    let own = &JaxThread::current().dispatch;
    own.take();
    dispatch.into_iter().for_each(|dispatch| own.set(dispatch));
}

pub(super) fn is_calling() -> bool {
    JaxThread::current().is_calling.get()
}

#[inline]
pub fn execute(call: &impl Call) {
    let name = call.name().map(|name| name.strip_prefix("jit_").unwrap_or(name));
    let may_be_step = !is_mapping_a_tree();
    let begin = |tracker: &mut Tracker| begin(tracker, call.executable(), name, may_be_step);
    let Some((dispatch, calls)) = tracker::enter(begin) else {
        return call.run();
    };
    set_current(Some(dispatch));
    next_tensor::set(None);
    let guards = (Ending, Marked::new(&JaxThread::current().is_calling, true));
    call.run();
    drop(guards);
    // Another executable may come to have this one's address.
    if let Some(_inside) = calls.is_power_of_two().then(ReentrancyGuard::enter).flatten() {
        let outputs = by_size(call.outputs());
        with_known(dispatch.executable, |known| known.outputs = outputs);
    }
}

/// An update that is not jitted dispatches the same op, from the same line, for each leaf of a tree.
fn is_mapping_a_tree() -> bool {
    let mut is_mapping = false;
    if let Some(inside) = ReentrancyGuard::enter_cancellable() {
        python::walk(&inside, |frame| {
            is_mapping = frame.is_named(b"tree_map");
            !is_mapping
        });
    }
    is_mapping
}

/// Also returns how often the executable has been called.
fn begin(
    tracker: &mut Tracker,
    executable: usize,
    name: Option<&str>,
    may_be_step: bool,
) -> (Dispatch, u64) {
    let (ticket, line) = tracker.calls.hand_over(&mut tracker.modules);
    let (function, now_ns) = (name.and_then(|name| tracker.labels.intern(name)), tracker.now_ns());
    let calls = with_known(executable, |known| {
        if known.function != function {
            *known = Known { function, ..Known::default() };
        }
        known.calls += 1;
        known.calls
    });
    if calls == Some(1) {
        tracker.definitions.finish(GraphId(executable), function, line);
    }
    if let Some(function) = function.filter(|_| may_be_step) {
        tracker.accounts.count_steps(|steps| steps.dispatched(function, line, now_ns));
    }
    (Dispatch { ticket, function, executable }, calls.unwrap_or(0))
}

fn by_size(outputs: Vec<(i32, Vec<u64>)>) -> Map<u64, Option<Tensor>> {
    let mut by_size = Map::default();
    for (kind, shape) in outputs {
        let Some(dtype) = Tensor::dtype_named(xla::dtype_name(kind)) else { continue };
        let tensor = Tensor { bytes: Tensor::bytes_of(dtype, &shape), dtype, shape };
        let known = by_size.entry(tensor.bytes).or_insert_with(|| Some(tensor.clone()));
        known.take_if(|known| *known != tensor);
    }
    by_size
}

fn with_known<T>(executable: usize, work: impl FnOnce(&mut Known) -> T) -> Option<T> {
    EXECUTABLES.with(|all| {
        all.take_if(|all| all.len() > MAX_EXECUTABLES);
        work(all.get_or_insert_default().entry(executable).or_default())
    })
}

/// An allocator is about to serve this thread. If it is for an output, that gives the shape.
#[inline]
pub fn announce(bytes: u64) {
    next_tensor::set(None);
    if let Some((dispatch, _inside)) = current().zip(ReentrancyGuard::enter_cancellable()) {
        with_known(dispatch.executable, |known| {
            let tensor = known.outputs.get(&bytes).and_then(Option::as_ref);
            next_tensor::set(tensor.map(|own| (own.dtype, &own.shape[..])));
        });
    }
}

pub(super) fn start_in_child(child: &Child) {
    set_current(None);
    EXECUTABLES.start_afresh(child, None);
}
