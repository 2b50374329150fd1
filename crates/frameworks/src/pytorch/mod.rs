//! What each PyTorch call means for the ledger.

pub mod allocator;
pub mod autograd;
mod ops;
mod scopes;
pub mod symbols;

use std::cell::Cell;
use std::ops::Range;

use gpumem_record::{FrameworkId, Kind, LabelId};
use gpumem_stacks::{Framework, Recognition, RunningOp, Work};
use gpumem_sys::fork::Child;
use gpumem_sys::image::Image;
use gpumem_sys::thread_state::ZeroedOption;

use self::symbols::Role;
use crate::next_tensor;

const FILES: [&[u8]; 2] = [b"libtorch", b"libc10"];
const ALLOCATORS_FILE: &[u8] = b"libc10_cuda";
const OPS_FILE: &[u8] = b"libtorch_cpu";

pub struct PyTorch;

gpumem_sys::thread_state! {
    struct TorchThread {
        has_made_tensor: Cell<bool>,
        /// The modules that it was in when it last made one.
        scope: ZeroedOption<LabelId>,
        /// The node of the autograd graph that it is evaluating.
        node: Cell<usize>,
    }
}

impl Framework for PyTorch {
    fn id(&self) -> FrameworkId {
        FrameworkId::PyTorch
    }

    fn owns(&self, file_name: &[u8]) -> bool {
        FILES.iter().any(|start| file_name.starts_with(start))
    }

    fn recognise(&self, file_name: &[u8], library: &Image) -> Recognition {
        let imports = |(name, definition): (&[u8], Option<_>)| {
            definition.is_none() && symbols::has_role(name, Role::ReportUsage)
        };
        match () {
            _ if !file_name.starts_with(ALLOCATORS_FILE) => Recognition::Plain,
            _ if !library.symbols().any(imports) => Recognition::Unknown,
            _ if allocator::is_caching() => Recognition::Allocator(Kind::Slab),
            _ => Recognition::Allocator(Kind::Tensor),
        }
    }

    #[inline]
    fn running_op(&self, _: &mut Vec<u8>) -> Option<RunningOp> {
        let own = TorchThread::current();
        (own.has_made_tensor.get() || own.node.get() != 0).then_some(RunningOp(0))
    }

    fn tensor_of(&self, _: RunningOp, shape: &mut Vec<u64>) -> Option<u32> {
        next_tensor::get(shape)
    }

    fn work(&self) -> Option<Work> {
        let own = TorchThread::current();
        let work = autograd::work_of(own.node.get());
        Some(Work { scope: own.scope.get().or(work.scope), ..work })
    }

    fn op_functions(&self, file_name: &[u8], library: &Image) -> Vec<(Range<usize>, Box<str>)> {
        let symbols = file_name.starts_with(OPS_FILE).then(|| library.symbols());
        let op =
            |(symbol, addresses): (&[u8], Option<_>)| Some((addresses?, ops::named_by(symbol)?));
        symbols.into_iter().flatten().filter_map(op).collect()
    }

    fn name_op(&self, scope: &str, functions: &[&str]) -> Option<String> {
        ops::whole_name(scope, functions)
    }

    fn start_in_child(&self, child: &Child) {
        TorchThread::current().scope.take();
        autograd::start_in_child(child);
    }
}
