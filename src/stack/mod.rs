//! Stack capture: native frames from unwind tables, and Python frames from the interpreter's
//! structs.

pub mod annotation;
mod calls;
mod cfi;
mod extent;
mod image;
mod last_stack_cache;
mod modules;
mod python;
mod python_layout;
mod unwind;

pub use calls::Calls;
pub use image::Image;
pub use modules::{Exports, Modules};
pub use unwind::NativeStack;
