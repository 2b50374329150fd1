//! What the program's calls have shown, and the driver cannot be asked.

use std::collections::BTreeMap;

use gpumem_ledger::{Context, Pool};
use gpumem_record::Space;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;

static KNOWN: Lock<Known> = Lock::new(Known::NOTHING);

struct Known {
    primary_contexts: BTreeMap<u32, Context>,
    /// Where the memory of each pool that the program made will be.
    pools: BTreeMap<u64, Space>,
}

impl Known {
    const NOTHING: Self = Self { primary_contexts: BTreeMap::new(), pools: BTreeMap::new() };
}

fn with<T>(work: impl FnOnce(&mut Known) -> Option<T>) -> Option<T> {
    let _inside = ReentrancyGuard::again();
    KNOWN.with(work)?
}

pub fn primary_context(device: u32) -> Option<Context> {
    with(|known| known.primary_contexts.get(&device).copied())
}

/// Returns whether it is the device's first.
pub fn add_primary_context(device: u32, context: Context) -> bool {
    with(|known| known.primary_contexts.insert(device, context)).is_none()
}

pub fn space_of(pool: Pool) -> Option<Space> {
    with(|known| known.pools.get(&pool.0).copied())
}

pub fn add_pool(pool: Pool, space: Space) {
    with(|known| known.pools.insert(pool.0, space));
}

pub fn remove_pool(pool: Pool) {
    with(|known| known.pools.remove(&pool.0));
}

pub fn start_in_child(child: &Child) {
    KNOWN.start_afresh(child, Known::NOTHING);
}
