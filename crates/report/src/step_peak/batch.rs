//! The largest batch that fits, with and without gpumem's pool.

use gpumem_peak::Slabs;
use gpumem_record::{Category, Failure, FrameworkId, Gauge, Kind, Plan, StepTrace};

use super::{StepPeak, Traced, devices, trace_of};
use crate::failure::Shortage;
use crate::subject::Subject;
use crate::{doubt, parts, pool};

/// TensorFlow's allocator gives a request the whole of a hole that is less than this much larger,
/// and the next request may then find nothing.
pub(super) const MARGIN_BYTES: u64 = 128 << 20;
/// Ops do not always run in one order, nor does XLA pack every batch alike. So a step leaves one part
/// in this many unused.
const LEEWAY_PART: u64 = 50;

/// Each figure is for all the replicas together.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub size: u64,
    pub replicas: u64,
    /// Zero if no batch fits.
    pub largest: Option<u64>,
    pub largest_with_pool: Option<u64>,
    /// The fewest steps whose gradients add up to `size`, and the batch of each.
    pub accumulation: Option<(u64, u64)>,
}

impl Batch {
    pub(super) fn at_failure(subject: &Subject, step: &StepPeak, why: &Shortage) -> Option<Self> {
        let Failure { levels, largest_hole_bytes, .. } = why.failure;
        // A slab that may still grow can take a new region, but cannot join that to a hole.
        let room_bytes = why.free_bytes.map(|free| match *largest_hole_bytes {
            Some(hole) => hole.max(free.saturating_sub(levels.free_in_slabs())),
            None => free,
        });
        let pool_bytes =
            if step.record.coverage.pool_is_on { room_bytes } else { why.pool_room_bytes };
        let (plan, size) = (&step.plan, step.plan.batch?);
        let largest = |room: Option<u64>| {
            Some(largest_compiled(plan, 1.0, room.filter(|_| step.is_compiled)?))
        };
        let smaller = |room| largest(room).map(|batch| batch.min(size.saturating_sub(1)));
        // The sums of the gradients are as large as the weights.
        let beside_sums =
            room_bytes.map(|own| own.saturating_sub(step.bytes_of(Category::Weights)));
        let accumulation = smaller(beside_sums).filter(|&most| most > 0 && plan.has_gradients);
        let accumulation = accumulation.map(|most| {
            let steps = size.div_ceil(most);
            (steps, aligned(size.div_ceil(steps)))
        });
        let own = Self::new(subject, step, smaller(room_bytes), largest(pool_bytes))?;
        let accumulation =
            accumulation.map(|(steps, each)| (steps, each.saturating_mul(own.replicas)));
        Some(Self { accumulation, ..own })
    }

    pub(super) fn of_compiled(subject: &Subject, step: &StepPeak) -> Option<Self> {
        let usage = step.record.spaces.get(&step.space)?;
        let slab_bytes = usage.fullest.get(Gauge::Slabs);
        // The holes of a slab that grew by regions are of no use to a larger block.
        let spare_bytes = match usage.tensor_limit_bytes {
            _ if slab_bytes == 0 => spare_bytes(step, Kind::Tensor),
            Some(limit) if slab_bytes < limit => spare_bytes(step, Kind::Carved)
                .map(|bytes| bytes.saturating_sub(usage.fullest.free_in_slabs())),
            _ => Some(usage.fullest.free_in_slabs()),
        };
        let batches_in_flight = batches_in_flight(subject, step);
        let largest = |spare: Option<u64>| {
            let freed_bytes = step.plan.block_bytes.saturating_add(step.autotuned_bytes);
            let room_bytes = spare?.saturating_add(freed_bytes).saturating_sub(step.absent_bytes());
            Some(largest_compiled(&step.plan, batches_in_flight, room_bytes).max(step.plan.batch?))
        };
        Self::new(subject, step, largest(spare_bytes), largest(spare_in_pool(step)))
    }

    pub(super) fn of_traced(
        subject: &Subject,
        step: &StepPeak,
        traced: &Traced,
        trace: &StepTrace,
    ) -> Option<Self> {
        let process = &step.record.process;
        let has_finished = process.has_ended
            && process.termination.is_none()
            && doubt::failed_status(step.record).is_none();
        // Only TensorFlow's placement of tensors is replayed.
        let is_known = step.framework == FrameworkId::TensorFlow
            && trace.is_whole
            && (trace.is_finished || has_finished)
            && step.plan.has_gradients
            && !traced.has_compiled_part;
        let levels = &step.record.spaces.get(&step.space)?.fullest;
        let room = |spare: Option<u64>| {
            Some(spare.filter(|_| is_known)?.saturating_add(levels.get(Gauge::Tensors)))
        };
        let unbroken = |room_bytes: u64| {
            let most = largest_batch(&step.plan, 0.0, room_bytes - room_bytes / LEEWAY_PART);
            most.max(step.plan.batch.unwrap_or(0))
        };
        let largest = match &trace.slabs[..] {
            [] => room(spare_bytes(step, Kind::Tensor)).map(unbroken),
            ranges => room(spare_bytes(step, Kind::Carved)).and_then(|limit_bytes| {
                traced.step.largest_batch_in(&Slabs { ranges, limit_bytes }, unbroken(limit_bytes))
            }),
        };
        Self::new(subject, step, largest, room(spare_in_pool(step)).map(unbroken))
    }

    /// From one replica's figures.
    fn new(
        subject: &Subject,
        step: &StepPeak,
        largest: Option<u64>,
        with_pool: Option<u64>,
    ) -> Option<Self> {
        let replicas = devices::replicas(subject, step.space)?;
        let global = |batch: u64| batch.saturating_mul(replicas);
        Some(Self {
            size: global(step.plan.batch.filter(|&size| size > 0)?),
            replicas,
            largest: largest.map(global),
            largest_with_pool: with_pool.map(global),
            accumulation: None,
        })
    }
}

/// How much more the device had room for at its fullest.
fn spare_bytes(step: &StepPeak, kind: Kind) -> Option<u64> {
    parts::room(step.record, step.space, kind).map(|(bytes, _)| bytes)
}

fn spare_in_pool(step: &StepPeak) -> Option<u64> {
    match step.record.coverage.pool_is_on {
        true => spare_bytes(step, Kind::Tensor),
        false => pool::room_at_fullest(step.record, step.space),
    }
}

/// How many batches a compiled step was seen to have on the device. A pipeline may run ahead by two.
fn batches_in_flight(subject: &Subject, step: &StepPeak) -> f64 {
    let Some(trace) = trace_of(step.record, step.space, None) else { return 3.0 };
    let seen = Traced::new(subject, trace, None).summarise(subject).bytes_by_category;
    let seen_bytes = seen[Category::Inputs as usize].saturating_sub(step.whole_array_bytes);
    (seen_bytes as f64 / step.bytes_of(Category::Inputs).max(1) as f64).max(1.0)
}

fn largest_compiled(plan: &Plan, batches_in_flight: f64, room_bytes: u64) -> u64 {
    let spare_bytes = MARGIN_BYTES + room_bytes / LEEWAY_PART;
    aligned(largest_batch(plan, batches_in_flight, room_bytes.saturating_sub(spare_bytes)))
}

/// The roundest number at most 3% below. XLA may pad the operands of a product whose sides are not
/// round, and the copies can double the block.
fn aligned(batch: u64) -> u64 {
    let rounded = (0..u64::BITS).map(|bits| batch >> bits << bits);
    rounded.take_while(|own| batch - own <= batch / 32).last().unwrap_or(batch)
}

/// A peak is convex in the batch, so a straight line between two of its points is never below it.
/// So many batches of inputs lie outside the plan's figures, and have taken their room already.
fn largest_batch(plan: &Plan, batches_outside: f64, room_bytes: u64) -> u64 {
    let size = plan.batch.unwrap_or(1).max(1);
    let input_bytes = plan.bytes_by_category[Category::Inputs as usize] as f64 / size as f64;
    let need = |&(batch, bytes): &(u64, u64)| {
        let more_inputs = (batch as f64 - size as f64) * batches_outside * input_bytes;
        (batch, bytes as f64 + more_inputs)
    };
    let points = Vec::from_iter(plan.bytes_by_batch.iter().map(need));
    let (fitting, beyond) =
        points.split_at(points.iter().take_while(|point| point.1 <= room_bytes as f64).count());
    match (fitting.last(), beyond.first()) {
        (Some(&(low, low_bytes)), Some(&(high, high_bytes))) => {
            let share = (room_bytes as f64 - low_bytes) / (high_bytes - low_bytes);
            low.saturating_add((share * high.saturating_sub(low) as f64) as u64)
        }
        (last, _) => last.map_or(0, |point| point.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_batch_lies_between_the_points_and_is_zero_if_the_fixed_part_is_too_large() {
        let plan = Plan { bytes_by_batch: vec![(1, 110), (10, 200), (20, 400)], ..Plan::default() };
        let rooms = [109, 110, 159, 300, 1000];
        assert_eq!(rooms.map(|room| largest_batch(&plan, 0.0, room)), [0, 1, 5, 15, 20]);
    }

    #[test]
    fn a_batch_is_rounded_down_by_little() {
        assert_eq!([0, 1, 31, 67, 123, 570, 1030].map(aligned), [0, 1, 31, 66, 120, 560, 1024]);
    }
}
