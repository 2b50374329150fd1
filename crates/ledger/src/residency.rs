//! Large blocks whose pages become resident long after they were allocated, as those of a replay
//! ring made with `np.empty` do.

use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::{Gauge, Space};

use crate::{Accounts, CallsiteId, Charge};

/// A smaller block is soon written in full, and a larger one would take too long to scan.
const SIZES: Range<u64> = 4 << 20..64 << 30;
const MAX_BLOCKS: usize = 1024;
/// The call that allocated a block may still be filling it for this long, unless the program has
/// allocated again. A scan in that time would make one write look like several.
const FILLING_NS: u64 = 1_000_000_000;

#[derive(Debug)]
struct Watched {
    bytes: u64,
    callsite: CallsiteId,
    born_ns: u64,
    /// All that the host had ever allocated, with this block.
    total_bytes: u64,
    /// `None` until it has been scanned.
    resident_bytes: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Residency {
    by_start: BTreeMap<u64, Watched>,
    untouched_bytes: u64,
}

impl Residency {
    #[inline]
    pub fn may_watch(charge: &Charge) -> bool {
        SIZES.contains(&charge.bytes()) && charge.weight.variance == 0.0
    }

    /// Starts watching a block, whose range has been [forgotten](Self::forget).
    pub fn watch(&mut self, start: u64, charge: &Charge, accounts: &Accounts, now_ns: u64) {
        if Self::may_watch(charge) && self.by_start.len() < MAX_BLOCKS {
            let block = Watched {
                bytes: charge.bytes(),
                callsite: charge.callsite,
                born_ns: now_ns,
                total_bytes: accounts.total_bytes(Space::Host),
                resident_bytes: None,
            };
            self.by_start.insert(start, block);
        }
    }

    /// Stops watching each block that overlaps a range.
    pub fn forget(&mut self, range: Range<u64>, accounts: &mut Accounts) {
        while let Some((&start, block)) = self.by_start.range(..range.end).next_back()
            && start + block.bytes > range.start
        {
            if let Some(resident_bytes) = block.resident_bytes {
                accounts.add_resident(block.callsite, -(resident_bytes as i64));
                self.untouched_bytes -= block.bytes - resident_bytes;
                accounts.set_gauge(Space::Host, Gauge::Untouched, self.untouched_bytes);
            }
            self.by_start.remove(&start);
        }
    }

    /// The blocks that may have been left with pages which are not resident.
    pub fn unfinished(&self, accounts: &Accounts, now_ns: u64) -> impl Iterator<Item = Range<u64>> {
        let total_bytes = accounts.total_bytes(Space::Host);
        let blocks = self.by_start.iter().filter(move |(_, own)| {
            own.resident_bytes < Some(own.bytes)
                && (total_bytes > own.total_bytes || now_ns >= own.born_ns + FILLING_NS)
        });
        blocks.map(|(&start, block)| start..start + block.bytes)
    }

    /// Enters a scan of a block, and returns whether more of it is resident than at the last.
    pub fn note(
        &mut self,
        range: Range<u64>,
        resident_bytes: u64,
        accounts: &mut Accounts,
    ) -> bool {
        let block = self.by_start.get_mut(&range.start);
        let Some(block) = block.filter(|own| range.start + own.bytes == range.end) else {
            return false;
        };
        let (now_bytes, known) = (resident_bytes.min(block.bytes), block.resident_bytes);
        if known.is_none() && now_bytes == block.bytes {
            self.by_start.remove(&range.start);
        } else if known != Some(now_bytes) {
            block.resident_bytes = Some(now_bytes);
            accounts.add_resident(block.callsite, now_bytes as i64 - known.unwrap_or(0) as i64);
            self.untouched_bytes = self.untouched_bytes + known.unwrap_or(block.bytes) - now_bytes;
            accounts.set_gauge(Space::Host, Gauge::Untouched, self.untouched_bytes);
        }
        known.is_some_and(|known| now_bytes > known)
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::Record;

    use super::*;
    use crate::{StackRef, Weight};

    const MIB: u64 = 1 << 20;

    #[test]
    fn only_a_block_that_fills_late_is_charged_and_its_free_takes_that_back() {
        let (mut residency, mut accounts) = (Residency::default(), Accounts::default());
        let (ring, table) = (0..100 * MIB, 200 * MIB..300 * MIB);
        for start in [ring.start, table.start] {
            let (stack, weight) = (StackRef::default(), Weight::exact(100 * MIB));
            let charge = accounts.charge(Space::Host, stack, weight, 0);
            residency.watch(start, &charge, &accounts, 0);
        }
        assert!(residency.unfinished(&accounts, 0).eq([ring.clone()]));
        assert_eq!(residency.unfinished(&accounts, FILLING_NS).count(), 2);
        let mib = |accounts: &Accounts| {
            let mut record = Record::default();
            accounts.export(&mut record);
            let resident = record.callsites[0].resident.last().unwrap().end_bytes;
            [resident, accounts.levels(Space::Host).get(Gauge::Untouched)].map(|own| own / MIB)
        };
        assert!(!residency.note(table, 101 * MIB, &mut accounts));
        assert!(!residency.note(ring.clone(), MIB, &mut accounts));
        assert!(residency.note(ring.clone(), 30 * MIB, &mut accounts));
        assert!(residency.unfinished(&accounts, FILLING_NS).eq([ring]));
        assert_eq!(mib(&accounts), [30, 70]);
        residency.forget(MIB..2 * MIB, &mut accounts);
        assert_eq!((mib(&accounts), residency.unfinished(&accounts, 0).count()), ([0, 0], 0));
    }
}
