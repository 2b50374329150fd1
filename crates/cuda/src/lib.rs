//! CUDA in Rust's types: the calls that gpumem hooks, and those that it makes itself.
#![forbid(unsafe_code)]

mod array;
mod call;
pub mod driver;
pub mod known;
pub mod pages;
mod request;
pub mod streams;
mod table;

use cudarc::driver::sys::CUresult;

pub use array::array_bytes;
pub use call::{
    Arguments, Attribute, Call, CudaCalls, Figure, GraphCall, Intercept, Query, Rearrangement,
    Release,
};
pub use gpumem_sys::cuda::{DRIVER, NOT_SUPPORTED, RUNTIMES, SUCCESS, Status};
pub use request::{Demand, Request, RequestKind, pool_space_at, space_at};
pub use table::{HOOKS, Hook, Layer, Operation};

/// These are the same numbers in the driver and the runtime.
pub const OUT_OF_MEMORY: Status = CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status;
pub const INVALID_VALUE: Status = CUresult::CUDA_ERROR_INVALID_VALUE as Status;
pub const NO_DEVICE: Status = CUresult::CUDA_ERROR_NO_DEVICE as Status;
