//! What each TensorFlow call means for the ledger.

pub mod adopt;
pub mod allocator;
mod autograph;
mod dataset;
pub mod execute;
pub mod graph;
mod library;
mod options;
pub mod pooled;
pub mod steps;

pub use library::Library;
