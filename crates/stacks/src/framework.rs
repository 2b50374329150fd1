//! What stack capture asks of a framework such as TensorFlow.

use std::ops::Range;

use gpumem_record::{Coverage, FrameworkId, Kind, LabelId, PythonFrameId};
use gpumem_sys::fork::Child;
use gpumem_sys::image::Image;

use crate::Ticket;

pub type Frameworks = &'static [&'static dyn Framework];

/// A framework's own number for an op that this thread is running.
#[derive(Clone, Copy)]
pub struct RunningOp(pub usize);

/// What a framework's hooks have already entered in the tracker about this thread's work.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// The modules that it is in.
    pub scope: Option<LabelId>,
    pub function: Option<LabelId>,
    pub forward_line: Option<PythonFrameId>,
    /// The call that it is for, which may be another thread's.
    pub ticket: Option<Ticket>,
}

/// What one of a framework's libraries is to gpumem.
pub enum Recognition {
    Plain,
    /// It is an allocator with no function to wrap. Whatever it takes from the driver is of this kind.
    Allocator(Kind),
    /// It has an allocator of a release that gpumem does not know.
    Unknown,
}

/// These are called under a heap hook, and so must not call the framework itself.
pub trait Framework: Sync {
    fn id(&self) -> FrameworkId;

    /// Whether a library of this file name is the framework's.
    fn owns(&self, file_name: &[u8]) -> bool;

    fn recognise(&self, _file_name: &[u8], _library: &Image) -> Recognition {
        Recognition::Plain
    }

    /// If this thread is running an op, appends as much of the op's name as is known now.
    fn running_op(&self, name: &mut Vec<u8>) -> Option<RunningOp>;

    /// If the op is allocating a tensor, appends the tensor's sides and returns its dtype.
    fn tensor_of(&self, op: RunningOp, shape: &mut Vec<u64>) -> Option<u32>;

    /// It is asked only if [`Framework::running_op`] has given an op.
    fn work(&self) -> Option<Work> {
        None
    }

    /// The addresses and names of a library's functions that tell which op a stack is in.
    fn op_functions(&self, _file_name: &[u8], _library: &Image) -> Vec<(Range<usize>, Box<str>)> {
        Vec::new()
    }

    /// The whole name of an op, from its [`Work`]'s scope and those functions, innermost first.
    fn name_op(&self, _scope: &str, _symbols: &[&str]) -> Option<String> {
        None
    }

    /// Says in a record what of the framework was not seen.
    fn describe(&self, _: &mut Coverage) {}

    fn start_in_child(&self, _: &Child) {}
}
