//! The life of a process: start-up, fork and exit.

mod exit;
mod start;

pub use exit::finish;
pub use start::start;
