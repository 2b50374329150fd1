//! Tensors that a framework takes straight from gpumem's pool, with no CUDA call of its own.

use gpumem_pool::Error;
use gpumem_record::{Kind, Space};
use gpumem_sys::thread::ReentrancyGuard;

use crate::pool::{self, PoolRequest};
use crate::{stages, warning};

/// Returns the address of a tensor, which is then in the ledger.
pub fn allocate(inside: &ReentrancyGuard, request: PoolRequest) -> Result<u64, Error> {
    let allocation = pool::allocate(inside, request)?;
    warning::check(inside, Space::Device(request.device), Kind::Tensor, allocation.bytes);
    stages::enter_in_ledger(inside, allocation, Kind::Tensor);
    Ok(allocation.name())
}

/// Returns whether the pool had a block at this address.
pub fn free(inside: &ReentrancyGuard, address: u64) -> bool {
    pool::free_tensor(inside, address)
}
