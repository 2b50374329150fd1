//! What each CUDA call means for the ledger.

mod admit;
mod array;
mod call;
mod observe;
mod pool_intercepts;
mod pooled;
mod query;
mod table;

pub use crate::driver::{DRIVER, SUCCESS, Status};
pub use call::Call;
pub(crate) use table::with_table;
pub use table::{HOOKS, Hook, Layer, Operation};
