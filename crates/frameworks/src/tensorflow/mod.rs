//! What each TensorFlow call means for the ledger.

pub mod adopt;
pub mod allocator;
pub mod annotation;
mod autograph;
mod dataset;
pub mod execute;
pub mod graph;
mod options;
pub mod pooled;
pub mod steps;
pub mod symbols;

use gpumem_record::{Coverage, FrameworkId};
use gpumem_stacks::{Framework, Recognition, RunningOp};
use gpumem_sys::fork::Child;
use gpumem_sys::image::Image;

use self::symbols::Role;

/// The starts of the file names of TensorFlow's libraries, and that of the one with its allocators.
const FILES: [&[u8]; 3] = [b"libtensorflow", b"_pywrap_tensorflow", b"lib_pywrap_tensorflow"];
const ALLOCATORS_FILE: &[u8] = b"libtensorflow_framework";

pub struct TensorFlow;

impl Framework for TensorFlow {
    fn id(&self) -> FrameworkId {
        FrameworkId::TensorFlow
    }

    fn owns(&self, file_name: &[u8]) -> bool {
        FILES.iter().any(|start| file_name.starts_with(start))
    }

    fn recognise(&self, file_name: &[u8], library: &Image) -> Recognition {
        let is_unknown = file_name.starts_with(ALLOCATORS_FILE)
            && symbols::names(Role::Carve).all(|name| library.export(name).is_none());
        if is_unknown { Recognition::Unknown } else { Recognition::Plain }
    }

    fn running_op(&self, name: &mut Vec<u8>) -> Option<RunningOp> {
        annotation::running_op(name)
    }

    fn tensor_of(&self, op: RunningOp, shape: &mut Vec<u64>) -> Option<u32> {
        annotation::tensor_of(op, shape)
    }

    fn describe(&self, coverage: &mut Coverage) {
        if execute::has_run_ops() && !annotation::is_recognised() {
            let gap =
                "This TensorFlow notes its ops in a way unknown to gpumem, so they are not named.";
            coverage.gaps.push(gap.into());
        }
    }

    fn start_in_child(&self, _: &Child) {
        execute::start_in_child();
    }
}
