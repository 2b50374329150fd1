//! What the tests share: building things, running them, and reading the report.

mod build;
mod job;
mod outcome;

pub use build::*;
pub use job::Job;
pub use outcome::{Outcome, assert_at, number, text};
