//! What the tests share: building things, running them, and reading the report.

mod build;
mod job;
mod outcome;

pub use build::*;
pub use job::{Job, gpumem};
pub use outcome::{Outcome, assert_at, number, text};

pub const MIB: u64 = 1 << 20;

/// A setting for each of TensorFlow's allocators.
pub const TENSORFLOW_MODES: [(&str, &str); 4] = [
    ("TF_FORCE_GPU_ALLOW_GROWTH", "false"),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
];
