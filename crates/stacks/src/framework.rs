//! What stack capture asks of a framework such as TensorFlow.

use gpumem_record::Coverage;
use gpumem_sys::image::Image;

pub type Frameworks = &'static [&'static dyn Framework];

/// A framework's own number for an op that this thread is running.
#[derive(Clone, Copy)]
pub struct RunningOp(pub usize);

/// These are called under a heap hook, and so must not call the framework itself.
pub trait Framework: Sync {
    /// Whether a library of this file name is the framework's.
    fn owns(&self, file_name: &[u8]) -> bool;

    /// A sentence on what the report will lack, if one of its libraries is of an unknown release.
    fn gap_in(&self, file_name: &[u8], library: &Image) -> Option<&'static str>;

    /// If this thread is running an op, appends the op's name.
    fn running_op(&self, name: &mut Vec<u8>) -> Option<RunningOp>;

    /// If the op is allocating a tensor, appends the tensor's sides and returns its dtype.
    fn tensor_of(&self, op: RunningOp, shape: &mut Vec<u64>) -> Option<u32>;

    /// Says in a record that the framework was seen, and what of it was not.
    fn describe(&self, coverage: &mut Coverage, has_run_ops: bool);
}
