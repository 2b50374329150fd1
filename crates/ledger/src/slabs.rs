//! The slabs that frameworks' allocators hold, and the tensors carved from them.

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::{FrameworkId, Record, Space, Stretch};

use crate::block_table::BlockTable;
use crate::live_blocks::Newest;
use crate::{Charge, LiveBlock, Map, fragmentation_map};

/// The address of an allocator object, or the number of a device for PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Allocator(pub usize);

impl Allocator {
    /// No object lies at so low an address.
    pub fn of_device(device: u32) -> Self {
        Self(1 + device as usize)
    }
}

#[derive(Clone, Copy, Debug)]
struct Slab {
    allocator: Allocator,
    end: u64,
    /// It is pages that were mapped, so a tensor may reach into it from those before.
    is_mapped: bool,
}

#[derive(Debug, Default)]
pub struct Slabs {
    /// An allocator is known by the slabs that it was seen to take.
    homes: Map<Allocator, (Space, Option<FrameworkId>)>,
    /// By their starts.
    ranges: BTreeMap<u64, Slab>,
    tensors: BlockTable<Charge>,
    newest: Newest,
    /// The allocators that gpumem's pool could serve, and whether the user chose each one's limit.
    poolable: Map<Allocator, bool>,
}

impl Slabs {
    pub fn set_home(&mut self, allocator: Allocator, space: Space, owner: Option<FrameworkId>) {
        // One of PyTorch's `MemPool`s may take other memory, and its other tensors stay on the device.
        let is_side_pool =
            owner == Some(FrameworkId::PyTorch) && !matches!(space, Space::Device(_));
        if !is_side_pool || !self.homes.contains_key(&allocator) {
            self.homes.insert(allocator, (space, owner));
        }
    }

    pub fn space_of(&self, allocator: Allocator) -> Option<Space> {
        self.homes.get(&allocator).map(|home| home.0)
    }

    pub fn owner_of(&self, allocator: Allocator) -> Option<FrameworkId> {
        self.homes.get(&allocator)?.1
    }

    pub fn set_poolable(&mut self, allocator: Allocator, limit_is_users: bool) {
        self.poolable.insert(allocator, limit_is_users);
    }

    pub fn limit_is_users(&self, allocator: Allocator) -> Option<bool> {
        self.poolable.get(&allocator).copied()
    }

    pub fn add_range(&mut self, allocator: Allocator, start: u64, bytes: u64, is_mapped: bool) {
        self.ranges.insert(start, Slab { allocator, end: start.saturating_add(bytes), is_mapped });
    }

    /// Forgets the slabs that begin in a range.
    pub fn remove_ranges(&mut self, starts: Range<u64>) {
        while let Some((&start, _)) = self.ranges.range(starts.clone()).next() {
            self.ranges.remove(&start);
        }
    }

    /// Returns the charge of a tensor at that address whose release went unseen.
    #[inline]
    pub fn add_tensor(&mut self, address: u64, charge: Charge) -> Option<Charge> {
        self.newest.note(address, &charge);
        self.tensors.insert(address, charge, 0).map(|(stale, _)| stale)
    }

    #[inline]
    pub fn take_tensor(&mut self, address: u64) -> Option<Charge> {
        self.tensors.remove(address).map(|(charge, _)| charge)
    }

    /// The longest free stretch in any one of an allocator's slabs.
    pub fn largest_hole_bytes(&self, allocator: Allocator) -> u64 {
        fragmentation_map::largest_hole_bytes(&self.ranges_of(allocator), self.tensors.iter())
    }

    pub fn map(&self, allocator: Allocator) -> Vec<Stretch> {
        fragmentation_map::map(&self.ranges_of(allocator), self.tensors.iter())
    }

    /// Gives each of the record's step traces the slabs of its device.
    pub fn export(&self, record: &mut Record) {
        for trace in &mut record.step_traces {
            let is_here = |owner| self.space_of(owner) == Some(Space::Device(trace.device));
            let own = self.joined_ranges(is_here).into_iter();
            trace.slabs = own.map(|slab| (slab.start, slab.end - slab.start)).collect();
        }
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = LiveBlock> {
        self.tensors.iter().map(|(start, charge)| self.newest.block(start, &charge))
    }

    fn ranges_of(&self, allocator: Allocator) -> Vec<Range<u64>> {
        self.joined_ranges(|own| own == allocator)
    }

    fn joined_ranges(&self, is_wanted: impl Fn(Allocator) -> bool) -> Vec<Range<u64>> {
        let mut ranges = Vec::<Range<u64>>::new();
        for (&start, slab) in self.ranges.iter().filter(|(_, slab)| is_wanted(slab.allocator)) {
            match ranges.last_mut().filter(|last| slab.is_mapped && last.end == start) {
                Some(last) => last.end = slab.end,
                None => ranges.push(start..slab.end),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Accounts, StackRef, Weight};

    #[test]
    fn holes_join_when_their_neighbour_goes_and_end_with_their_slab() {
        let (mut slabs, mut accounts, ours) = (Slabs::default(), Accounts::default(), Allocator(1));
        slabs.add_range(ours, 1000, 100, false);
        slabs.add_range(ours, 2000, 25, false);
        slabs.add_range(Allocator(2), 3000, 500, false);
        for address in [1010, 1040, 1070] {
            let charge = accounts.charge(Space::Pinned, StackRef::default(), Weight::exact(10), 0);
            assert_eq!(slabs.add_tensor(address, charge), None);
        }
        assert_eq!(slabs.largest_hole_bytes(ours), 25);
        accounts.refund(slabs.take_tensor(1040).unwrap());
        assert_eq!(slabs.largest_hole_bytes(ours), 50);
        assert_eq!(accounts.live_bytes(Space::Pinned), 20);
    }

    #[test]
    fn a_hole_spans_mapped_pages_that_adjoin_and_no_other_slabs() {
        for (is_mapped, hole_bytes) in [(true, 40), (false, 20)] {
            let mut slabs = Slabs::default();
            for start in [100, 120, 160] {
                slabs.add_range(Allocator(1), start, 20, is_mapped);
            }
            assert_eq!(slabs.largest_hole_bytes(Allocator(1)), hole_bytes);
        }
    }
}
