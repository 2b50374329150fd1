//! The kernel, the loader, raw memory and other libraries' functions, behind small wrappers. Apart
//! from the exported symbols, all of the preload's unsafe code is here.

pub mod allocator;
pub mod arch;
pub mod cache;
pub mod cuda;
pub mod exit;
pub mod extent;
pub mod filter;
pub mod fork;
pub mod headroom;
pub mod image;
pub mod kernel;
pub mod loader;
pub mod lock;
pub mod memory;
pub mod nvml;
pub mod own_heap;
pub mod pipes;
pub mod procfs;
pub mod python;
pub mod shared_file;
pub mod signal;
pub mod snoop;
pub mod stack;
pub mod stderr;
pub mod thread;
pub mod thread_state;
pub mod vtable;
