//! Stack capture: native frames from unwind tables, and Python frames from the interpreter's
//! structs. What has been seen before is found again with no lock.
#![forbid(unsafe_code)]

mod calls;
mod framework;
mod framework_libraries;
mod last_stack_cache;
mod modules;
pub mod python;
mod unwind;

pub use calls::{Calls, Ticket};
pub use framework::{Framework, Frameworks, Recognition, RunningOp, Work};
pub use framework_libraries::FrameworkLibraries;
pub use modules::Modules;
pub use unwind::NativeStack;
