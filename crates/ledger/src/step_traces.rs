//! Follows a device's tensors through each step, and keeps the step with the highest peak.

use gpumem_record::{StepTrace, TracedTensor};

use crate::CallsiteId;

/// A step with more tensors keeps only those at its peak. With more live ones, nothing is traced.
const MAX_TENSORS: usize = 32_768;
/// Smaller tensors are mostly scalars, and are kept only if they outlive their step.
const SMALL_BYTES: u64 = 4096;
/// A step that is still running displaces a finished one if its peak is higher by this share.
const TELLING_PART: u64 = 20;

/// A live tensor's place among those of its device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot(pub u16);

/// What a slab's allocator says of a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Carving {
    pub padding_bytes: u32,
    pub is_optional: bool,
}

/// Time is counted in the device's allocations.
#[derive(Clone, Copy, Debug)]
struct Life {
    callsite: CallsiteId,
    bytes: u64,
    first_side: Option<u32>,
    born: u64,
    died: u64,
    carved: Option<(u64, Carving)>,
}

/// It has the allocations after `start`, up to `end`.
#[derive(Debug, Default)]
struct Step {
    start: u64,
    end: u64,
    peak: u64,
    peak_bytes: u64,
    /// Its tensors that have been freed, in it or since.
    dead: Vec<Life>,
    is_partial: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Tracer {
    now: u64,
    slots: Vec<Option<Life>>,
    free_slots: Vec<Slot>,
    current: Option<Step>,
    highest: Option<Step>,
    refusal: Option<StepTrace>,
    has_overflowed: bool,
}

impl Life {
    #[inline]
    fn new(callsite: CallsiteId, bytes: u64, born: u64) -> Self {
        Self { callsite, bytes, first_side: None, born, died: u64::MAX, carved: None }
    }
}

impl Step {
    fn bury(&mut self, life: Life) {
        let (start, peak) = (self.start, self.peak);
        let is_at_peak = |own: &Life| own.born <= peak && own.died >= peak;
        if self.dead.len() >= 2 * MAX_TENSORS || self.dead.len() >= MAX_TENSORS && !self.is_partial
        {
            self.is_partial = true;
            self.dead.retain(is_at_peak);
        }
        let is_passing_scalar =
            life.bytes < SMALL_BYTES && life.born > start && life.died < self.end;
        if life.born <= self.end && !is_passing_scalar && (!self.is_partial || is_at_peak(&life)) {
            self.dead.push(life);
        }
    }

    fn traced(&self, life: &Life) -> TracedTensor {
        let time = |at: u64| u32::try_from(at.saturating_sub(self.start)).unwrap_or(u32::MAX);
        let carving = life.carved.map(|own| own.1).unwrap_or_default();
        TracedTensor {
            callsite: life.callsite.0,
            bytes: life.bytes.saturating_sub(carving.padding_bytes.into()),
            first_side: life.first_side,
            born: time(life.born),
            died: (life.died <= self.end && life.died != u64::MAX).then(|| time(life.died)),
            is_optional: carving.is_optional,
            place: life.carved.filter(|_| life.born <= self.start).map(|own| (own.0, life.bytes)),
        }
    }
}

impl Tracer {
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.now == 0 && !self.has_overflowed
    }

    /// `live_bytes` is all that the device has with it.
    #[inline]
    pub fn add(&mut self, callsite: CallsiteId, bytes: u64, live_bytes: u64) -> Option<Slot> {
        if self.free_slots.is_empty() {
            if self.has_overflowed || self.slots.len() == MAX_TENSORS {
                *self = Self { has_overflowed: true, ..Self::default() };
                return None;
            }
            self.free_slots.push(Slot(self.slots.len() as u16));
            self.slots.push(None);
        }
        self.now += 1;
        if let Some(step) = self.current.as_mut().filter(|step| live_bytes > step.peak_bytes) {
            (step.peak, step.peak_bytes) = (self.now, live_bytes);
        }
        let slot = self.free_slots.pop()?;
        let life = Life::new(callsite, bytes, self.now);
        self.slots[usize::from(slot.0)] = Some(life);
        Some(slot)
    }

    #[inline]
    pub fn place(&mut self, slot: Slot, address: u64, carving: Carving) {
        if let Some(Some(life)) = self.slots.get_mut(usize::from(slot.0)) {
            life.carved = Some((address, carving));
        }
    }

    #[inline]
    pub fn set_first_side(&mut self, slot: Slot, side: u64) {
        if let Some(Some(life)) = self.slots.get_mut(usize::from(slot.0)) {
            life.first_side = side.try_into().ok();
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        if let Some(life) = self.slots.get_mut(usize::from(slot.0)).and_then(Option::take) {
            self.free_slots.push(slot);
            let steps = self.current.iter_mut().chain(&mut self.highest);
            steps.for_each(|step| step.bury(Life { died: self.now, ..life }));
        }
    }

    /// Of two steps with one peak, the later is the more typical.
    pub fn begin_step(&mut self) {
        let mut spare = self.current.take().map(|step| Step { end: self.now, ..step });
        let peak_bytes = |step: &Option<Step>| step.as_ref().map_or(1, |own| own.peak_bytes);
        if spare.is_some() && peak_bytes(&spare) >= peak_bytes(&self.highest) {
            std::mem::swap(&mut spare, &mut self.highest);
        }
        let mut dead = spare.map(|step| step.dead).unwrap_or_default();
        dead.clear();
        // The gap tells a tensor that is freed before the next allocation from one of the last step.
        self.now += 1;
        self.current = Some(Step { start: self.now, end: u64::MAX, dead, ..Step::default() });
    }

    pub fn refuse(&mut self, callsite: CallsiteId, bytes: u64, live_bytes: u64, now_ns: u64) {
        let Some(current) = &self.current else { return };
        let request = Life::new(callsite, bytes, self.now + 1);
        let (peak_bytes, dead) =
            (live_bytes.saturating_add(bytes), [&current.dead, &[request][..]].concat());
        let trace = self.trace(&Step { peak: request.born, peak_bytes, dead, ..*current });
        self.refusal = Some(StepTrace { refused_ns: Some(now_ns), ..trace });
    }

    pub fn export(&self) -> impl Iterator<Item = StepTrace> {
        let least_bytes = self.highest.as_ref().map_or(0, |step| step.peak_bytes);
        let least_bytes = least_bytes.saturating_add(least_bytes / TELLING_PART);
        let current = self.current.as_ref().filter(|step| step.peak_bytes > least_bytes);
        let step = current.or(self.highest.as_ref());
        step.map(|step| self.trace(step)).into_iter().chain(self.refusal.clone())
    }

    fn trace(&self, step: &Step) -> StepTrace {
        let lives = step.dead.iter().chain(self.slots.iter().flatten());
        let mut lives = Vec::from_iter(lives.filter(|own| match step.is_partial {
            true => own.born <= step.peak && own.died >= step.peak,
            false => own.born <= step.end,
        }));
        lives.sort_unstable_by_key(|own| own.born);
        StepTrace {
            peak_bytes: step.peak_bytes,
            is_whole: !step.is_partial,
            is_finished: step.end != u64::MAX,
            tensors: lives.into_iter().map(|own| step.traced(own)).collect(),
            ..StepTrace::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn lives(trace: &StepTrace) -> Vec<(u64, u32, Option<u32>)> {
        trace.tensors.iter().map(|own| (own.bytes / MIB, own.born, own.died)).collect()
    }

    fn add(tracer: &mut Tracer, mib: u64, live_mib: u64) -> Slot {
        tracer.add(CallsiteId(0), mib * MIB, live_mib * MIB).unwrap()
    }

    #[test]
    fn the_highest_step_is_kept_with_the_tensors_that_were_there_before_it() {
        let mut tracer = Tracer::default();
        let weight = add(&mut tracer, 1, 1);
        for mib in [20, 30, 10] {
            tracer.begin_step();
            let (passing, result) = (add(&mut tracer, mib, 1 + mib), add(&mut tracer, 2, 3 + mib));
            tracer.remove(passing);
            tracer.begin_step();
            tracer.remove(result);
        }
        tracer.remove(weight);
        let trace = tracer.export().next().unwrap();
        assert_eq!(lives(&trace), [(1, 0, None), (30, 1, Some(2)), (2, 2, None)]);
        assert!(trace.is_whole && trace.is_finished && trace.peak_bytes == 33 * MIB);
    }

    #[test]
    fn a_long_step_keeps_what_was_live_at_its_peak() {
        let mut tracer = Tracer::default();
        tracer.begin_step();
        for count in 0..5 * MAX_TENSORS {
            let mib = if count == 3 * MAX_TENSORS { 9 } else { 1 };
            let slot = add(&mut tracer, mib, mib);
            tracer.remove(slot);
        }
        let trace = tracer.export().next().unwrap();
        assert!(!trace.is_whole && matches!(lives(&trace)[..], [(9, ..)]));
    }

    #[test]
    fn a_refusal_has_the_step_so_far_and_the_request() {
        let mut tracer = Tracer::default();
        tracer.begin_step();
        let (passing, _kept) = (add(&mut tracer, 5, 5), add(&mut tracer, 6, 11));
        tracer.remove(passing);
        tracer.refuse(CallsiteId(0), 7 * MIB, 6 * MIB, 99);
        let trace = tracer.export().last().unwrap();
        assert_eq!(lives(&trace), [(5, 1, Some(2)), (6, 2, None), (7, 3, None)]);
        assert_eq!(trace.refused_ns, Some(99));
    }

    #[test]
    fn too_many_live_tensors_end_the_tracing() {
        let mut tracer = Tracer::default();
        tracer.begin_step();
        let slots = Vec::from_iter((0..MAX_TENSORS + 9).map(|_| tracer.add(CallsiteId(0), 1, 1)));
        slots.into_iter().flatten().for_each(|slot| tracer.remove(slot));
        tracer.begin_step();
        assert_eq!((tracer.add(CallsiteId(0), 1, 1), tracer.export().count()), (None, 0));
    }
}
