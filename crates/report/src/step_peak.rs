//! The peak of a step that XLA compiled: what it is made of, and the largest batch that fits.

use gpumem_record::{Category, Failure, Gauge, Kind, LayerPeak, Plan, Record, Space};

use crate::failure::Shortage;

/// TensorFlow's allocator gives a request the whole of a hole that is less than this much larger,
/// and the next request may then find nothing.
const MARGIN_BYTES: u64 = 128 << 20;
/// The input pipeline keeps about this many batches on the device.
const BATCHES_IN_FLIGHT: u64 = 3;

#[derive(Clone, Copy)]
pub(crate) struct StepPeak<'a> {
    pub record: &'a Record,
    pub plan: &'a Plan,
    pub space: Space,
    /// Everything that is live in the space at the peak, or would have been.
    pub bytes: u64,
    pub batch: Option<Batch>,
}

#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub size: u64,
    /// Zero if no batch fits.
    pub largest: Option<u64>,
    pub largest_with_pool: Option<u64>,
}

impl<'a> StepPeak<'a> {
    /// `None` unless what was refused is a plan's block.
    pub fn at_failure(record: &'a Record, shortage: &Shortage) -> Option<Self> {
        let (Failure { bytes, levels, largest_hole_bytes, .. }, space) =
            (shortage.failure, shortage.requester.space);
        let plan = record
            .plans
            .iter()
            .rfind(|plan| plan.block_bytes == *bytes && matches!(space, Space::Device(_)))?;
        // A slab that may still grow can take a new region, but cannot join that to a hole.
        let room_bytes = shortage.free_bytes.map(|free| match *largest_hole_bytes {
            Some(hole) => hole.max(free.saturating_sub(levels.free_in_slabs())),
            None => free,
        });
        let with_pool =
            if record.coverage.pool_is_on { room_bytes } else { shortage.pool_room_bytes };
        let mut batch = Batch::of(record, plan, room_bytes, with_pool);
        batch
            .iter_mut()
            .for_each(|own| own.largest = own.largest.map(|largest| largest.min(own.size - 1)));
        Some(Self {
            record,
            plan,
            space,
            bytes: levels.get(Gauge::Live).saturating_add(*bytes),
            batch,
        })
    }

    /// The training step whose block was live at a space's peak.
    pub fn at_peak(record: &'a Record, space: Space) -> Option<Self> {
        let usage = record.spaces.get(&space).filter(|_| matches!(space, Space::Device(_)))?;
        let is_block = |plan: &Plan, bytes: u64| {
            bytes
                .checked_sub(plan.block_bytes)
                .is_some_and(|padding| padding < MARGIN_BYTES.min(plan.block_bytes))
        };
        let was_live = |plan: &&Plan| {
            record.callsites.iter().any(|site| {
                let tags = site.stack.tags;
                site.space == space
                    && tags.kind != Kind::Slab
                    && tags.function.is_some()
                    && is_block(plan, site.at_peak_bytes)
            })
        };
        let plans = record.plans.iter().filter(|plan| plan.has_gradients);
        let plan = plans.filter(was_live).max_by_key(|plan| plan.block_bytes)?;
        let (bytes, slab_bytes) = (usage.totals.peak_bytes, usage.fullest.get(Gauge::Slabs));
        // The holes of a slab that grew by regions are of no use to a larger block.
        let room_bytes = usage.tensor_limit_bytes.map(|limit| {
            let taken_bytes =
                if slab_bytes < limit { slab_bytes } else { usage.tensors.peak_bytes };
            limit.saturating_sub(taken_bytes).saturating_add(plan.block_bytes)
        });
        let mut batch = Batch::of(record, plan, room_bytes, None);
        batch
            .iter_mut()
            .for_each(|own| own.largest = own.largest.map(|largest| largest.max(own.size)));
        Some(Self { record, plan, space, bytes, batch })
    }

    /// Whether the first step that was compiled needed as much, so that this peak is every step's.
    pub fn is_usual(&self) -> bool {
        let first = self.record.plans.iter().find(|own| own.has_gradients);
        first.is_some_and(|own| std::ptr::eq(own, self.plan))
    }

    /// What the plan does not account for is `other`.
    pub fn by_category(&self) -> [(Category, u64); 7] {
        let mut parts = Category::ALL.map(|own| (own, self.plan.bytes_by_category[own as usize]));
        let known = parts.iter().filter(|part| part.0 != Category::Other);
        let known_bytes = known.map(|part| part.1).fold(0, u64::saturating_add);
        parts[Category::Other as usize].1 = self.bytes.saturating_sub(known_bytes);
        parts
    }

    pub fn top_layer(&self) -> Option<&'a LayerPeak> {
        self.plan.layers.first()
    }
}

impl Batch {
    /// Under tf.distribute, a plan has only its replica's part of the batch.
    fn of(
        record: &Record,
        plan: &Plan,
        room_bytes: Option<u64>,
        pool_bytes: Option<u64>,
    ) -> Option<Self> {
        let devices = record.spaces.iter().filter(|(space, own)| {
            matches!(space, Space::Device(_))
                && own.tensors.peak_bytes
                    >= plan.bytes_by_category[Category::Weights as usize].max(1)
        });
        let size = plan.batch.filter(|&size| size > 0 && devices.count() == 1)?;
        let largest = |room: Option<u64>| {
            Some(aligned(largest_batch(plan, size, room?.saturating_sub(MARGIN_BYTES))))
        };
        Some(Self { size, largest: largest(room_bytes), largest_with_pool: largest(pool_bytes) })
    }
}

/// The roundest number at most 3% below. XLA may pad the operands of a product whose sides are not
/// round, and the copies can double the block.
fn aligned(batch: u64) -> u64 {
    let rounded = (0..u64::BITS).map(|bits| batch >> bits << bits);
    rounded.take_while(|own| batch - own <= batch / 32).last().unwrap_or(batch)
}

/// A peak is convex in the batch, so a straight line between two of its points is never below it.
fn largest_batch(plan: &Plan, size: u64, room_bytes: u64) -> u64 {
    let input_bytes = plan.bytes_by_category[Category::Inputs as usize] as f64 / size as f64;
    let need = |&(batch, bytes): &(u64, u64)| {
        let more_inputs =
            batch.saturating_sub(size) as f64 * BATCHES_IN_FLIGHT as f64 * input_bytes;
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
        assert_eq!(rooms.map(|room| largest_batch(&plan, 20, room)), [0, 1, 5, 15, 20]);
    }

    #[test]
    fn a_batch_is_rounded_down_by_little() {
        assert_eq!([0, 1, 31, 67, 123, 570, 1030].map(aligned), [0, 1, 31, 66, 120, 560, 1024]);
    }
}
