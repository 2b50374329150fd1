//! Blocks from the CUDA driver, and the rules by which they die.

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::{Gauge, Space, Stretch};

use crate::cuda_table::{CudaTable, Entry};
use crate::{Accounts, Charge, LiveBlock, Map, Pack, fragmentation_map};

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

impl MemoryHandle {
    /// Stands for one rise in what the driver keeps for a device's graphs.
    pub fn of_graphs(device: u32, rise: u32) -> Self {
        Self(1 << 63 | u64::from(device) << 32 | u64::from(rise))
    }
}

/// What a program names a block by when it frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockKey {
    Address(DevicePtr),
    Registration(DevicePtr),
    Array(u64),
    /// One of gpumem's pool, whose first block has the same address.
    PoolSlab(DevicePtr),
}

/// What a block belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// It dies with this context, which is unknown if the driver would not say.
    Context { context: Option<Context>, device: u32 },
    /// It lies inside a stream-ordered pool, and outlives any context.
    Pool(Pool),
}

/// Where the program finds memory that it has been given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Block(BlockKey, Lifetime),
    /// It lives until its last handle and last mapping are gone.
    Physical(MemoryHandle),
}

/// What a program names when it gives memory back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Released {
    Block(BlockKey),
    Handle(MemoryHandle),
    Mappings { start: DevicePtr, bytes: u64 },
}

/// What a call did that is neither an allocation nor a release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Mapped {
        start: DevicePtr,
        bytes: u64,
        handle: MemoryHandle,
    },
    /// There is another handle to whatever is mapped at the address.
    Retained {
        handle: MemoryHandle,
        address: DevicePtr,
    },
    PoolCreated(Pool, Space),
    /// The driver says that a pool holds this much.
    PoolRead(Pool, u64),
    /// Blocks that outlive it count as reserved on their own.
    PoolDestroyed(Pool),
    PrimaryContextRetained {
        device: u32,
        is_first: bool,
    },
    /// Without its handle, every context of the device is meant.
    ContextEnded {
        context: Option<Context>,
        device: Option<u32>,
    },
}

/// The sums that blocks are counted in: the ledger's, or a limit's.
pub trait Sums {
    type Charge;

    /// The space and the size that a charge stands for.
    fn describe(&self, charge: &Self::Charge) -> Option<(Space, u64)>;
    fn refund(&mut self, charge: Self::Charge);
    /// Sets what a space's pools hold beyond their live blocks.
    fn set_idle(&mut self, space: Space, bytes: u64);
}

/// Entries that were taken out ahead of a release.
#[derive(Debug)]
pub struct Taken<C>(Entries<C>);

#[derive(Debug)]
enum Entries<C> {
    Block(BlockKey, Entry<C>),
    Handle(MemoryHandle, PhysicalId),
    Mappings(Vec<(DevicePtr, (u64, PhysicalId))>),
}

#[derive(Debug)]
struct Physical<C> {
    charge: C,
    references: u32,
}

/// Identifies physical memory after its handle has been released, and perhaps given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct PhysicalId(u64);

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
#[derive(Debug)]
pub struct CudaBlocks<C = Charge> {
    blocks: CudaTable<C>,
    physical: Map<PhysicalId, Physical<C>>,
    handles: Map<MemoryHandle, (PhysicalId, u32)>,
    mapped: BTreeMap<DevicePtr, (u64, PhysicalId)>,
    pools: Map<Pool, PoolUse>,
    created: u64,
}

impl Sums for Accounts {
    type Charge = Charge;

    fn describe(&self, charge: &Charge) -> Option<(Space, u64)> {
        Some((self.space_of(charge)?, charge.bytes()))
    }

    fn refund(&mut self, charge: Charge) {
        Accounts::refund(self, charge);
    }

    fn set_idle(&mut self, space: Space, bytes: u64) {
        self.read(space, &[(Gauge::PoolIdle, bytes)]);
    }
}

impl PoolUse {
    fn new(space: Space) -> Self {
        Self { space, live_bytes: 0, reserved_bytes: 0 }
    }

    fn idle_bytes(&self) -> u64 {
        self.reserved_bytes.saturating_sub(self.live_bytes)
    }
}

impl<C> Default for CudaBlocks<C> {
    fn default() -> Self {
        let (blocks, physical, handles, mapped, pools, created) = Default::default();
        Self { blocks, physical, handles, mapped, pools, created }
    }
}

impl CudaBlocks {
    /// The blocks and holes in the addresses of gpumem's pool.
    pub fn pool_map(&self, ranges: &[Range<u64>]) -> Vec<Stretch> {
        fragmentation_map::map(ranges, self.blocks.with_addresses())
    }

    /// The blocks that have an address of their own.
    pub(crate) fn live(&self) -> impl Iterator<Item = LiveBlock> {
        self.blocks.with_addresses().map(|(start, charge)| LiveBlock::of(start, &charge))
    }
}

impl<C: Pack> CudaBlocks<C> {
    /// Makes room for one more allocation, and returns whether it could.
    pub fn make_room(&mut self) -> bool {
        let Self { blocks, physical, handles, .. } = self;
        blocks.make_room() && physical.try_reserve(1).and(handles.try_reserve(1)).is_ok()
    }

    pub fn add(&mut self, sums: &mut impl Sums<Charge = C>, placement: Placement, charge: C) {
        let Some((space, bytes)) = sums.describe(&charge) else { return };
        match placement {
            Placement::Block(key, lifetime) => {
                if let Lifetime::Pool(pool) = lifetime {
                    self.pools.entry(pool).or_insert(PoolUse::new(space)).live_bytes += bytes;
                }
                // An older block under this key was freed by a route that has no hook.
                if let Some(stale) = self.blocks.insert(key, Entry { charge, lifetime }) {
                    self.end(sums, stale);
                }
                self.update_idle(sums, space);
            }
            Placement::Physical(handle) => {
                self.created += 1;
                self.physical.insert(PhysicalId(self.created), Physical { charge, references: 1 });
                self.handles.insert(handle, (PhysicalId(self.created), 1));
            }
        }
    }

    pub fn take(&mut self, released: Released) -> Option<Taken<C>> {
        Some(Taken(match released {
            Released::Block(key) => Entries::Block(key, self.blocks.remove(key)?),
            Released::Handle(handle) => {
                let (id, count) = self.handles.remove(&handle)?;
                if count > 1 {
                    self.handles.insert(handle, (id, count - 1));
                }
                Entries::Handle(handle, id)
            }
            Released::Mappings { start, bytes } => {
                let range = self.mapped.range(start..DevicePtr(start.0.saturating_add(bytes)));
                let taken = Vec::from_iter(range.map(|(&at, &mapping)| (at, mapping)));
                taken.iter().for_each(|(at, _)| _ = self.mapped.remove(at));
                Entries::Mappings(taken)
            }
        }))
    }

    pub fn settle(&mut self, sums: &mut impl Sums<Charge = C>, taken: Taken<C>) {
        match taken.0 {
            Entries::Block(_, entry) => self.end(sums, entry),
            Entries::Handle(_, id) => self.drop_reference(sums, id),
            Entries::Mappings(all) => {
                all.into_iter().for_each(|(_, (_, id))| self.drop_reference(sums, id))
            }
        }
    }

    pub fn put_back(&mut self, taken: Taken<C>) {
        match taken.0 {
            Entries::Block(key, entry) => drop(self.blocks.insert(key, entry)),
            Entries::Handle(handle, id) => self.handles.entry(handle).or_insert((id, 0)).1 += 1,
            Entries::Mappings(all) => self.mapped.extend(all),
        }
    }

    /// Unknown pools are ignored, and so are handles from another process, whose memory they are.
    pub fn apply(&mut self, sums: &mut impl Sums<Charge = C>, change: Change) -> Option<()> {
        match change {
            Change::Mapped { start, bytes, handle } => {
                let &(id, _) = self.handles.get(&handle)?;
                self.physical.get_mut(&id)?.references += 1;
                self.mapped.insert(start, (bytes, id));
            }
            Change::Retained { handle, address } => {
                let (start, &(bytes, id)) = self.mapped.range(..=address).next_back()?;
                self.physical.get_mut(&id).filter(|_| address.0 - start.0 < bytes)?.references += 1;
                self.put_back(Taken(Entries::Handle(handle, id)));
            }
            Change::PoolCreated(pool, space) => drop(self.pools.insert(pool, PoolUse::new(space))),
            Change::PoolRead(pool, bytes) => {
                self.pools.get_mut(&pool)?.reserved_bytes = bytes;
                self.update_idle(sums, self.pools.get(&pool)?.space);
            }
            Change::PoolDestroyed(pool) => {
                let space = self.pools.remove(&pool)?.space;
                self.update_idle(sums, space);
            }
            Change::ContextEnded { context: ended, device: of } => {
                let died = |lifetime| match lifetime {
                    Lifetime::Context { context: Some(own), .. } if ended.is_some() => {
                        ended == Some(own)
                    }
                    Lifetime::Context { device, .. } => of == Some(device),
                    Lifetime::Pool(_) => false,
                };
                self.blocks.extract(died).into_iter().for_each(|entry| self.end(sums, entry));
            }
            Change::PrimaryContextRetained { .. } => {}
        }
        Some(())
    }

    /// The driver's pools that hold more than is live in them.
    pub fn idle_pools(&self, space: Space) -> Vec<Pool> {
        let idle = self.pools.iter().filter(|(_, own)| own.space == space && own.idle_bytes() > 0);
        idle.map(|(&pool, _)| pool).filter(|&pool| pool != Pool::own(pool.0 as u32)).collect()
    }

    pub fn idle_bytes(&self, pool: Pool) -> u64 {
        self.pools.get(&pool).map_or(0, PoolUse::idle_bytes)
    }

    fn end(&mut self, sums: &mut impl Sums<Charge = C>, entry: Entry<C>) {
        if let (Lifetime::Pool(pool), Some((_, bytes))) =
            (entry.lifetime, sums.describe(&entry.charge))
            && let Some(pool) = self.pools.get_mut(&pool)
        {
            pool.live_bytes = pool.live_bytes.saturating_sub(bytes);
        }
        self.refund(sums, entry.charge);
    }

    fn drop_reference(&mut self, sums: &mut impl Sums<Charge = C>, id: PhysicalId) {
        let Some(mut physical) = self.physical.remove(&id) else { return };
        physical.references -= 1;
        if physical.references == 0 {
            self.refund(sums, physical.charge);
        } else {
            self.physical.insert(id, physical);
        }
    }

    fn refund(&mut self, sums: &mut impl Sums<Charge = C>, charge: C) {
        let described = sums.describe(&charge);
        sums.refund(charge);
        if let Some((space, _)) = described {
            self.update_idle(sums, space);
        }
    }

    fn update_idle(&self, sums: &mut impl Sums<Charge = C>, space: Space) {
        let pools = self.pools.values().filter(|pool| pool.space == space);
        sums.set_idle(space, pools.map(PoolUse::idle_bytes).sum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StackRef, Weight};

    const GPU: Space = Space::Device(0);

    fn add(blocks: &mut CudaBlocks, accounts: &mut Accounts, placement: Placement, bytes: u64) {
        let charge = accounts.charge(GPU, StackRef::default(), Weight::exact(bytes), 0);
        blocks.add(accounts, placement, charge);
    }

    fn release(blocks: &mut CudaBlocks, accounts: &mut Accounts, released: Released) {
        let taken = blocks.take(released).unwrap();
        blocks.settle(accounts, taken);
    }

    #[test]
    fn a_mapping_keeps_its_memory_when_the_handle_is_reused() {
        let (blocks, accounts) = &mut Default::default();
        let handle = MemoryHandle(7);
        for (start, bytes) in [(DevicePtr(0x1000), 100), (DevicePtr(0x2000), 30)] {
            add(blocks, accounts, Placement::Physical(handle), bytes);
            blocks.apply(accounts, Change::Mapped { start, bytes, handle });
            release(blocks, accounts, Released::Handle(handle));
        }
        assert_eq!(accounts.live_bytes(GPU), 130);
        release(blocks, accounts, Released::Mappings { start: DevicePtr(0x1000), bytes: 100 });
        assert_eq!(accounts.live_bytes(GPU), 30);
    }

    #[test]
    fn an_address_reused_before_its_free_is_settled_stays_live() {
        let (blocks, accounts) = &mut Default::default();
        let key = BlockKey::Address(DevicePtr(0x1000));
        let placement = Placement::Block(key, Lifetime::Context { context: None, device: 0 });
        add(blocks, accounts, placement, 10);
        let freed = blocks.take(Released::Block(key)).unwrap();
        add(blocks, accounts, placement, 20);
        blocks.settle(accounts, freed);
        assert_eq!(accounts.live_bytes(GPU), 20);
        release(blocks, accounts, Released::Block(key));
        assert_eq!(accounts.live_bytes(GPU), 0);
    }
}
