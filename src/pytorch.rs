//! The exports that stand in for PyTorch's own functions.

use gpumem_frameworks::pytorch::allocator::{self, Device};
use gpumem_frameworks::pytorch::autograd::{self, Node};
use gpumem_frameworks::pytorch::symbols::{HOOKS, ROLES, Role};
use gpumem_sys::arch::SavedArguments;
use gpumem_sys::{memory, thread};

use crate::library::{Libraries, Names};

static LIBRARIES: Libraries = Libraries::new();
const NAMES: Names = Names { hooks: HOOKS, helpers: &[] };

macro_rules! export {
    ($($table:tt)*) => { crate::routed_exports!(route; $($table)*); };
}

gpumem_frameworks::with_pytorch_hooks!(export);

/// Returns the function to jump to.
unsafe extern "C-unwind" fn route(
    saved: &mut SavedArguments,
    index: usize,
    caller: usize,
) -> usize {
    let (_, original) = LIBRARIES.original(NAMES, caller, index);
    let [first, second, _, fourth, fifth, _] = saved.integers;
    let [_, sides, rank, _, _, scalar_type] = saved.with_result();
    // SAFETY: where it is used, these are the start and the length of an `IntArrayRef`.
    let shape =
        || unsafe { if rank == 0 { &[] } else { std::slice::from_raw_parts(sides as _, rank) } };
    match ROLES[index] {
        _ if thread::current().is_inside() => {}
        Role::ReportUsage => allocator::report_usage(first, second as i64, Device(fifth)),
        Role::ReportFailure => allocator::report_failure(first as u64, Device(fourth)),
        Role::Empty => allocator::announce(scalar_type as u8, shape()),
        Role::EmptyStrided => allocator::announce(saved.seventh_after_result() as u8, shape()),
        Role::NumberNode => autograd::number_node(),
        Role::AttachNode => {
            // SAFETY: an edge begins with its pointer to a node, which may be null.
            unsafe { node_at(memory::read(second)) }.map_or((), autograd::attach_node)
        }
        Role::Backward => autograd::begin_backward(),
        Role::EvaluateNode => {
            saved.integers[5] = original.get();
            return (evaluate_node as *const ()).addr();
        }
    }
    original.get()
}

/// # Safety
/// `address` is null, or that of a node.
unsafe fn node_at(address: usize) -> Option<Node> {
    // SAFETY: the caller's contract. A node has virtual functions.
    (address != 0).then(|| Node(address, unsafe { memory::read(address) }))
}

unsafe extern "C-unwind" fn evaluate_node(
    engine: usize,
    task: usize,
    node: usize,
    inputs: usize,
    queue: usize,
    original: unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize),
) {
    // SAFETY: these are the arguments that PyTorch passed.
    unsafe {
        let call = || original(engine, task, node, inputs, queue);
        node_at(node).map_or_else(call, |node| autograd::evaluate(node, call))
    }
}
