//! Small wrappers around the kernel, the loader and raw memory.

pub mod allocator;
pub mod cache;
pub mod filter;
pub mod headroom;
pub mod kernel;
pub mod loader;
pub mod lock;
pub mod memory;
pub mod own_heap;
pub mod pipes;
pub mod procfs;
pub mod shared_file;
pub mod signal;
pub mod stderr;
pub mod thread;
