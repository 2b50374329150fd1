//! Charges by address, in 24 bytes each. A device may have a million blocks.

use gpumem_record::Space;

use crate::step_traces::Slot;
use crate::{CallsiteId, Charge, Map, Weight};

/// A charge that usually has a short form.
pub trait Pack: Sized {
    fn pack(&self) -> Option<Packed>;
    fn unpack(packed: Packed) -> Self;
}

#[derive(Clone, Copy, Debug)]
pub struct Packed {
    bytes: u64,
    owner: u32,
    slot: u16,
    /// The table's user may keep a number here.
    tag: u16,
}

#[derive(Debug)]
pub(crate) struct BlockTable<C> {
    packed: Map<u64, Packed>,
    rest: Map<u64, (C, u16)>,
}

impl Pack for Charge {
    #[inline]
    fn pack(&self) -> Option<Packed> {
        let (bytes, slot) = (self.bytes(), self.slot.map_or(u16::MAX, |slot| slot.0));
        (self.weight == Weight::exact(bytes)).then_some(Packed {
            bytes,
            owner: self.callsite.0,
            slot,
            tag: 0,
        })
    }

    #[inline]
    fn unpack(Packed { bytes, owner, slot, .. }: Packed) -> Self {
        let slot = (slot != u16::MAX).then_some(Slot(slot));
        Self { callsite: CallsiteId(owner), weight: Weight::exact(bytes), slot }
    }
}

/// A limit's charge.
impl Pack for (Space, u64) {
    fn pack(&self) -> Option<Packed> {
        let &(Space::Device(owner), bytes) = self else { return None };
        Some(Packed { bytes, owner, slot: 0, tag: 0 })
    }

    fn unpack(packed: Packed) -> Self {
        (Space::Device(packed.owner), packed.bytes)
    }
}

impl<C> Default for BlockTable<C> {
    fn default() -> Self {
        Self { packed: Map::default(), rest: Map::default() }
    }
}

impl<C: Pack> BlockTable<C> {
    /// Makes room for one more, and returns whether it could.
    pub fn make_room(&mut self) -> bool {
        self.packed.try_reserve(1).and(self.rest.try_reserve(1)).is_ok()
    }

    /// Returns what was at that address.
    #[inline]
    pub fn insert(&mut self, address: u64, charge: C, tag: u16) -> Option<(C, u16)> {
        match charge.pack() {
            Some(packed) => (self.packed.insert(address, Packed { tag, ..packed }).map(whole))
                .or_else(|| take(&mut self.rest, address)),
            None => (self.rest.insert(address, (charge, tag)))
                .or_else(|| take(&mut self.packed, address).map(whole)),
        }
    }

    #[inline]
    pub fn remove(&mut self, address: u64) -> Option<(C, u16)> {
        take(&mut self.packed, address).map(whole).or_else(|| take(&mut self.rest, address))
    }

    /// Takes out those whose tags pass a test.
    pub fn extract(&mut self, test: impl Fn(u16) -> bool) -> Vec<(C, u16)> {
        let packed = self.packed.extract_if(|_, own| test(own.tag)).map(|(_, own)| whole(own));
        packed.chain(self.rest.extract_if(|_, own| test(own.1)).map(|(_, own)| own)).collect()
    }
}

impl BlockTable<Charge> {
    /// Copies of its charges, which must not be refunded.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Charge)> {
        let packed = self.packed.iter().map(|(&address, &own)| (address, Charge::unpack(own)));
        packed.chain(self.rest.iter().map(|(&address, (own, _))| (address, Charge { ..*own })))
    }
}

#[inline]
fn whole<C: Pack>(packed: Packed) -> (C, u16) {
    (C::unpack(packed), packed.tag)
}

#[inline]
fn take<V>(table: &mut Map<u64, V>, address: u64) -> Option<V> {
    if table.is_empty() { None } else { table.remove(&address) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_charge_comes_back_whole_and_once_whatever_it_replaces() {
        let sampled = Weight { bytes: 1000, blocks: 2.5, variance: 9.0, events: 1 };
        let forms =
            [(Weight::exact(1 << 40), Some(Slot(3))), (Weight::exact(0), None), (sampled, None)];
        let charge = |(weight, slot)| Charge { callsite: CallsiteId(7), weight, slot };
        for (old, new) in forms.into_iter().flat_map(|old| forms.map(|new| (old, new))) {
            let mut table = BlockTable::default();
            assert_eq!(table.insert(64, charge(old), 1), None);
            assert_eq!(table.insert(64, charge(new), 2), Some((charge(old), 1)));
            assert_eq!(
                [64, 64].map(|address| table.remove(address)),
                [Some((charge(new), 2)), None]
            );
        }
    }
}
