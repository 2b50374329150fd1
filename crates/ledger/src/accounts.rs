//! The sums and history of every callsite and every space.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use gpumem_record::{
    Callsite, NativeFrame, PythonFrameId, Record, Space, SpaceTotals, Stack, Totals,
};
use hashbrown::HashTable;

use crate::Weight;
use crate::history::{self, Clock};

/// Past this many callsites, new ones keep only the frames that name the culprit.
const MAX_WHOLE_STACKS: usize = 20_000;
/// Past this many, new ones keep no frames. Their bytes still count.
const MAX_CALLSITES: usize = 40_000;
const SHORT_NATIVE_FRAMES: usize = 6;

/// A stack as it was just captured.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackRef<'a> {
    pub native: &'a [NativeFrame],
    pub python: &'a [PythonFrameId],
    /// The part of `python` to keep if the stack must be shortened.
    pub user_line: &'a [PythonFrameId],
    pub warm_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct CallsiteId(u32);

/// Bytes that stand against a callsite until they are refunded.
#[derive(Debug, PartialEq)]
#[must_use]
pub struct Charge {
    callsite: CallsiteId,
    weight: Weight,
}

#[derive(Debug, Default)]
pub struct Accounts {
    callsites: Vec<Callsite>,
    by_stack: HashTable<(u64, CallsiteId)>,
    spaces: BTreeMap<Space, SpaceTotals>,
    clock: Clock,
    shortened_stacks: u64,
}

impl StackRef<'_> {
    pub const WARM_UP: Self = Self { native: &[], python: &[], user_line: &[], warm_up: true };
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.weight.bytes
    }

    /// Splits off the share `part / whole`.
    pub fn split(&mut self, part: u64, whole: u64) -> Self {
        let bytes = u128::from(self.weight.bytes) * u128::from(part) / u128::from(whole.max(1));
        let share = part as f32 / whole.max(1) as f32;
        let weight = Weight {
            bytes: bytes as u64,
            blocks: self.weight.blocks * share,
            variance: self.weight.variance * share,
        };
        self.weight.bytes -= weight.bytes;
        self.weight.blocks -= weight.blocks;
        self.weight.variance -= weight.variance;
        Self { callsite: self.callsite, weight }
    }
}

impl Accounts {
    /// Records an allocation made `now_ns` after the start of the process.
    pub fn charge(&mut self, space: Space, stack: StackRef, weight: Weight, now_ns: u64) -> Charge {
        self.replace(None, space, stack, weight, now_ns)
    }

    /// Records an allocation that takes the place of `old`, as `realloc` makes. The two are one
    /// change, so that a buffer which keeps growing shows no dip to zero and no doubled peak.
    pub fn replace(
        &mut self,
        old: Option<Charge>,
        space: Space,
        stack: StackRef,
        weight: Weight,
        now_ns: u64,
    ) -> Charge {
        if stack.warm_up {
            self.clock.skip(now_ns);
        } else if self.clock.tick(now_ns) {
            self.callsites.iter_mut().for_each(|site| history::halve(&mut site.history));
        }
        let callsite = self.callsite(space, stack);
        let mut elsewhere = old;
        let in_place = elsewhere.take_if(|old| old.callsite == callsite);
        if let Some(old) = elsewhere {
            self.refund(old);
        }
        self.post(callsite, 1, |totals| {
            if let Some(old) = &in_place {
                subtract(totals, old.weight);
            }
            add(totals, weight);
        });
        Charge { callsite, weight }
    }

    /// Records a release.
    pub fn refund(&mut self, charge: Charge) {
        self.post(charge.callsite, 0, |totals| subtract(totals, charge.weight));
    }

    pub fn space_of(&self, charge: &Charge) -> Option<Space> {
        self.callsites.get(charge.callsite.0 as usize).map(|site| site.space)
    }

    pub fn live_bytes(&self, space: Space) -> u64 {
        self.spaces.get(&space).map_or(0, |space| space.totals.live_bytes)
    }

    /// Notes how much the driver or kernel has given a space.
    pub fn set_reserved(&mut self, space: Space, bytes: u64) {
        let space = self.spaces.entry(space).or_default();
        space.reserved_bytes = bytes;
        space.peak_reserved_bytes = space.peak_reserved_bytes.max(bytes);
    }

    /// Copies the accounts into a record.
    pub fn export(&self, record: &mut Record) {
        record.callsites = self.callsites.clone();
        record.spaces = self.spaces.clone();
        record.periods = self.clock.periods.clone();
        record.coverage.shortened_stacks += self.shortened_stacks;
    }

    fn post(&mut self, callsite: CallsiteId, events: u32, change: impl Fn(&mut Totals)) {
        let Some(site) = self.callsites.get_mut(callsite.0 as usize) else { return };
        let before = site.totals.live_bytes;
        change(&mut site.totals);
        change(&mut self.spaces.entry(site.space).or_default().totals);
        let after = site.totals.live_bytes;
        history::note(&mut site.history, self.clock.current(), before, after, events);
    }

    fn callsite(&mut self, space: Space, stack: StackRef) -> CallsiteId {
        if let Some(id) = self.intern(space, stack, MAX_WHOLE_STACKS) {
            return id;
        }
        self.shortened_stacks += 1;
        let kept = if stack.user_line.is_empty() { SHORT_NATIVE_FRAMES } else { 0 };
        let native = stack.native.get(..kept).unwrap_or(stack.native);
        let short = StackRef { native, python: stack.user_line, ..stack };
        let empty = StackRef { warm_up: stack.warm_up, ..StackRef::default() };
        self.intern(space, short, MAX_CALLSITES)
            .or_else(|| self.intern(space, empty, usize::MAX))
            .unwrap_or(CallsiteId(u32::MAX))
    }

    /// Finds a callsite, or adds it if there are fewer than `room`.
    fn intern(&mut self, space: Space, stack: StackRef, room: usize) -> Option<CallsiteId> {
        let StackRef { native, python, warm_up, .. } = stack;
        let hash = FixedState::default().hash_one((space, native, python, warm_up));
        let known = self.by_stack.find(hash, |&(other, id)| {
            other == hash
                && self.callsites.get(id.0 as usize).is_some_and(|site| {
                    let Stack { native: a, python: b, warm_up: c } = &site.stack;
                    site.space == space && a == native && b == python && *c == warm_up
                })
        });
        if let Some(&(_, id)) = known {
            return Some(id);
        }
        if self.callsites.len() >= room {
            return None;
        }
        let id = CallsiteId(self.callsites.len() as u32);
        let stack = Stack { native: native.to_vec(), python: python.to_vec(), warm_up };
        self.callsites.push(Callsite { space, stack, totals: Totals::default(), history: vec![] });
        self.by_stack.insert_unique(hash, (hash, id), |entry| entry.0);
        Some(id)
    }
}

fn add(totals: &mut Totals, weight: Weight) {
    totals.live_bytes = totals.live_bytes.saturating_add(weight.bytes);
    totals.total_bytes = totals.total_bytes.saturating_add(weight.bytes);
    totals.live_blocks += f64::from(weight.blocks);
    totals.total_blocks += f64::from(weight.blocks);
    totals.live_variance += f64::from(weight.variance);
    if totals.live_bytes > totals.peak_bytes {
        totals.peak_bytes = totals.live_bytes;
        totals.peak_blocks = totals.live_blocks;
        totals.peak_variance = totals.live_variance;
    }
}

fn subtract(totals: &mut Totals, weight: Weight) {
    totals.live_bytes = totals.live_bytes.saturating_sub(weight.bytes);
    totals.live_blocks = (totals.live_blocks - f64::from(weight.blocks)).max(0.0);
    totals.live_variance = match totals.live_bytes {
        0 => 0.0,
        _ => (totals.live_variance - f64::from(weight.variance)).max(0.0),
    };
}

#[cfg(test)]
mod tests {
    use gpumem_record::ModuleId;

    use super::*;
    use crate::history::MAX_PERIODS;

    fn export(accounts: &Accounts) -> Record {
        let mut record = Record::default();
        accounts.export(&mut record);
        record
    }

    #[test]
    fn history_stays_bounded_and_keeps_its_extremes() {
        let mut accounts = Accounts::default();
        for step in 0..300_000 {
            let mut charge = |bytes| {
                accounts.charge(Space::Host, StackRef::default(), Weight::exact(bytes), step * 50)
            };
            let (_kept, passing) = (charge(1), charge(1000));
            accounts.refund(passing);
        }
        let record = export(&accounts);
        let history = &record.callsites[0].history;
        assert!((MAX_PERIODS / 2..=MAX_PERIODS).contains(&history.len()));
        assert_eq!(record.periods.iter().map(|period| period.events).sum::<u64>(), 600_000);
        assert!(history.is_sorted_by(|a, b| a.low_bytes < b.low_bytes));
        assert_eq!(history.last().map(|p| (p.end_bytes, p.high_bytes)), Some((300_000, 301_000)));
    }

    #[test]
    fn a_buffer_that_grows_in_place_never_dips_or_doubles() {
        let (mut accounts, mut buffer) = (Accounts::default(), None);
        for size in 1..=50 {
            let stack = StackRef::default();
            buffer = Some(accounts.replace(buffer, Space::Host, stack, Weight::exact(size), size));
        }
        let site = &export(&accounts).callsites[0];
        assert_eq!(site.totals.peak_bytes, 50);
        assert!(site.history.iter().map(|point| point.low_bytes).eq(0..50));
    }

    #[test]
    fn a_slow_phase_after_a_busy_one_gets_periods_of_its_own() {
        let mut accounts = Accounts::default();
        for now_ns in (0..100_000).chain((1..=50).map(|second| second * 1_000_000_000)) {
            let _ = accounts.charge(Space::Host, StackRef::default(), Weight::exact(1), now_ns);
        }
        let periods = export(&accounts).periods;
        assert!(periods.iter().filter(|period| period.end_ns > 100_000).count() >= 25);
    }

    #[test]
    fn a_full_table_shortens_stacks_and_loses_no_bytes() {
        let mut accounts = Accounts::default();
        let count = 2 * MAX_CALLSITES as u64;
        for index in 0..count {
            let native = [NativeFrame::new(ModuleId(0), index); 10];
            let stack = StackRef { native: &native, ..StackRef::default() };
            let _ = accounts.charge(Space::Host, stack, Weight::exact(3), index);
        }
        let record = export(&accounts);
        assert_eq!(record.callsites.len(), MAX_CALLSITES + 1);
        assert_eq!(record.coverage.shortened_stacks, count - MAX_WHOLE_STACKS as u64);
        let live: u64 = record.callsites.iter().map(|site| site.totals.live_bytes).sum();
        assert_eq!(live, 3 * count);
    }
}
