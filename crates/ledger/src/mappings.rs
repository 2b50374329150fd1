//! Anonymous mappings, which unlike heap blocks can be released in part.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Charge, LiveBlock};

#[derive(Debug)]
struct Mapping {
    end: u64,
    /// `None` if it was not sampled. It is listed all the same, so that `mremap` can tell it from
    /// a file.
    charge: Option<Charge>,
}

#[derive(Debug, Default)]
pub struct Mappings {
    by_start: BTreeMap<u64, Mapping>,
    bytes: u64,
}

impl Mappings {
    /// Their real size, sampled or not.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn bytes_in(&self, range: Range<u64>) -> u64 {
        self.parts(range).map(|part| part.end - part.start).sum()
    }

    /// The parts of a range that are mapped.
    pub fn within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.parts(range).filter(|part| !part.is_empty()).collect()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = LiveBlock> {
        self.by_start.iter().filter_map(|(&start, own)| {
            Some(LiveBlock { bytes: own.end - start, ..LiveBlock::of(start, own.charge.as_ref()?) })
        })
    }

    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let before = self.by_start.range(..range.end).rev();
        let overlapping = before.take_while(move |(_, mapping)| mapping.end > range.start);
        overlapping.map(move |(&start, own)| start.max(range.start)..own.end.min(range.end))
    }

    /// Adds a mapping over a range that has been [`cut`](Self::cut).
    pub fn insert(&mut self, range: Range<u64>, charge: Option<Charge>) {
        self.bytes += range.end - range.start;
        self.by_start.insert(range.start, Mapping { end: range.end, charge });
    }

    /// Removes whatever lies in `range`, and hands each piece to `removed`.
    pub fn cut(&mut self, range: Range<u64>, mut removed: impl FnMut(Range<u64>, Option<Charge>)) {
        if range.is_empty() {
            return;
        }
        self.split_at(range.start);
        self.split_at(range.end);
        while let Some((&start, _)) = self.by_start.range(range.clone()).next() {
            if let Some(mapping) = self.by_start.remove(&start) {
                self.bytes -= mapping.end - start;
                removed(start..mapping.end, mapping.charge);
            }
        }
    }

    fn split_at(&mut self, address: u64) {
        let Some((&start, head)) = self.by_start.range_mut(..address).next_back() else { return };
        if head.end > address {
            let end = std::mem::replace(&mut head.end, address);
            let charge = head.charge.as_mut().map(|head| head.split(end - address, end - start));
            self.by_start.insert(address, Mapping { end, charge });
        }
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::Space;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Accounts, StackRef, Weight};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn live_bytes_match_a_page_table(calls in prop::collection::vec((any::<bool>(), 0..64u64, 1..32u64), 1..60)) {
            let (mut mappings, mut accounts) = (Mappings::default(), Accounts::default());
            let mut pages = [false; 96];
            for (maps, first, count) in calls {
                let range = first * 4096..(first + count) * 4096;
                let overlap = pages[first as usize..][..count as usize].iter().filter(|&&mapped| mapped);
                prop_assert_eq!(mappings.bytes_in(range.clone()), overlap.count() as u64 * 4096);
                mappings.cut(range.clone(), |_, charge| accounts.refund(charge.unwrap()));
                if maps {
                    let weight = Weight::exact(count * 4096);
                    let charge = accounts.charge(Space::Host, StackRef::default(), weight, 0);
                    mappings.insert(range, Some(charge));
                }
                pages[first as usize..(first + count) as usize].fill(maps);
                let mapped = pages.iter().filter(|&&mapped| mapped).count() as u64;
                prop_assert_eq!([accounts.live_bytes(Space::Host), mappings.bytes()], [mapped * 4096; 2]);
            }
        }
    }
}
