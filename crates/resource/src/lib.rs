//! What happens to a request between its hook and the allocator or driver: the limits, the pool and
//! tracking. No limit needs the tracker in order to hold.
#![forbid(unsafe_code)]

mod calls;
pub mod device_limit;
mod driver_pools;
mod graphs;
pub mod heap;
pub mod host_limit;
pub mod limits;
pub mod mappings;
pub mod pool;
mod query;
pub mod readings;
mod refusal;
pub mod share;
mod stages;
pub mod tensors;
pub mod warning;

use gpumem_sys::fork::Child;

pub use calls::dispatch;
pub use refusal::Refusal;

/// A forked child has no device memory, and is no member of its parent's group.
pub fn start_in_child(child: &Child) {
    calls::start_in_child();
    graphs::start_in_child(child);
    share::start_in_child(child);
    limits::LIMITS.start_in_child(child);
    host_limit::start_in_child(child);
    readings::start_in_child();
    pool::start_in_child(child);
    gpumem_cuda::known::start_in_child(child);
}
