//! The life of a process: start-up, fork and exit.

mod exit;
mod interim;
mod publish;
mod start;

pub use exit::finish;
pub use interim::{abort_at_limit, keep_up};
pub use start::start;
