//! What each JAX call means for the ledger. Its allocators on a GPU are TensorFlow's.

pub mod dispatch;
pub mod host_queue;
pub mod symbols;

use gpumem_record::FrameworkId;
use gpumem_stacks::{Framework, RunningOp, Work};
use gpumem_sys::fork::Child;
use gpumem_sys::thread_state::Marked;
use gpumem_tracker::{self as tracker, AllocatorMarks};

use crate::next_tensor;

const FILES: [&[u8]; 3] = [b"libjax", b"xla_extension", symbols::PLUGIN_FILE];

pub struct Jax;

impl Framework for Jax {
    fn id(&self) -> FrameworkId {
        FrameworkId::Jax
    }

    fn owns(&self, file_name: &[u8]) -> bool {
        FILES.iter().any(|start| file_name.starts_with(start))
    }

    #[inline]
    fn running_op(&self, _: &mut Vec<u8>) -> Option<RunningOp> {
        dispatch::current().map(|_| RunningOp(0))
    }

    fn tensor_of(&self, _: RunningOp, shape: &mut Vec<u64>) -> Option<u32> {
        next_tensor::get(shape)
    }

    fn work(&self) -> Option<Work> {
        let dispatch = dispatch::current()?;
        Some(Work { function: dispatch.function, ticket: Some(dispatch.ticket), ..Work::default() })
    }

    fn start_in_child(&self, child: &Child) {
        dispatch::start_in_child(child);
        host_queue::start_in_child(child);
    }
}

/// The block that fills a pool is freed at once, and is no more the program's than a slab is.
pub fn preallocate(allocator: usize, call: impl FnOnce()) {
    let marks = AllocatorMarks::current();
    let _slab = Marked::new(&marks.slab_allocator, allocator);
    call();
    marks.took_slab.take();
}

/// The CUDA plugin's allocator could not be hooked.
pub fn note_unknown_allocator() {
    tracker::enter(|tracker| tracker.modules.frameworks.note_unrecognised(FrameworkId::Jax));
}

/// jaxlib's calls of compiled functions could not be hooked.
pub fn note_unknown_dispatch() {
    let gap =
        "This JAX calls functions in a way unknown to gpumem, so its CPU arrays may have no line.";
    tracker::enter(|tracker| tracker.note_gap(gap));
}
