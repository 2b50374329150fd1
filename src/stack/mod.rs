//! Stack capture: native frames from unwind tables, and Python frames from the interpreter's structs.

mod cfi;
mod image;
mod modules;
mod python;
mod python_layout;
mod unwind;

pub use modules::Modules;
pub use unwind::NativeStack;
