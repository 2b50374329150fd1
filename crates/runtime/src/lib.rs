//! The life of a process: start-up, fork and exit, and the service thread that reads, saves and warns
//! in between.
#![forbid(unsafe_code)]

mod checkpoint;
mod exit;
mod forecast;
mod holders;
mod pages;
mod publish;
mod resident;
pub mod service;
pub mod signals;
mod start;
mod supervisor;
mod trim;

pub use exit::finish;
pub use start::{abandon, start, start_in_child};
