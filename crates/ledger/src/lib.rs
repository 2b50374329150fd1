//! Who allocated what, and when. Nothing here knows about hooks, threads or locks.
//!
//! [`Accounts`] keeps the sums and history of each callsite. [`Mappings`] and [`CudaBlocks`] know
//! which [`Charge`] to give back when an address or handle is released.
#![forbid(unsafe_code)]

mod accounts;
mod cuda;
mod history;
mod mappings;
mod python_frames;
pub mod sampling;

pub use accounts::{Accounts, Charge, StackRef};
pub use cuda::{Block, BlockKey, Context, CudaBlocks, DevicePtr, Lifetime, MemoryHandle, Pool};
pub use mappings::Mappings;
pub use python_frames::PythonFrames;
pub use sampling::Weight;

/// A hash map with a fixed seed: the standard one takes its seed from thread-local storage.
pub type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;
