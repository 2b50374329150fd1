//! The process's ledgers, and the two ways into them: a thread's own [`buffers`], and [`with`].
#![forbid(unsafe_code)]

mod access;
mod batch;
mod blocks;
pub mod buffers;
pub mod config;
mod devices;
mod entries;
pub mod family;
mod marks;
pub mod python;
pub mod sampling;
pub mod store_watch;
pub mod supervisor;
mod tracker;

pub use access::{
    enter, is_stopped, start, start_in_child, stop, try_briefly, unwind, with,
    with_even_if_exhausted, with_stack,
};
pub use blocks::Source;
pub use devices::{DeviceBlock, ReleaseStep};
pub use entries::Request;
pub use marks::AllocatorMarks;
pub use tracker::Tracker;
