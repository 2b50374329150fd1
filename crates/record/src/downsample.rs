//! Makes a record smaller by taking detail from the callsites that held the least. No bytes are
//! lost from any sum.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::{Origin, Point, Record};

/// Ever harsher cuts: how many callsites stay whole, and for the rest how many native frames and
/// user's lines are kept, and how many periods share a point.
pub(crate) const CUTS: [(usize, usize, usize, u16); 4] =
    [(4096, 6, 1, 8), (1024, 4, 1, 32), (256, 1, 1, 128), (16, 0, 0, 128)];

impl Point {
    /// Takes in a point of the same period or a later one.
    pub fn absorb(&mut self, later: &Self) {
        self.period = later.period;
        self.events = self.events.saturating_add(later.events);
        self.low_bytes = self.low_bytes.min(later.low_bytes);
        self.high_bytes = self.high_bytes.max(later.high_bytes);
        self.end_bytes = later.end_bytes;
    }
}

/// Leaves one point for each `stride` periods. Callsites that are given different phases step at
/// different times, so their sum still rises smoothly.
pub fn thin(history: &mut Vec<Point>, stride: u16, phase: usize) {
    let group = |point: &Point| (usize::from(point.period) + phase) / usize::from(stride);
    history.dedup_by(|later, earlier| {
        let same = group(later) == group(earlier);
        if same {
            earlier.absorb(later);
        }
        same
    });
}

impl Record {
    pub(crate) fn downsample(
        &mut self,
        (whole, native, python, stride): (usize, usize, usize, u16),
    ) {
        // A trace's tensors are judged by their callsites' ops and stacks, which may now be cut.
        self.step_traces.clear();
        let mut ranked: Vec<_> = (0..self.callsites.len()).collect();
        let has_failed =
            |index: usize| self.failures.iter().any(|failure| failure.callsite as usize == index);
        ranked.sort_by_cached_key(|&index| {
            Reverse((has_failed(index), self.callsites[index].totals.peak_bytes))
        });
        for &index in ranked.iter().skip(whole) {
            let site = &mut self.callsites[index];
            site.stack.python.retain(|id| self.python_frames[id].origin() == Origin::User);
            site.stack.python.truncate(python);
            site.stack.native.truncate(if site.stack.python.is_empty() { native } else { 0 });
            (site.stack.tags.op, site.tensor) = (None, None);
            thin(&mut site.history, stride, index);
        }
        self.coverage.coarse_callsites =
            self.coverage.coarse_callsites.max(ranked.len().saturating_sub(whole) as u64);
        self.drop_unused();
    }

    fn drop_unused(&mut self) {
        let stacks = || self.callsites.iter().map(|site| &site.stack);
        let ops: BTreeSet<_> = stacks().filter_map(|stack| stack.tags.op).collect();
        let natives: BTreeSet<_> = stacks().flat_map(|stack| &stack.native).collect();
        self.names.symbols.retain(|frame, _| natives.contains(frame));
        self.definitions.retain(|definition| ops.contains(&definition.op));
        let labels: BTreeSet<_> = self.used_labels().map(|id| id.0 as usize).collect();
        self.labels
            .iter_mut()
            .enumerate()
            .filter(|(id, _)| !labels.contains(id))
            .for_each(|(_, label)| label.clear());
        let frames: BTreeSet<_> = self.used_frames().copied().collect();
        self.python_frames.retain(|id, _| frames.contains(id));
    }
}
