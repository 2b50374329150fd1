//! Who allocated what, and when. Nothing here knows about hooks, threads or locks.
//!
//! [`Accounts`] keeps the sums and history of each callsite. [`HeapBlocks`], [`Mappings`],
//! [`CudaBlocks`] and [`Slabs`] know which [`Charge`] to give back when an address or handle is
//! released.
#![forbid(unsafe_code)]

mod accounts;
mod block_table;
mod callsites;
mod churn;
mod cuda;
mod cuda_table;
mod definitions;
mod failures;
mod fragmentation_map;
mod heap;
mod history;
mod labels;
mod layers;
mod live_blocks;
mod mappings;
mod plans;
mod python_frames;
mod residency;
mod retention;
pub mod sampling;
mod search_schedule;
mod searches;
mod slabs;
mod stages;
mod step_traces;
mod steps;
mod tapes;
mod usage;

pub use accounts::{Accounts, Charge};
pub use block_table::Pack;
pub use callsites::{CallsiteId, StackRef};
pub use churn::{Churn, Strides};
pub use cuda::{
    BlockKey, Change, Context, CudaBlocks, DevicePtr, Lifetime, MemoryHandle, Placement, Pool,
    Released, Sums, Taken,
};
pub use definitions::{Definitions, GraphId};
pub use failures::{Failures, ThreadId};
pub use heap::HeapBlocks;
pub use labels::Labels;
pub use layers::Layers;
pub use live_blocks::{LiveBlock, LiveBlocks};
pub use mappings::Mappings;
pub use plans::Plans;
pub use python_frames::{KnownFrame, PythonFrames, PythonStack};
pub use residency::Residency;
pub use retention::Retention;
pub use sampling::Weight;
pub use search_schedule::SearchSchedule;
pub use searches::Searches;
pub use slabs::{Allocator, Slabs};
pub use stages::{Handle, Stages};
pub use step_traces::Carving;
pub use steps::Steps;
pub use tapes::Opening;

/// A hash map with a fixed seed: the standard one takes its seed from thread-local storage.
pub type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;
