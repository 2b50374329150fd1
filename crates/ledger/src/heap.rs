//! The recorded blocks of the heap, by address.

use std::hash::{BuildHasherDefault, Hasher};

use hashbrown::HashMap;

use crate::live_blocks::Newest;
use crate::{CallsiteId, Charge, LiveBlock, Weight};

type ByAddress<V> = HashMap<usize, V, BuildHasherDefault<Nearby>>;

#[derive(Debug, Default)]
pub struct HeapBlocks {
    /// Blocks that stand only for themselves. Exact mode has millions, and these take half the room.
    plain: ByAddress<(CallsiteId, u32)>,
    weighted: ByAddress<Charge>,
    newest: Newest,
}

/// Blocks that are neighbours in the heap are neighbours in the table, and share its cache lines.
#[derive(Default)]
struct Nearby(u64);

impl Hasher for Nearby {
    #[inline]
    fn write_usize(&mut self, address: usize) {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let address = address as u64;
        let region = (address >> 9).wrapping_mul(SPREAD) >> 32;
        // The table takes a place from the low bits, and a tag from the high ones.
        self.0 = address.wrapping_mul(SPREAD) >> 56 << 56 | (region + (address >> 4) % 32);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(self.0 as usize ^ usize::from(byte) << 9));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl HeapBlocks {
    /// Returns the charge that this one replaces, or gives this one back if there is no room.
    #[inline]
    pub fn insert(&mut self, address: usize, charge: Charge) -> Result<Option<Charge>, Charge> {
        self.newest.note(address as u64, &charge);
        let is_plain = charge.weight == Weight::exact(charge.weight.bytes);
        match u32::try_from(charge.weight.bytes).ok().filter(|_| is_plain) {
            Some(bytes) if self.plain.try_reserve(1).is_ok() => {
                let stale = self.plain.insert(address, (charge.callsite, bytes)).map(whole);
                Ok(stale.or_else(|| take(&mut self.weighted, address)))
            }
            None if self.weighted.try_reserve(1).is_ok() => {
                let stale = self.weighted.insert(address, charge);
                Ok(stale.or_else(|| take(&mut self.plain, address).map(whole)))
            }
            _ => Err(charge),
        }
    }

    #[inline]
    pub fn remove(&mut self, address: usize) -> Option<Charge> {
        take(&mut self.plain, address).map(whole).or_else(|| take(&mut self.weighted, address))
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = LiveBlock> {
        let plain = self.plain.iter().map(|(&at, &own)| self.newest.block(at as u64, &whole(own)));
        plain.chain(self.weighted.iter().map(|(&at, charge)| self.newest.block(at as u64, charge)))
    }
}

#[inline]
fn take<V>(table: &mut ByAddress<V>, address: usize) -> Option<V> {
    if table.is_empty() { None } else { table.remove(&address) }
}

#[inline]
fn whole((callsite, bytes): (CallsiteId, u32)) -> Charge {
    Charge { callsite, weight: Weight::exact(bytes.into()), slot: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_charge_comes_back_whole_and_once_whatever_it_replaces() {
        let sampled = Weight { bytes: 1000, blocks: 2.5, variance: 9.0, events: 1 };
        let weights = [Weight::exact(0), Weight::exact(48), Weight::exact(1 << 32), sampled];
        let charge = |weight| Charge { callsite: CallsiteId(7), weight, slot: None };
        for (old, new) in weights.into_iter().flat_map(|old| weights.map(|new| (old, new))) {
            let mut blocks = HeapBlocks::default();
            assert_eq!(blocks.insert(64, charge(old)), Ok(None));
            assert_eq!(blocks.insert(64, charge(new)), Ok(Some(charge(old))));
            assert_eq!([64, 64].map(|address| blocks.remove(address)), [Some(charge(new)), None]);
        }
    }
}
