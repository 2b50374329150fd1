//! Lays out slabs as blocks and holes, in a bounded number of stretches.

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::Stretch;

use crate::Charge;

/// Neighbours that are each under this share of the whole are shown as one.
const GRAINS: u64 = 1024;

/// `slabs` are in the order of their addresses. Blocks outside them are ignored.
pub fn map(slabs: &[Range<u64>], blocks: impl Iterator<Item = (u64, Charge)>) -> Vec<Stretch> {
    let blocks: BTreeMap<_, _> = blocks.collect();
    let grain_bytes = slabs.iter().map(|slab| slab.end - slab.start).sum::<u64>() / GRAINS;
    let (mut stretches, mut largest_bytes) = (Vec::<Stretch>::new(), 0);
    for piece in slabs.iter().flat_map(|slab| pieces(slab, &blocks)) {
        let used_bytes = piece.bytes - piece.free_bytes;
        match stretches.last_mut().filter(|last| last.bytes.max(piece.bytes) < grain_bytes) {
            Some(last) => {
                last.bytes += piece.bytes;
                last.free_bytes += piece.free_bytes;
                if used_bytes > largest_bytes {
                    (last.callsite, largest_bytes) = (piece.callsite, used_bytes);
                }
            }
            None => {
                stretches.push(piece);
                largest_bytes = used_bytes;
            }
        }
    }
    stretches
}

/// The longest free stretch in any one slab.
pub fn largest_hole_bytes(
    slabs: &[Range<u64>],
    blocks: impl Iterator<Item = (u64, Charge)>,
) -> u64 {
    let blocks = blocks.collect();
    let pieces = slabs.iter().flat_map(|slab| pieces(slab, &blocks));
    pieces.map(|piece| piece.free_bytes).max().unwrap_or(0)
}

fn pieces(slab: &Range<u64>, blocks: &BTreeMap<u64, Charge>) -> Vec<Stretch> {
    let (mut pieces, mut at) = (Vec::new(), slab.start);
    let mut reach = |end: u64, callsite: Option<u32>| {
        if let bytes @ 1.. = end.min(slab.end).saturating_sub(at) {
            let free_bytes = if callsite.is_some() { 0 } else { bytes };
            pieces.push(Stretch { bytes, free_bytes, callsite, starts_slab: at == slab.start });
            at += bytes;
        }
    };
    // A tensor may begin in the slab before, where the allocator joins neighbours.
    let overhang = blocks.range(..slab.start).next_back();
    for (&start, charge) in overhang.into_iter().chain(blocks.range(slab.clone())) {
        reach(start, None);
        reach(start + charge.weight.block_bytes(), Some(charge.callsite.0));
    }
    reach(slab.end, None);
    pieces
}

#[cfg(test)]
mod tests {
    use gpumem_record::Space;

    use super::*;
    use crate::{Accounts, StackRef, Weight};

    #[test]
    fn a_map_is_bounded_adds_up_and_keeps_its_large_holes() {
        let mut accounts = Accounts::default();
        let mut charge =
            || accounts.charge(Space::Pinned, StackRef::default(), Weight::exact(3), 0);
        let blocks: Vec<_> = (0..50_000).map(|index| (10 * index, charge())).collect();
        let slabs = [0..600_000, 700_000..705_000];
        let stretches = map(&slabs, blocks.into_iter());
        let sum = |figure: fn(&Stretch) -> u64| stretches.iter().map(figure).sum::<u64>();
        assert!(stretches.len() as u64 <= 2 * GRAINS);
        assert_eq!((sum(|own| own.bytes), sum(|own| own.free_bytes)), (605_000, 455_000));
        let holes = stretches.iter().filter(|own| own.callsite.is_none());
        assert!(holes.map(|own| (own.bytes, own.starts_slab)).eq([(100_007, false), (5000, true)]));
    }
}
