//! The live blocks of every ledger, listed for a search for their holders.

use gpumem_record::Callsite;

use crate::{Accounts, Charge, CudaBlocks, HeapBlocks, Mappings, Slabs};

/// Beyond about this many, small blocks are listed by chance, each for many.
const MAX_BLOCKS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LiveBlock {
    pub address: u64,
    pub bytes: u64,
    /// What it stands for.
    pub weight: u64,
    pub callsite: u32,
    /// It is the last large block of its ledger, and may not have been handed to its owner yet.
    pub is_newest: bool,
}

pub struct LiveBlocks<'a> {
    pub accounts: &'a Accounts,
    pub heap: &'a HeapBlocks,
    pub mappings: &'a Mappings,
    pub slabs: &'a Slabs,
    pub cuda: &'a CudaBlocks,
}

/// The address of the last large block.
#[derive(Debug, Default)]
pub(crate) struct Newest(u64);

impl Newest {
    const LARGE_BYTES: u64 = 128 << 10;

    #[inline]
    pub fn note(&mut self, address: u64, charge: &Charge) {
        if charge.bytes() >= Self::LARGE_BYTES && charge.weight.variance == 0.0 {
            self.0 = address;
        }
    }

    pub fn block(&self, address: u64, charge: &Charge) -> LiveBlock {
        LiveBlock { is_newest: address == self.0, ..LiveBlock::of(address, charge) }
    }
}

impl LiveBlock {
    pub(crate) fn of(address: u64, charge: &Charge) -> Self {
        let (bytes, weight) = (charge.weight.block_bytes(), charge.bytes());
        Self { address, bytes, weight, callsite: charge.callsite.0, is_newest: false }
    }
}

impl LiveBlocks<'_> {
    fn all(&self) -> impl Iterator<Item = LiveBlock> {
        self.heap
            .live()
            .chain(self.mappings.live())
            .chain(self.slabs.live())
            .chain(self.cuda.live())
    }

    /// The blocks of the callsites that `is_wanted` picks, in the order of their addresses.
    pub fn list(&self, is_wanted: impl Fn(u32, &Callsite) -> bool) -> Vec<LiveBlock> {
        let wanted: Vec<_> =
            (0..).zip(self.accounts.callsites()).map(|(at, site)| is_wanted(at, site)).collect();
        let blocks =
            || self.all().filter(|block| wanted.get(block.callsite as usize) == Some(&true));
        let (count, bytes) =
            blocks().fold((0, 0), |(count, bytes), own| (count + 1, bytes + own.weight));
        let least_weight = if count > MAX_BLOCKS { bytes / MAX_BLOCKS } else { 0 };
        let sample = |block: LiveBlock| {
            let draw = std::hash::BuildHasher::hash_one(
                &foldhash::quality::FixedState::default(),
                block.address,
            );
            let weight = block.weight.max(least_weight).max(1);
            (draw % weight < block.weight).then_some(LiveBlock { weight, ..block })
        };
        let mut blocks: Vec<_> = blocks().filter_map(sample).collect();
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }

    /// Which blocks of an earlier list are still there.
    pub fn remain(&self, listed: &[LiveBlock]) -> Vec<bool> {
        let mut remain = vec![false; listed.len()];
        for block in self.all() {
            if let Ok(at) = listed.binary_search_by_key(&block.address, |own| own.address) {
                remain[at] |= listed[at].callsite == block.callsite;
            }
        }
        remain
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::Space;

    use super::*;
    use crate::{StackRef, Weight};

    #[test]
    fn a_long_list_is_thinned_without_losing_bytes_and_freed_blocks_are_noticed() {
        let (mut accounts, mut heap) = (Accounts::default(), HeapBlocks::default());
        for index in 0..5 * MAX_BLOCKS {
            let charge = accounts.charge(Space::Host, StackRef::default(), Weight::exact(64), 0);
            assert_eq!(heap.insert(64 * index as usize, charge), Ok(None));
        }
        let (accounts, mappings, slabs, cuda) =
            (&accounts, &Mappings::default(), &Slabs::default(), &CudaBlocks::default());
        let listed = LiveBlocks { accounts, heap: &heap, mappings, slabs, cuda }.list(|_, _| true);
        let bytes: u64 = listed.iter().map(|block| block.weight).sum();
        assert!(listed.len() < 21_000 && bytes.abs_diff(64 * 5 * MAX_BLOCKS) < bytes / 20);
        assert!(heap.remove(listed[1].address as usize).is_some());
        let remain = LiveBlocks { accounts, heap: &heap, mappings, slabs, cuda }.remain(&listed);
        assert_eq!(remain[..3], [true, false, true]);
    }
}
