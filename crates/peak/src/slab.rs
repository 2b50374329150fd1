//! A model of TensorFlow's BFC allocator, which says whether a step's holes would leave it room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::{Buffer, Scaling, Step};

const ALIGNMENT: u64 = 256;
/// A hole is split if that leaves this much, or as much as the tensor takes.
const SPLIT_BYTES: u64 = 128 << 20;
/// A batch must fit at these multiples too, since ops do not always run in one order.
const LEEWAY: [f64; 3] = [1.02, 1.01, 1.0];
/// Batches are tried downwards in steps of one part in this many.
const STRIDE_PART: u64 = 200;
const MAX_TRIES: usize = 200;

pub struct Slabs<'a> {
    /// The start and length of each.
    pub ranges: &'a [(u64, u64)],
    /// The most that they may take together.
    pub limit_bytes: u64,
}

/// A slab's number, and a place in it. Holes of two slabs never join.
type Address = (usize, u64);

type Chunk = (usize, Range<u64>);
/// The chunks that outlive a step, by the bytes that they had when it was traced.
type Left = BTreeMap<u64, Vec<Chunk>>;

#[derive(Clone, Default)]
struct Allocator {
    slab_bytes: Vec<u64>,
    spare_bytes: u64,
    next_slab_bytes: u64,
    holes: BTreeMap<Address, u64>,
    holes_by_size: BTreeSet<(u64, Address)>,
}

impl Step<'_> {
    /// The largest batch up to `most` that has room, and the step's own if no larger one has.
    pub fn largest_batch_in(&self, slabs: &Slabs, most: u64) -> Option<u64> {
        let (own, start) = (self.batch?, self.before(slabs));
        let lower = |batch: &u64| batch.checked_sub(batch.div_ceil(STRIDE_PART));
        let batches = std::iter::successors(Some(most), lower).take_while(|&batch| batch > own);
        let fits = |batch: &u64| {
            let factors = LEEWAY.map(|leeway| leeway * *batch as f64 / own as f64);
            factors.into_iter().all(|factor| {
                // What the first step leaves behind may lie in the way of the second.
                let mut allocator = start.clone();
                let mut replay = |left| self.replay(&mut allocator, factor, left);
                replay(Left::new()).and_then(replay).is_some()
            })
        };
        Some(batches.take(MAX_TRIES).find(fits).unwrap_or(own))
    }

    /// Slabs that only the step's own tensors called for are left for the replay to take again.
    fn before(&self, slabs: &Slabs) -> Allocator {
        let staying = self.buffers.iter().filter(|own| self.stays(own));
        let places = BTreeMap::from_iter(staying.filter_map(|own| own.place));
        let mut allocator = Allocator { spare_bytes: slabs.limit_bytes, ..Allocator::default() };
        for &(start, bytes) in slabs.ranges {
            let (end, mut free_from) = (start.saturating_add(bytes), start);
            if places.range(start..end).next().is_none() {
                continue;
            }
            let slab = allocator.count_slab(bytes);
            for (&used_from, &used_bytes) in places.range(start..end).chain([(&end, &0)]) {
                allocator.add_hole((slab, free_from - start), used_from.saturating_sub(free_from));
                free_from = used_from.saturating_add(used_bytes).min(end);
            }
        }
        allocator
    }

    /// Whether it keeps its place and its size from step to step.
    fn stays(&self, buffer: &Buffer) -> bool {
        buffer.place.is_some() && buffer.scaling == Scaling::Fixed && self.outlives(buffer)
    }

    fn outlives(&self, buffer: &Buffer) -> bool {
        buffer.life.end > self.buffers.len()
    }

    /// A buffer from before the step is one that the last step `left`, if that has its size.
    fn replay(&self, allocator: &mut Allocator, factor: f64, mut left: Left) -> Option<Left> {
        let (mut live, mut lasting) = (BTreeMap::new(), Left::new());
        for (index, own) in self.buffers.iter().enumerate() {
            while let Some(first) = live.first_entry()
                && matches!(first.key(), &(end, _) if end <= own.life.start)
            {
                allocator.free(first.remove());
            }
            if self.stays(own) || own.bytes_at(factor) == 0 {
                continue;
            }
            let inherited = own.place.and_then(|_| left.get_mut(&own.bytes)?.pop());
            let chunk = inherited.or_else(|| allocator.allocate(own.bytes_at(factor)))?;
            match self.outlives(own) {
                true => lasting.entry(own.bytes).or_default().push(chunk),
                false => drop(live.insert((own.life.end, index), chunk)),
            }
        }
        live.into_values().for_each(|chunk| allocator.free(chunk));
        Some(lasting)
    }
}

impl Allocator {
    fn allocate(&mut self, bytes: u64) -> Option<Chunk> {
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let best = |own: &Self| own.holes_by_size.range((bytes, (0, 0))..).next().copied();
        if best(self).is_none() {
            self.grow(bytes)?;
        }
        let (hole_bytes, (slab, start)) = best(self)?;
        self.take_hole((slab, start));
        let rest_bytes = hole_bytes - bytes;
        let taken_bytes = if rest_bytes >= bytes.min(SPLIT_BYTES) { bytes } else { hole_bytes };
        self.add_hole((slab, start + taken_bytes), hole_bytes - taken_bytes);
        Some((slab, start..start + taken_bytes))
    }

    fn free(&mut self, (slab, Range { mut start, mut end }): Chunk) {
        end += self.take_hole((slab, end));
        if let Some((&(_, before), &bytes)) = self.holes.range((slab, 0)..(slab, start)).next_back()
            && before + bytes == start
        {
            start -= self.take_hole((slab, before));
        }
        self.add_hole((slab, start), end - start);
    }

    /// Each slab is twice the last. When the limit is near, empty ones are given back first.
    fn grow(&mut self, bytes: u64) -> Option<()> {
        let is_short = bytes > self.spare_bytes;
        for slab in (0..self.slab_bytes.len()).filter(|_| is_short) {
            if self.holes.get(&(slab, 0)) == Some(&self.slab_bytes[slab]) {
                self.spare_bytes = self.spare_bytes.saturating_add(self.take_hole((slab, 0)));
            }
        }
        (bytes <= self.spare_bytes).then_some(())?;
        let wanted_bytes = bytes.checked_next_power_of_two()?.max(self.next_slab_bytes);
        let slab_bytes = wanted_bytes.min(self.spare_bytes);
        let was_doubled = wanted_bytes > self.next_slab_bytes;
        let slab = self.count_slab(slab_bytes);
        if was_doubled {
            self.next_slab_bytes = wanted_bytes;
        }
        self.add_hole((slab, 0), slab_bytes);
        Some(())
    }

    fn count_slab(&mut self, bytes: u64) -> usize {
        self.spare_bytes = self.spare_bytes.saturating_sub(bytes);
        self.next_slab_bytes = self.next_slab_bytes.max(bytes.saturating_mul(2));
        self.slab_bytes.push(bytes);
        self.slab_bytes.len() - 1
    }

    fn add_hole(&mut self, address: Address, bytes: u64) {
        if bytes > 0 {
            self.holes.insert(address, bytes);
            self.holes_by_size.insert((bytes, address));
        }
    }

    /// Returns its size, which is zero if there is none.
    fn take_hole(&mut self, address: Address) -> u64 {
        let bytes = self.holes.remove(&address).unwrap_or(0);
        self.holes_by_size.remove(&(bytes, address));
        bytes
    }
}
