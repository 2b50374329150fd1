//! Blocks from the CUDA driver, and the rules by which they die.

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::{Gauge, Space, Stretch};

use crate::{Accounts, Charge, Map, fragmentation_map};

/// An address in CUDA's unified address space, on a device or on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DevicePtr(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool(pub u64);

impl Pool {
    /// Stands for gpumem's own pool. No handle of the driver's has the top bit.
    pub fn own(device: u32) -> Self {
        Self(1 << 63 | u64::from(device))
    }
}

/// A handle from `cuMemCreate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryHandle(pub u64);

/// What a program names a block by when it frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockKey {
    Address(DevicePtr),
    Registration(DevicePtr),
    Array(u64),
}

/// What a block belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// It dies with this context, which is unknown if the driver would not say.
    Context { context: Option<Context>, device: u32 },
    /// It lies inside a stream-ordered pool, and outlives any context.
    Pool(Pool),
}

#[derive(Debug)]
pub struct Block {
    pub charge: Charge,
    pub lifetime: Lifetime,
}

/// Physical memory from `cuMemCreate`. It lives until its last handle and last mapping are gone.
#[derive(Debug)]
struct Physical {
    charge: Charge,
    references: u32,
}

/// Identifies physical memory after its handle has been released, and perhaps given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PhysicalId(u64);

#[derive(Debug)]
struct PoolUse {
    space: Space,
    live_bytes: u64,
    /// What the driver last said that the pool holds.
    reserved_bytes: u64,
}

/// Every release has two steps. The entry is taken out before the driver is called, since another
/// thread may be given the same address or handle as soon as the driver has it back. Afterwards it
/// is settled, or put back if the call failed.
#[derive(Debug, Default)]
pub struct CudaBlocks {
    blocks: Map<BlockKey, Block>,
    physical: Map<PhysicalId, Physical>,
    handles: Map<MemoryHandle, (PhysicalId, u32)>,
    mapped: BTreeMap<DevicePtr, (u64, PhysicalId)>,
    pools: Map<Pool, PoolUse>,
    created: u64,
}

impl CudaBlocks {
    pub fn add(&mut self, accounts: &mut Accounts, key: BlockKey, block: Block) {
        let Some(space) = accounts.space_of(&block.charge) else { return };
        if let Lifetime::Pool(pool) = block.lifetime {
            let unused = PoolUse { space, live_bytes: 0, reserved_bytes: 0 };
            self.pools.entry(pool).or_insert(unused).live_bytes += block.charge.bytes();
        }
        // An older block under this key was freed by a route that has no hook.
        if let Some(stale) = self.blocks.insert(key, block) {
            self.settle(accounts, stale);
        }
        self.update_idle(accounts, space);
    }

    pub fn take(&mut self, key: BlockKey) -> Option<Block> {
        self.blocks.remove(&key)
    }

    /// Releases the blocks that died with a context. Without its handle, every context of the
    /// device `of` is meant.
    pub fn end_context(
        &mut self,
        accounts: &mut Accounts,
        ended: Option<Context>,
        of: Option<u32>,
    ) {
        let died = |_: &BlockKey, block: &mut Block| match block.lifetime {
            Lifetime::Context { context: Some(own), .. } if ended.is_some() => ended == Some(own),
            Lifetime::Context { device, .. } => of == Some(device),
            Lifetime::Pool(_) => false,
        };
        let dead: Vec<_> = self.blocks.extract_if(died).collect();
        dead.into_iter().for_each(|(_, block)| self.settle(accounts, block));
    }

    /// The blocks and holes in the addresses of gpumem's pool.
    pub fn pool_map(&self, ranges: &[Range<u64>]) -> Vec<Stretch> {
        let blocks = self.blocks.iter().filter_map(|(key, block)| match key {
            BlockKey::Address(DevicePtr(start)) => Some((*start, &block.charge)),
            BlockKey::Registration(_) | BlockKey::Array(_) => None,
        });
        fragmentation_map::map(ranges, blocks)
    }

    pub fn put_back(&mut self, key: BlockKey, block: Block) {
        self.blocks.insert(key, block);
    }

    pub fn settle(&mut self, accounts: &mut Accounts, block: Block) {
        if let Lifetime::Pool(pool) = block.lifetime
            && let Some(pool) = self.pools.get_mut(&pool)
        {
            pool.live_bytes = pool.live_bytes.saturating_sub(block.charge.bytes());
        }
        self.refund(accounts, block.charge);
    }

    /// Notes what the driver says a pool holds. Unknown pools are ignored.
    pub fn set_pool_reserved(&mut self, accounts: &mut Accounts, pool: Pool, bytes: u64) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            pool.reserved_bytes = bytes;
            let space = pool.space;
            self.update_idle(accounts, space);
        }
    }

    /// Notes where a new pool's memory will be.
    pub fn add_pool(&mut self, pool: Pool, space: Space) {
        self.pools.insert(pool, PoolUse { space, live_bytes: 0, reserved_bytes: 0 });
    }

    pub fn space_of_pool(&self, pool: Pool) -> Option<Space> {
        self.pools.get(&pool).map(|pool| pool.space)
    }

    /// The driver's pools that hold more than is live in them.
    pub fn idle_pools(&self, space: Space) -> Vec<Pool> {
        let is_idle =
            |usage: &PoolUse| usage.space == space && usage.reserved_bytes > usage.live_bytes;
        self.pools
            .iter()
            .filter(|(pool, usage)| is_idle(usage) && **pool != Pool::own(pool.0 as u32))
            .map(|(&pool, _)| pool)
            .collect()
    }

    pub fn idle_bytes(&self, pool: Pool) -> u64 {
        self.pools.get(&pool).map_or(0, |pool| pool.reserved_bytes.saturating_sub(pool.live_bytes))
    }

    /// Forgets a destroyed pool. Blocks that outlive it count as reserved on their own.
    pub fn remove_pool(&mut self, accounts: &mut Accounts, pool: Pool) {
        if let Some(pool) = self.pools.remove(&pool) {
            self.update_idle(accounts, pool.space);
        }
    }

    pub fn create(&mut self, handle: MemoryHandle, charge: Charge) {
        self.created += 1;
        let id = PhysicalId(self.created);
        self.physical.insert(id, Physical { charge, references: 1 });
        self.handles.insert(handle, (id, 1));
    }

    /// Adds a mapping. Handles imported from another process are that process's memory.
    pub fn map(&mut self, start: DevicePtr, bytes: u64, handle: MemoryHandle) {
        if let Some(&(id, _)) = self.handles.get(&handle) {
            self.refer(id);
            self.put_back_mapping(start, bytes, id);
        }
    }

    /// Adds a handle to whatever is mapped at `address`.
    pub fn retain(&mut self, handle: MemoryHandle, address: DevicePtr) {
        if let Some((start, &(bytes, id))) = self.mapped.range(..=address).next_back()
            && address.0 - start.0 < bytes
        {
            self.refer(id);
            self.put_back_handle(handle, id);
        }
    }

    pub fn take_handle(&mut self, handle: MemoryHandle) -> Option<PhysicalId> {
        let (id, count) = self.handles.remove(&handle)?;
        if count > 1 {
            self.handles.insert(handle, (id, count - 1));
        }
        Some(id)
    }

    pub fn put_back_handle(&mut self, handle: MemoryHandle, id: PhysicalId) {
        self.handles.entry(handle).or_insert((id, 0)).1 += 1;
    }

    pub fn take_mappings(
        &mut self,
        start: DevicePtr,
        bytes: u64,
    ) -> Vec<(DevicePtr, u64, PhysicalId)> {
        let range = start..DevicePtr(start.0.saturating_add(bytes));
        let taken: Vec<_> = self.mapped.range(range).map(|(&at, &(n, id))| (at, n, id)).collect();
        for (at, ..) in &taken {
            self.mapped.remove(at);
        }
        taken
    }

    pub fn put_back_mapping(&mut self, start: DevicePtr, bytes: u64, id: PhysicalId) {
        self.mapped.insert(start, (bytes, id));
    }

    /// Settles a handle or mapping that was taken.
    pub fn drop_reference(&mut self, accounts: &mut Accounts, id: PhysicalId) {
        let Some(mut physical) = self.physical.remove(&id) else { return };
        physical.references -= 1;
        if physical.references == 0 {
            self.refund(accounts, physical.charge);
        } else {
            self.physical.insert(id, physical);
        }
    }

    fn refer(&mut self, id: PhysicalId) {
        if let Some(physical) = self.physical.get_mut(&id) {
            physical.references += 1;
        }
    }

    fn refund(&mut self, accounts: &mut Accounts, charge: Charge) {
        let space = accounts.space_of(&charge);
        accounts.refund(charge);
        if let Some(space) = space {
            self.update_idle(accounts, space);
        }
    }

    fn update_idle(&self, accounts: &mut Accounts, space: Space) {
        let pools = self.pools.values().filter(|pool| pool.space == space);
        let idle: u64 = pools.map(|pool| pool.reserved_bytes.saturating_sub(pool.live_bytes)).sum();
        accounts.read(space, &[(Gauge::PoolIdle, idle)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StackRef, Weight};

    const GPU: Space = Space::Device(0);

    fn charge(accounts: &mut Accounts, bytes: u64) -> Charge {
        accounts.charge(GPU, StackRef::default(), Weight::exact(bytes), 0)
    }

    #[test]
    fn a_mapping_keeps_its_memory_when_the_handle_is_reused() {
        let (mut blocks, mut accounts) = (CudaBlocks::default(), Accounts::default());
        let handle = MemoryHandle(7);
        for (address, bytes) in [(0x1000, 100), (0x2000, 30)] {
            let charge = charge(&mut accounts, bytes);
            blocks.create(handle, charge);
            blocks.map(DevicePtr(address), bytes, handle);
            let id = blocks.take_handle(handle).unwrap();
            blocks.drop_reference(&mut accounts, id);
        }
        assert_eq!(accounts.live_bytes(GPU), 130);
        for (.., id) in blocks.take_mappings(DevicePtr(0x1000), 100) {
            blocks.drop_reference(&mut accounts, id);
        }
        assert_eq!(accounts.live_bytes(GPU), 30);
    }

    #[test]
    fn an_address_reused_before_its_free_is_settled_stays_live() {
        let (mut blocks, mut accounts) = (CudaBlocks::default(), Accounts::default());
        let key = BlockKey::Address(DevicePtr(0x1000));
        let lifetime = Lifetime::Context { context: None, device: 0 };
        let (first, second) = (charge(&mut accounts, 10), charge(&mut accounts, 20));
        blocks.add(&mut accounts, key, Block { charge: first, lifetime });
        let freed = blocks.take(key).unwrap();
        blocks.add(&mut accounts, key, Block { charge: second, lifetime });
        blocks.settle(&mut accounts, freed);
        assert_eq!(blocks.take(key).unwrap().charge.bytes(), 20);
        assert_eq!(accounts.live_bytes(GPU), 20);
    }
}
