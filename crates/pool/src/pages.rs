//! Physical pages, mapped wherever a block needs them.

use std::ops::Range;

use crate::layout::{Layout, SpanId, State, Zone};
use crate::{Device, Error, Handle, Lane, Map};

pub struct Pages {
    page_bytes: u64,
    /// How many addresses to reserve at a time for large blocks.
    reservation_bytes: u64,
    mapped: Map<u64, Handle>,
    /// Pages on their way in or out. They stay only while the driver refuses to take them back.
    spare: Vec<Handle>,
    /// Addresses in unmapped spans that a failed call left mapped. No work has touched them.
    strays: Vec<u64>,
}

/// A place for a block: some pages of an unmapped span, and what is free on either side of them.
pub struct Plan {
    hole: SpanId,
    pages: Range<u64>,
    block: Range<u64>,
}

/// The spans of a [`Plan`], taken so that nothing else can disturb them.
pub struct Site {
    before: Option<SpanId>,
    pages: SpanId,
    after: Option<SpanId>,
    block: Range<u64>,
}

impl Pages {
    pub fn new(page_bytes: u64, reservation_bytes: u64) -> Self {
        let (mapped, spare, strays) = Default::default();
        Self { page_bytes, reservation_bytes, mapped, spare, strays }
    }

    pub fn reserved_bytes(&self) -> u64 {
        (self.mapped.len() + self.spare.len()) as u64 * self.page_bytes
    }

    pub fn spare_bytes(&self) -> u64 {
        self.spare.len() as u64 * self.page_bytes
    }

    pub fn round_down(&self, bytes: u64) -> u64 {
        bytes / self.page_bytes * self.page_bytes
    }

    /// The runs of mapped addresses.
    pub fn mapped_ranges(&self) -> Vec<Range<u64>> {
        let mut starts: Vec<_> = self.mapped.keys().copied().collect();
        starts.sort_unstable();
        let runs = starts.chunk_by(|a, b| a + self.page_bytes == *b);
        runs.map(|run| run[0]..run[0] + run.len() as u64 * self.page_bytes).collect()
    }

    /// The place that needs the fewest pages, for a block that fits no free span.
    pub fn plan(
        &self,
        layout: &mut Layout,
        device: &mut impl Device,
        (zone, lane, bytes): (Zone, Lane, u64),
        may_fill_holes: bool,
    ) -> Result<Plan, Error> {
        let holes =
            layout.unmapped_spans(zone).filter(|&id| may_fill_holes || layout.is_frontier(id));
        let plans = holes.filter_map(|id| self.plan_at(layout, id, lane, bytes));
        if let Some(plan) = plans.min_by_key(Plan::bytes) {
            return Ok(plan);
        }
        let least_bytes = bytes.next_multiple_of(self.page_bytes);
        let usual_bytes = self.reservation_bytes >> if zone == Zone::Small { 4 } else { 0 };
        let mut sizes = std::iter::successors(Some(usual_bytes.max(least_bytes)), |&last| {
            (last > least_bytes).then(|| (last / 4).max(least_bytes))
        })
        .map(|bytes| bytes.next_multiple_of(self.page_bytes));
        let reserved = sizes.find_map(|bytes| Some((device.reserve(bytes).ok()?, bytes)));
        let (start, reserved_bytes) = reserved.ok_or(Error::Fault)?;
        let hole = layout.add(zone, start, reserved_bytes);
        layout.put(hole, State::Unmapped);
        Ok(Plan { hole, pages: start..start + least_bytes, block: start..start + bytes })
    }

    fn plan_at(&self, layout: &Layout, hole: SpanId, lane: Lane, bytes: u64) -> Option<Plan> {
        let span = layout[hole];
        let usable = |id: Option<SpanId>| {
            id.map(|id| layout[id])
                .filter(|side| side.is_free_for(lane))
                .map_or(0, |side| side.bytes)
        };
        let (before_bytes, after_bytes) = (usable(span.previous), usable(span.next));
        (before_bytes + span.bytes + after_bytes >= bytes).then_some(())?;
        let start = match before_bytes >= after_bytes {
            true => span.start - before_bytes,
            false => span.end() + after_bytes - bytes,
        };
        let end = (start + bytes).next_multiple_of(self.page_bytes);
        let pages = self.round_down(start).max(span.start)..end.min(span.end());
        Some(Plan { hole, pages, block: start..start + bytes })
    }

    /// Maps a site's pages, spare ones first, and returns the block.
    pub fn build(
        &mut self,
        layout: &mut Layout,
        device: &mut impl Device,
        site: Site,
        lane: Lane,
    ) -> Result<SpanId, Error> {
        let pages = layout[site.pages].start..layout[site.pages].end();
        if let Err(error) = self.fill(device, pages) {
            site.abandon(layout, lane);
            return Err(error);
        }
        let mut id = site.before.map_or(site.pages, |before| layout.join(before, site.pages));
        id = site.after.map_or(id, |after| layout.join(id, after));
        if layout[id].start < site.block.start {
            let rest = id;
            id = layout.split(rest, site.block.start);
            layout.put(rest, State::Free(Lane::READY));
        }
        if layout[id].end() > site.block.end {
            let rest = layout.split(id, site.block.end);
            layout.put(rest, State::Free(Lane::READY));
        }
        Ok(id)
    }

    fn fill(&mut self, device: &mut impl Device, pages: Range<u64>) -> Result<(), Error> {
        let addresses = pages.clone().step_by(self.page_bytes as usize);
        let missing: Vec<_> = addresses.filter(|at| !self.mapped.contains_key(at)).collect();
        while self.spare.len() < missing.len() {
            self.spare.push(device.create()?);
        }
        for address in missing {
            let page = self.spare.pop().ok_or(Error::Fault)?;
            device.map(address, page).inspect_err(|_| self.spare.push(page))?;
            self.mapped.insert(address, page);
            self.strays.push(address);
        }
        device.grant(pages.start, pages.end - pages.start)?;
        self.strays.retain(|address| !pages.contains(address));
        Ok(())
    }

    /// The whole pages in what a lane has freed.
    pub fn idle_bytes(&self, layout: &Layout, lane: Lane) -> u64 {
        let spans = layout.free_spans(lane, self.page_bytes);
        spans.map(|id| self.whole_pages(layout, id)).map(|pages| pages.end - pages.start).sum()
    }

    fn whole_pages(&self, layout: &Layout, id: SpanId) -> Range<u64> {
        let start = layout[id].start.next_multiple_of(self.page_bytes);
        start..self.round_down(layout[id].end()).max(start)
    }

    /// Unmaps ready pages until `bytes` are spare. The smallest holes go first, being the least
    /// likely to serve a later request.
    pub fn gather(&mut self, layout: &mut Layout, device: &mut impl Device, bytes: u64) {
        let spans: Vec<_> = layout.free_spans(Lane::READY, self.page_bytes).collect();
        for id in spans {
            let pages = self.whole_pages(layout, id);
            let mut start = pages.end;
            while start > pages.start
                && self.spare_bytes() < bytes
                && self.unmap(device, start - self.page_bytes)
            {
                start -= self.page_bytes;
            }
            if start < pages.end {
                let hole = layout.take(id, start..pages.end);
                layout.put(hole, State::Unmapped);
            }
        }
    }

    /// Gives back every page that no span holds.
    pub fn tidy(&mut self, device: &mut impl Device) {
        let mut strays = std::mem::take(&mut self.strays);
        strays.retain(|&address| !self.unmap(device, address));
        self.strays = strays;
        self.spare.retain(|&page| device.release(page).is_err());
    }

    fn unmap(&mut self, device: &mut impl Device, address: u64) -> bool {
        device.unmap(address).map(|()| self.spare.extend(self.mapped.remove(&address))).is_ok()
    }
}

impl Plan {
    pub fn bytes(&self) -> u64 {
        self.pages.end - self.pages.start
    }

    pub fn claim(self, layout: &mut Layout) -> Site {
        let Self { hole, pages, block } = self;
        let (previous, next) = (layout[hole].previous, layout[hole].next);
        let before = previous.filter(|_| block.start < pages.start);
        let after = next.filter(|_| block.end > pages.end);
        Site {
            before: before.map(|id| layout.take(id, block.start..pages.start)),
            after: after.map(|id| layout.take(id, pages.end..block.end)),
            pages: layout.take(hole, pages),
            block,
        }
    }
}

impl Site {
    pub fn abandon(self, layout: &mut Layout, lane: Lane) {
        self.before.into_iter().chain(self.after).for_each(|id| layout.put(id, State::Free(lane)));
        layout.put(self.pages, State::Unmapped);
    }
}
