//! The blocks whose holders are sought, and which of them have been reached.

use std::ops::Range;

use crate::Set;
use crate::memory::{Address, Reader};
use crate::python::Layout;

/// An object lies at most this far into its allocation.
const PRE_HEADER_BYTES: u64 = 32;
const POOL_SIZE_CLASS: u64 = 36;
const POOL_HEADER_BYTES: u64 = 48;
const SIZE_CLASSES: u32 = 32;
const SIZE_CLASS_BYTES: u64 = 16;
/// One small object is counted for about this part of all the arenas, which bounds their number.
const ARENA_SAMPLES: u64 = 20_000;
/// A search ends once it has explained this much of every group.
const ENOUGH: f64 = 0.9;

/// A live allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub address: Address,
    pub bytes: u64,
    /// The bytes that it stands for, which differ from its own if it is a sample.
    pub weight: u64,
    /// Holders are found for each group, such as the blocks of one line.
    pub group: usize,
    pub origin: Origin,
    /// It may not have been handed to its owner yet, so it counts only if one is found.
    pub is_newest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Heap,
    /// It may be an arena, which holds many small objects.
    Mapping,
    /// One of a framework's. Its allocators point to every tensor, so a bare pointer proves nothing.
    Tensor,
}

/// A block, or a small object in one, that an object keeps.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    /// The start of the block, or the small object.
    pub address: Address,
    pub block: usize,
    pub bytes: u64,
}

/// How an address was come by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pointer {
    /// To an object or to its storage.
    Owning,
    /// Anywhere into a tensor or an array.
    Interior,
    /// A word of unknown meaning.
    Bare,
}

pub(crate) struct Targets<'a> {
    /// In the order of their addresses.
    blocks: &'a [Block],
    layout: &'static Layout,
    sample_bytes: u64,
    claimed: Set<Address>,
    /// If there is such a list, nothing else is sought.
    only: Option<Set<Address>>,
    sought_bytes: Vec<u64>,
    found_bytes: Vec<u64>,
    /// Addresses that are known to be in no block.
    gap: Range<Address>,
    /// The first block after the last address. Addresses come in order, so it seldom changes.
    next: usize,
}

impl Block {
    pub(crate) fn is_arena(&self, layout: &Layout) -> bool {
        self.origin == Origin::Mapping && self.bytes == layout.pool_and_arena_bytes().1
    }
}

impl<'a> Targets<'a> {
    pub fn new(blocks: &'a [Block], groups: usize, layout: &'static Layout) -> Self {
        let mut sought_bytes = vec![0; groups];
        blocks.iter().for_each(|block| sought_bytes[block.group] += block.weight);
        let arenas = blocks.iter().filter(|block| block.is_arena(layout));
        Self {
            blocks,
            layout,
            sample_bytes: arenas.map(|block| block.bytes).sum::<u64>() / ARENA_SAMPLES,
            claimed: Set::default(),
            only: None,
            sought_bytes,
            found_bytes: vec![0; groups],
            gap: 0..0,
            next: 0,
        }
    }

    /// Seeks only what an earlier walk has claimed.
    pub fn only(mut self, claims: impl Iterator<Item = Claim>) -> Self {
        self.sought_bytes.fill(0);
        let addresses = claims.map(|claim| {
            self.sought_bytes[self.blocks[claim.block].group] += claim.bytes;
            claim.address
        });
        self.only = Some(addresses.collect());
        self
    }

    pub fn are_explained(&self) -> bool {
        let mut groups = self.sought_bytes.iter().zip(&self.found_bytes);
        groups.all(|(&sought, &found)| found as f64 >= ENOUGH * sought as f64)
    }

    /// The first to claim something has it.
    #[inline]
    pub fn claim(
        &mut self,
        reader: &mut Reader,
        address: Address,
        pointer: Pointer,
    ) -> Option<Claim> {
        if self.gap.contains(&address) { None } else { self.claim_slowly(reader, address, pointer) }
    }

    fn claim_slowly(
        &mut self,
        reader: &mut Reader,
        address: Address,
        pointer: Pointer,
    ) -> Option<Claim> {
        let is_after = |at: usize| self.blocks.get(at).is_none_or(|block| block.address > address);
        if !is_after(self.next) || self.next > 0 && is_after(self.next - 1) {
            self.next = self.blocks.partition_point(|block| block.address <= address);
        }
        let next = self.next;
        let before = next.checked_sub(1).map(|index| (index, self.blocks[index]));
        let end = before.map_or(0, |(_, block)| block.address.saturating_add(block.bytes));
        let Some((index, block)) = before.filter(|_| address < end) else {
            self.gap = end..self.blocks.get(next).map_or(Address::MAX, |block| block.address);
            return None;
        };
        let offset = address - block.address;
        let is_whole = match pointer {
            Pointer::Owning => offset <= PRE_HEADER_BYTES,
            Pointer::Interior => offset == 0 || !block.is_arena(self.layout),
            Pointer::Bare => offset == 0 && block.origin != Origin::Tensor,
        };
        let claim = match () {
            _ if is_whole => Claim { address: block.address, block: index, bytes: block.weight },
            _ if pointer == Pointer::Owning && block.is_arena(self.layout) => {
                let bytes = self.small_object_bytes(reader, address)?;
                let bytes = (bytes as f64 * block.weight as f64 / block.bytes as f64) as u64;
                Claim { address, block: index, bytes }
            }
            _ => return None,
        };
        let is_sought = self.only.as_ref().is_none_or(|only| only.contains(&claim.address));
        (is_sought && self.claimed.insert(claim.address)).then_some(())?;
        self.found_bytes[block.group] += claim.bytes;
        Some(claim)
    }

    /// What an object in one of pymalloc's pools counts for, if it is in the sample.
    fn small_object_bytes(&self, reader: &mut Reader, address: Address) -> Option<u64> {
        let in_pool = address % self.layout.pool_and_arena_bytes().0;
        let class = reader.int(address - in_pool + POOL_SIZE_CLASS)?;
        (class < SIZE_CLASSES && in_pool >= POOL_HEADER_BYTES).then_some(())?;
        let bytes = u64::from(class + 1) * SIZE_CLASS_BYTES;
        let counted = bytes.max(self.sample_bytes);
        let draw =
            std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), address);
        (draw % counted < bytes).then_some(counted)
    }
}
