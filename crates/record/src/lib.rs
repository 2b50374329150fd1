//! The record of one process: what it holds, its file format, and the folders it is kept in.
#![forbid(unsafe_code)]

pub mod format;
mod model;
mod stack;
pub mod store;
mod tensorflow;
mod usage;

pub use model::*;
pub use stack::*;
pub use tensorflow::*;
pub use usage::*;
