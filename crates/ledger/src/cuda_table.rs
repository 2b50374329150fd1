//! The driver's blocks by their keys, each with what it belongs to.

use crate::block_table::{BlockTable, Pack};
use crate::{BlockKey, Charge, DevicePtr, Lifetime, Map};

#[derive(Debug)]
pub(crate) struct Entry<C> {
    pub charge: C,
    pub lifetime: Lifetime,
}

/// Nearly every block is known by its address and shares its lifetime with many, so it is kept short.
#[derive(Debug)]
pub(crate) struct CudaTable<C> {
    by_address: BlockTable<C>,
    /// A tag is a place in this list.
    lifetimes: Vec<Lifetime>,
    others: Map<BlockKey, Entry<C>>,
}

/// The list is searched from its start, so it stays short.
const MAX_LIFETIMES: usize = 256;

impl<C> Default for CudaTable<C> {
    fn default() -> Self {
        Self { by_address: BlockTable::default(), lifetimes: Vec::new(), others: Map::default() }
    }
}

impl<C: Pack> CudaTable<C> {
    pub fn make_room(&mut self) -> bool {
        self.by_address.make_room()
            && self.lifetimes.try_reserve(1).is_ok()
            && self.others.try_reserve(1).is_ok()
    }

    /// Returns what had that key.
    #[inline]
    pub fn insert(&mut self, key: BlockKey, entry: Entry<C>) -> Option<Entry<C>> {
        let (BlockKey::Address(DevicePtr(address)), Some(tag)) = (key, self.tag_of(entry.lifetime))
        else {
            let stale = self.remove(key);
            self.others.insert(key, entry);
            return stale;
        };
        let stale = self.by_address.insert(address, entry.charge, tag).map(|own| self.entry(own));
        stale.or_else(|| self.remove_other(key))
    }

    #[inline]
    pub fn remove(&mut self, key: BlockKey) -> Option<Entry<C>> {
        let short = match key {
            BlockKey::Address(DevicePtr(address)) => self.by_address.remove(address),
            _ => None,
        };
        short.map(|own| self.entry(own)).or_else(|| self.remove_other(key))
    }

    pub fn extract(&mut self, test: impl Fn(Lifetime) -> bool) -> Vec<Entry<C>> {
        let short = self.by_address.extract(|tag| test(self.lifetimes[usize::from(tag)]));
        let mut entries = Vec::from_iter(short.into_iter().map(|own| self.entry(own)));
        entries.extend(self.others.extract_if(|_, own| test(own.lifetime)).map(|(_, own)| own));
        entries
    }

    #[inline]
    fn remove_other(&mut self, key: BlockKey) -> Option<Entry<C>> {
        if self.others.is_empty() { None } else { self.others.remove(&key) }
    }

    #[inline]
    fn tag_of(&mut self, lifetime: Lifetime) -> Option<u16> {
        let index = self.lifetimes.iter().position(|own| *own == lifetime).or_else(|| {
            (self.lifetimes.len() < MAX_LIFETIMES).then(|| self.lifetimes.push(lifetime))?;
            Some(self.lifetimes.len() - 1)
        });
        index.map(|index| index as u16)
    }

    #[inline]
    fn entry(&self, (charge, tag): (C, u16)) -> Entry<C> {
        Entry { charge, lifetime: self.lifetimes[usize::from(tag)] }
    }
}

impl CudaTable<Charge> {
    /// Copies of the charges of the blocks that have an address of their own.
    pub fn with_addresses(&self) -> impl Iterator<Item = (u64, Charge)> {
        let others = self.others.iter().filter_map(|(key, entry)| match key {
            BlockKey::Address(DevicePtr(start)) => Some((*start, Charge { ..entry.charge })),
            _ => None,
        });
        self.by_address.iter().chain(others)
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::Space;

    use super::*;
    use crate::Pool;

    #[test]
    fn blocks_of_more_lifetimes_than_have_tags_are_kept_too() {
        let (mut table, count) = (CudaTable::default(), 2 * MAX_LIFETIMES as u64);
        let entry =
            |at| Entry { charge: (Space::Device(1), at), lifetime: Lifetime::Pool(Pool(at)) };
        let key = |at| BlockKey::Address(DevicePtr(at));
        assert!((0..count).all(|at| table.insert(key(at), entry(at)).is_none()));
        assert_eq!(table.insert(key(0), entry(count)).map(|own| own.charge.1), Some(0));
        assert_eq!(table.insert(key(count - 1), entry(1)).map(|own| own.charge.1), Some(count - 1));
        assert_eq!(table.extract(|own| own == Lifetime::Pool(Pool(1))).len(), 2);
        assert_eq!(table.extract(|_| true).len() as u64, count - 2);
    }
}
