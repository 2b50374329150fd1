//! What each CUDA call means for the ledger.

mod array;
mod call;
mod driver;
mod observe;
mod table;

pub use call::Call;
pub(crate) use table::with_table;
pub use table::{HOOKS, Hook, Layer, Operation};

/// A `CUresult` or a `cudaError_t`.
pub type Status = i32;

pub const SUCCESS: Status = 0;
pub const DRIVER: &std::ffi::CStr = c"libcuda.so.1";
