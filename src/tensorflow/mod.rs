//! What each TensorFlow call means for the ledger.

pub mod allocator;
mod autograph;
mod dataset;
pub mod execute;
pub mod graph;
mod library;

pub use library::Library;
