//! Plain allocations to carve blocks from, for a driver that cannot map pages.

use crate::layout::{Layout, SpanId, State, Zone};
use crate::{Device, Error, Lane};

const UNIT_BYTES: u64 = 2 << 20;
/// Slabs double from the one to the other, since holes cannot join across two of them.
const SMALLEST_BYTES: u64 = 32 << 20;
const LARGEST_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Slabs {
    pub reserved_bytes: u64,
}

pub fn least_bytes(block_bytes: u64) -> u64 {
    block_bytes.next_multiple_of(UNIT_BYTES)
}

impl Slabs {
    /// Takes a new slab, of at most `room_bytes` if that holds the block, and returns the block.
    pub fn build(
        &mut self,
        layout: &mut Layout,
        device: &mut impl Device,
        (zone, lane, bytes): (Zone, Lane, u64),
        room_bytes: u64,
    ) -> Result<SpanId, Error> {
        let usual_bytes = match zone {
            Zone::Small => UNIT_BYTES,
            Zone::Large => self.reserved_bytes.clamp(SMALLEST_BYTES, LARGEST_BYTES),
        };
        let least_bytes = least_bytes(bytes);
        // Half of the room is left, for what a slab that is partly used could not give back.
        let wanted_bytes =
            (usual_bytes.min(room_bytes / 2) / UNIT_BYTES * UNIT_BYTES).max(least_bytes);
        let mut take = |bytes| device.take_slab(bytes).map(|start| (start, bytes));
        let (start, slab_bytes) =
            take(wanted_bytes).or_else(|error| match wanted_bytes > least_bytes {
                true => take(least_bytes),
                false => Err(error),
            })?;
        self.reserved_bytes += slab_bytes;
        let id = layout.add(zone, start, slab_bytes);
        if slab_bytes > bytes {
            let rest = layout.split(id, start + bytes);
            layout.put(rest, State::Free(lane));
        }
        Ok(id)
    }

    /// The slabs that are empty, once a lane is done with them.
    pub fn empty(layout: &Layout, lane: Lane) -> impl Iterator<Item = SpanId> {
        let is_whole = |&id: &SpanId| layout[id].previous.is_none() && layout[id].next.is_none();
        layout.free_spans(lane, UNIT_BYTES).filter(is_whole)
    }

    /// Gives back empty slabs while `wants` says so, given what would then be reserved.
    pub fn shed(
        &mut self,
        layout: &mut Layout,
        device: &mut impl Device,
        mut wants: impl FnMut(u64) -> bool,
    ) {
        for id in Self::empty(layout, Lane::READY).collect::<Vec<_>>() {
            let (start, bytes) = (layout[id].start, layout[id].bytes);
            if wants(self.reserved_bytes - bytes) && device.free_slab(start, bytes).is_ok() {
                let id = layout.take(id, start..start + bytes);
                layout.forget(id);
                self.reserved_bytes -= bytes;
            }
        }
    }
}
