//! The sums and history of every callsite and every space.

use gpumem_record::{
    Callsite, Failure, Gauge, Holder, Kind, Levels, Moment, Peak, Record, Reservation, Space,
    Stack, StepSource, StepTrace, Tensor, Totals, Usage,
};

use crate::callsites::Callsites;
use crate::history::{self, Clock, Merger};
use crate::step_traces::{Carving, Slot};
use crate::usage::Meters;
use crate::{CallsiteId, StackRef, Steps, Weight};

/// A failure keeps this many of the callsites that held the most.
const MAX_HOLDERS: usize = 512;
/// The histories are weighed whenever they have gained this many points.
const THIN_EVERY_POINTS: usize = 64_000;

/// Bytes that stand against a callsite until they are refunded.
#[derive(Debug, PartialEq)]
#[must_use]
pub struct Charge {
    pub callsite: CallsiteId,
    pub weight: Weight,
    /// Set for a device's tensor.
    pub(crate) slot: Option<Slot>,
}

#[derive(Debug, Default)]
pub struct Accounts {
    callsites: Callsites,
    meters: Meters,
    clock: Clock,
    steps: Steps,
    new_points: usize,
    old_callsites: usize,
    /// Moves on whenever a record would differ.
    pub changes: u64,
}

impl Charge {
    #[inline]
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
            ..self.weight
        };
        self.weight.bytes -= weight.bytes;
        self.weight.blocks -= weight.blocks;
        self.weight.variance -= weight.variance;
        Self { callsite: self.callsite, weight, slot: None }
    }
}

impl Accounts {
    /// Records an allocation made `now_ns` after the start of the process.
    pub fn charge(&mut self, space: Space, stack: StackRef, weight: Weight, now_ns: u64) -> Charge {
        self.replace(None, space, stack, weight, now_ns)
    }

    /// Records an allocation that takes the place of `old`, as `realloc` makes. The two are one
    /// change, so that a buffer which keeps growing shows no dip to zero and no doubled peak.
    #[inline]
    pub fn replace(
        &mut self,
        old: Option<Charge>,
        space: Space,
        stack: StackRef,
        weight: Weight,
        now_ns: u64,
    ) -> Charge {
        if stack.warm_up {
            self.clock.skip(now_ns)
        } else {
            self.advance(now_ns, weight.events)
        }
        let callsite = self.callsites.find(space, stack, weight);
        let mut elsewhere = old;
        let in_place = elsewhere.take_if(|old| old.callsite == callsite);
        if let Some(old) = elsewhere {
            self.refund(old);
        }
        let is_peak = self.post(callsite, 1, |totals| {
            if let Some(old) = &in_place {
                subtract(totals, old.weight);
            }
            add(totals, weight);
        });
        if is_peak {
            let moment = self.steps.moment(now_ns);
            self.usage(space).peak = Some(Peak { callsite: callsite.0, moment });
        }
        let slot = match space {
            Space::Device(_) if stack.tags.kind.is_tensor() => self.trace(space, callsite, weight),
            _ => None,
        };
        Charge { callsite, weight, slot }
    }

    /// Records a release.
    #[inline]
    pub fn refund(&mut self, charge: Charge) {
        self.post(charge.callsite, 0, |totals| subtract(totals, charge.weight));
        if let Some((slot, space)) =
            charge.slot.and_then(|slot| Some((slot, self.space_of(&charge)?)))
        {
            self.meters.open(space).tracer.remove(slot);
        }
    }

    #[inline]
    fn trace(&mut self, space: Space, callsite: CallsiteId, weight: Weight) -> Option<Slot> {
        let (is_new, has_steps) =
            (self.meters.get(space)?.tracer.is_unused(), self.step().is_some());
        let meter = self.meters.open(space);
        if is_new && has_steps {
            meter.tracer.begin_step();
        }
        meter.tracer.add(callsite, weight.bytes, meter.usage.totals.live_bytes)
    }

    /// Notes where in a slab a tensor lies.
    #[inline]
    pub fn place(&mut self, space: Space, charge: &Charge, address: u64, carving: Carving) {
        if let Some(slot) = charge.slot {
            self.meters.open(space).tracer.place(slot, address, carving);
        }
    }

    /// Notes a tensor's type and shape, which must account for its bytes. A callsite keeps its largest.
    #[inline]
    pub fn note_tensor(&mut self, charge: &Charge, dtype: u32, shape: &[u64]) {
        let Some(entry) = self.callsites.get_mut(charge.callsite) else { return };
        let (site, bytes) = (&mut entry.site, charge.weight.block_bytes());
        if site.tensor.as_ref().is_none_or(|known| known.bytes < bytes) {
            site.tensor = Some(Tensor { bytes, dtype, shape: shape.into() });
        }
        if let Some((slot, &side)) = charge.slot.zip(shape.first()) {
            self.meters.open(site.space).tracer.set_first_side(slot, side);
        }
    }

    pub fn space_of(&self, charge: &Charge) -> Option<Space> {
        self.callsites.get(charge.callsite).map(|site| site.space)
    }

    #[inline]
    pub fn kind_of(&self, charge: &Charge) -> Option<Kind> {
        self.callsites.get(charge.callsite).map(|site| site.stack.tags.kind)
    }

    /// All that is live at a charge's callsite.
    #[inline]
    pub fn live_bytes_beside(&self, charge: &Charge) -> u64 {
        self.callsites.get(charge.callsite).map_or(0, |site| site.totals.live_bytes)
    }

    #[inline]
    pub fn live_bytes(&self, space: Space) -> u64 {
        self.levels(space).get(Gauge::Live)
    }

    /// All that has ever been allocated in a space.
    pub(crate) fn total_bytes(&self, space: Space) -> u64 {
        self.meters.get(space).map_or(0, |meter| meter.usage.totals.total_bytes)
    }

    #[inline]
    pub fn levels(&self, space: Space) -> &Levels {
        static UNUSED: Levels = Levels(Vec::new());
        self.meters.get(space).map_or(&UNUSED, |meter| &meter.usage.levels)
    }

    /// In the order of their numbers.
    pub fn callsites(&self) -> impl Iterator<Item = &Callsite> {
        self.callsites.iter()
    }

    /// The stacks of the callsites that have been made since this was last called. Changing one does not
    /// change what is filed under it.
    #[inline]
    pub fn take_new_stacks(&mut self) -> impl Iterator<Item = &mut Stack> {
        let new = self.callsites.since(self.old_callsites);
        self.old_callsites += new.len();
        new.map(|site| &mut site.stack)
    }

    pub fn spaces(&self) -> impl Iterator<Item = Space> {
        self.meters.iter().map(|(space, _)| space)
    }

    pub fn usage(&mut self, space: Space) -> &mut Usage {
        &mut self.meters.open(space).usage
    }

    /// Notes figures that the driver or kernel gave at one moment.
    pub fn read(&mut self, space: Space, readings: &[(Gauge, u64)]) {
        self.meters.open(space).read(space, readings, self.clock.current());
    }

    pub(crate) fn set_gauge(&mut self, space: Space, gauge: Gauge, bytes: u64) {
        self.meters.open(space).set(gauge, bytes, self.clock.current());
    }

    /// Notes that pages of a callsite's blocks have become resident or, if negative, are gone.
    pub(crate) fn add_resident(&mut self, callsite: CallsiteId, bytes: i64) {
        if let Some(entry) = self.callsites.get_mut(callsite) {
            let resident = &mut entry.site.resident;
            let before = resident.last().map_or(0, |point| point.end_bytes);
            let (after, period) = (before.saturating_add_signed(bytes), self.clock.current());
            history::note(resident, period, before, after, u32::from(bytes > 0));
        }
    }

    /// Counts an event, such as memory that came with no allocation call.
    pub fn tick(&mut self, now_ns: u64) {
        self.advance(now_ns, 1);
    }

    #[inline]
    fn advance(&mut self, now_ns: u64, events: u32) {
        self.changes += 1;
        if let Some(merger) =
            self.clock.tick(now_ns, events, self.steps.counts(), self.steps.epochs)
        {
            self.merge_histories(&merger);
        }
    }

    #[cold]
    fn merge_histories(&mut self, merger: &Merger) {
        let of_gauges = self.meters.usages().flat_map(|usage| &mut usage.histories);
        self.callsites.histories().chain(of_gauges).for_each(|history| merger.apply(history));
    }

    /// Runs something that may begin a step, and so end the step in which a peak fell.
    pub fn count_steps(&mut self, count: impl FnOnce(&mut Steps)) {
        let before = self.step();
        count(&mut self.steps);
        if self.step() != before {
            self.meters.tracers().for_each(|tracer| tracer.begin_step());
        }
        for peak in self.meters.usages().filter_map(|usage| usage.peak.as_mut()) {
            self.steps.complete(&mut peak.moment);
        }
    }

    /// What marks the program's steps, as far as the run shows yet, and how many have begun.
    #[inline]
    fn step(&self) -> Option<(StepSource, u64)> {
        let counts = self.steps.counts();
        StepSource::choose(counts).map(|source| (source, counts[source as usize]))
    }

    #[inline]
    pub fn steps(&self) -> &Steps {
        &self.steps
    }

    pub fn moment(&self, now_ns: u64) -> Moment {
        self.steps.moment(now_ns)
    }

    /// Describes a request that has just failed.
    pub fn failure(&mut self, space: Space, stack: StackRef, bytes: u64, now_ns: u64) -> Failure {
        let callsite = self.callsites.find(space, stack, Weight::exact(bytes)).0;
        if stack.tags.kind.is_tensor() {
            let meter = self.meters.open(space);
            meter.tracer.refuse(CallsiteId(callsite), bytes, meter.usage.totals.live_bytes, now_ns);
        }
        let mut holders: Vec<_> = (0..)
            .zip(self.callsites.iter())
            .filter(|(_, site)| site.space == space && site.totals.live_bytes > 0)
            .map(|(callsite, site)| Holder {
                callsite,
                bytes: site.totals.live_bytes,
                blocks: site.totals.live_blocks,
            })
            .collect();
        holders.sort_unstable_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders.truncate(MAX_HOLDERS);
        let (moment, levels) = (self.steps.moment(now_ns), self.usage(space).levels.clone());
        let live = self.callsites.iter().filter(|site| site.space == space);
        let reservations =
            Reservation::of(live.map(|site| (site.stack.tags, site.totals.live_bytes)));
        Failure {
            callsite,
            bytes,
            moment,
            count: 1,
            levels,
            holders,
            reservations,
            ..Failure::default()
        }
    }

    /// Whether two callsites are one loop's, or one function's first and second try.
    pub fn are_alike(&self, a: CallsiteId, b: CallsiteId) -> bool {
        self.callsites.get(a).zip(self.callsites.get(b)).is_some_and(|(a, b)| {
            let (ours, theirs) = (&a.stack.native, &b.stack.native);
            a.stack.python == b.stack.python
                && ours.len() == theirs.len()
                && ours.iter().zip(theirs).filter(|(a, b)| a != b).count() <= 1
        })
    }

    /// Copies the accounts into a record.
    pub fn export(&self, record: &mut Record) {
        self.export_within(record, usize::MAX);
    }

    /// [`Accounts::export`] for about so many callsites, which include those of the record's failures.
    pub fn export_within(&self, record: &mut Record, most_callsites: usize) {
        record.spaces =
            self.meters.iter().map(|(space, meter)| (space, meter.usage.clone())).collect();
        let peaks = |space| self.meters.get(space).map_or(0, |meter| meter.peaks);
        self.callsites.export(record, most_callsites, peaks);
        record.periods = self.clock.periods.clone();
        self.steps.export(record);
        // A short record has numbered its callsites anew.
        let is_short = record.callsites.len() < self.callsites.iter().count();
        record.step_traces.clear();
        for (space, meter) in self.meters.iter().filter(|_| !is_short) {
            if let Space::Device(device) = space {
                record
                    .step_traces
                    .extend(meter.tracer.export().map(|own| StepTrace { device, ..own }));
            }
        }
        record.step_traces.sort_by_key(|own| own.device);
    }

    /// Returns whether the change took its space to a new peak.
    #[inline]
    fn post(&mut self, callsite: CallsiteId, events: u32, change: impl Fn(&mut Totals)) -> bool {
        self.changes += 1;
        if self.new_points >= THIN_EVERY_POINTS {
            self.new_points = 0;
            self.callsites.bound_histories();
        }
        let Some(entry) = self.callsites.get_mut(callsite) else { return false };
        let (meter, period) = (self.meters.open(entry.site.space), self.clock.current());
        entry.catch_up(meter.peaks);
        let site = &mut entry.site;
        let before = site.totals.live_bytes;
        change(&mut site.totals);
        let after = site.totals.live_bytes;
        self.new_points +=
            usize::from(site.history.last().is_none_or(|last| last.period != period));
        history::note(&mut site.history, period, before, after, events);
        meter.post(site.space, site.stack.tags.kind, [before, after], period, change)
    }
}

#[inline]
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

#[inline]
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
    use gpumem_record::{MAX_PERIODS, Module, ModuleId, NativeFrame, PythonFrameId, Tags, format};

    use super::*;
    use crate::callsites::{MAX_CALLSITES, MAX_POINTS, MAX_WHOLE_STACKS, RESERVED_CALLSITES};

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
    fn tensors_are_not_added_to_their_slab_and_the_peak_is_itemised() {
        let (mut accounts, space) = (Accounts::default(), Space::Device(0));
        let charge = |accounts: &mut Accounts, kind, bytes| {
            let stack = StackRef { tags: Tags { kind, ..Tags::default() }, ..StackRef::default() };
            accounts.charge(space, stack, Weight::exact(bytes), 0)
        };
        let _slab = charge(&mut accounts, Kind::Slab, 1000);
        let tensor = charge(&mut accounts, Kind::Carved, 300);
        let _early = charge(&mut accounts, Kind::Block, 50);
        accounts.refund(tensor);
        let _late = charge(&mut accounts, Kind::Block, 70);
        let record = export(&accounts);
        let usage = &record.spaces[&space];
        assert_eq!((usage.totals.peak_bytes, usage.tensors.peak_bytes), (350, 300));
        assert_eq!((usage.served.live_bytes, usage.reserved_bytes), (1120, 1120));
        assert_eq!(usage.fullest.free_in_slabs(), 700);
        assert!(record.callsites[1..].iter().map(|site| site.at_peak_bytes).eq([300, 50]));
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
    fn many_busy_callsites_fit_in_memory_and_in_a_record_and_still_add_up_to_growth() {
        let (mut accounts, sites, rounds) = (Accounts::default(), 20_000, 40);
        for index in 0..sites * rounds {
            let native = [NativeFrame::new(ModuleId(1), index % sites); 64];
            let stack = StackRef { native: &native, ..StackRef::default() };
            let _ = accounts.charge(Space::Host, stack, Weight::exact(1 << 20), index);
        }
        let mut record = export(&accounts);
        let points: usize = record.callsites.iter().map(|site| site.history.len()).sum();
        assert!(points <= MAX_POINTS + THIN_EVERY_POINTS && record.coverage.coarse_callsites > 0);

        let module =
            Module { path: Default::default(), build_id: Vec::new(), is_interpreter: false };
        record.modules = vec![module; 2];
        let bytes = format::encode(&record).unwrap();
        assert!(bytes.len() <= format::MAX_WRITTEN_BYTES);
        let record = format::decode(&bytes[..]).unwrap();
        let level = |period: usize| -> u64 {
            let last = |site: &gpumem_record::Callsite| {
                Some(
                    site.history
                        .iter()
                        .rfind(|point| usize::from(point.period) <= period)?
                        .end_bytes,
                )
            };
            record.callsites.iter().filter_map(last).sum()
        };
        let levels: Vec<_> = (0..record.periods.len()).rev().step_by(4).map(level).collect();
        assert!(
            levels[0] == (sites * rounds) << 20
                && levels.is_sorted_by(|later, earlier| later > earlier)
        );
    }

    #[test]
    fn a_full_table_shortens_stacks_and_loses_no_bytes() {
        let mut accounts = Accounts::default();
        let count = 2 * MAX_CALLSITES as u64;
        for index in 0..count {
            let native = [NativeFrame::new(ModuleId(0), index); 10];
            let stack = StackRef { native: &native, ..StackRef::default() };
            let _ = accounts.charge(Space::Host, stack, Weight::exact(3 << 20), index);
        }
        let record = export(&accounts);
        assert_eq!(record.callsites.len(), MAX_CALLSITES + 1);
        assert_eq!(record.coverage.shortened_stacks, count - MAX_WHOLE_STACKS as u64);
        let live: u64 = record.callsites.iter().map(|site| site.totals.live_bytes).sum();
        assert_eq!(live, (3 << 20) * count);
    }

    #[test]
    fn a_short_record_keeps_the_heaviest_callsites_and_those_that_failed() {
        let (mut accounts, mut record) = (Accounts::default(), Record::default());
        for index in 0..1000 {
            let native = [NativeFrame::new(ModuleId(0), index)];
            let stack = StackRef { native: &native, ..StackRef::default() };
            let _ = accounts.charge(Space::Host, stack, Weight::exact(1 + index), index);
        }
        record.failures.push(accounts.failure(Space::Host, StackRef::default(), 5, 0));
        accounts.export_within(&mut record, 10);
        let (failure, bytes) = (&record.failures[0], |at| record.callsite(at).totals.peak_bytes);
        assert_eq!((record.callsites.len(), bytes(failure.callsite)), (11, 0));
        assert!(failure.holders.iter().map(|own| bytes(own.callsite)).eq((991..=1000).rev()));
        assert_eq!(record.spaces[&Space::Host].totals.live_bytes, 500_500);
    }

    #[test]
    fn small_blocks_leave_room_for_large_ones_and_for_the_users_lines() {
        let mut accounts = Accounts::default();
        let mut frames_kept = |address, user_line: &[PythonFrameId], bytes| {
            let native = &[NativeFrame::new(ModuleId(0), address)];
            let stack = StackRef { native, python: user_line, user_line, ..StackRef::default() };
            let charge = accounts.charge(Space::Host, stack, Weight::exact(bytes), 0);
            let stack = &accounts.callsites.get(charge.callsite).unwrap().stack;
            stack.native.len() + stack.python.len()
        };
        let named: usize = (0..MAX_CALLSITES as u64).map(|at| frames_kept(at, &[], 48)).sum();
        assert_eq!(named, MAX_CALLSITES - RESERVED_CALLSITES);
        assert_eq!(frames_kept(1 << 20, &[], 1 << 20), 1);
        assert_eq!(frames_kept(2 << 20, &[PythonFrameId(0)], 48), 1);
    }
}
