//! The life of a process: start-up, fork and exit.

mod checkpoint;
mod exit;
mod forecast;
mod publish;
pub mod signals;
mod start;

pub use checkpoint::{abort_at_limit, is_stale, keep_fresh, keep_up, save_now};
pub use exit::finish;
pub use forecast::warn_if_due;
pub use start::start;
