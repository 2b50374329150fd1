//! The pool itself: what it tries for a request, and in which order.

use std::ops::Range;

use crate::growth_policy::GrowthPolicy;
use crate::layout::{Layout, SpanId, State, Zone};
use crate::pages::Pages;
use crate::slabs::{self, Slabs};
use crate::{Device, Error, Lane, Map, order};

pub const ALIGNMENT_BYTES: u64 = 512;
const SMALL_BYTES: u64 = 1 << 20;
/// More than any device has, and far from overflow.
const LARGEST_BYTES: u64 = 1 << 48;

/// Where physical memory comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    Pages { page_bytes: u64, device_bytes: u64 },
    Slabs,
}

/// Whether giving memory back may block until the work that touches it is done.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Waits,
    NeverWaits,
}

enum Memory {
    Pages(Pages),
    Slabs(Slabs),
}

type Request = (Zone, Lane, u64);

pub struct Pool {
    layout: Layout,
    memory: Memory,
    growth_policy: GrowthPolicy,
    live: Map<u64, SpanId>,
    live_bytes: u64,
    /// The reserve passes this only for want of idle memory.
    pub ceiling_bytes: u64,
}

impl Pool {
    pub fn new(backing: Backing) -> Self {
        let memory = match backing {
            // Addresses cost nothing, and holes that have lost their pages still take them up.
            Backing::Pages { page_bytes, device_bytes } => Memory::Pages(Pages::new(
                page_bytes,
                device_bytes.saturating_mul(4).min(LARGEST_BYTES),
            )),
            Backing::Slabs => Memory::Slabs(Slabs::default()),
        };
        let (layout, growth_policy, live) = Default::default();
        Self { layout, memory, growth_policy, live, live_bytes: 0, ceiling_bytes: u64::MAX }
    }

    /// Returns the address of a block that work on `lane` may use from now on. If a free span fits,
    /// the device is not called.
    #[inline]
    pub fn allocate(
        &mut self,
        device: &mut impl Device,
        bytes: u64,
        lane: Lane,
    ) -> Result<u64, Error> {
        if bytes > LARGEST_BYTES {
            return Err(Error::OutOfMemory);
        }
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT_BYTES);
        let zone = if bytes < SMALL_BYTES { Zone::Small } else { Zone::Large };
        let id = match self.layout.take_best(zone, lane, bytes) {
            Some(id) => id,
            None => self.make_room(device, (zone, lane, bytes))?,
        };
        let address = self.layout[id].start;
        self.live.insert(address, id);
        self.live_bytes += bytes;
        self.growth_policy.note_served(bytes, self.live_bytes);
        Ok(address)
    }

    /// Frees a block after the work that is on `lane` now. Returns whether it was live.
    #[inline]
    pub fn free(&mut self, address: u64, lane: Lane) -> bool {
        let Some(id) = self.live.remove(&address) else { return false };
        self.live_bytes -= self.layout[id].bytes;
        self.layout.put(id, State::Free(lane));
        true
    }

    /// Gives idle memory back to the driver, but keeps `kept_bytes` reserved.
    pub fn trim(&mut self, device: &mut impl Device, kept_bytes: u64, patience: Patience) {
        let surplus_bytes = self.reserved_bytes().saturating_sub(kept_bytes);
        order::collect(&mut self.layout, device, None);
        if patience == Patience::Waits && self.idle_bytes(Lane::READY) < surplus_bytes {
            // What could not be waited for is kept.
            let _ = order::wait(&mut self.layout, device, None);
        }
        match &mut self.memory {
            Memory::Pages(pages) => {
                pages.gather(&mut self.layout, device, pages.round_down(surplus_bytes));
                pages.tidy(device);
            }
            Memory::Slabs(slabs) => {
                let is_needed = patience == Patience::Waits;
                let mut is_short = true;
                slabs.shed(&mut self.layout, device, |left_bytes| {
                    let wants = if is_needed { is_short } else { left_bytes >= kept_bytes };
                    is_short &= left_bytes > kept_bytes;
                    wants
                })
            }
        }
    }

    /// Notes that a lane's work is done. Its number may then be used for another.
    pub fn retire(&mut self, lane: Lane) {
        self.layout.hand_over(lane, Lane::READY);
    }

    /// Rounded up to [`ALIGNMENT_BYTES`], block by block.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn reserved_bytes(&self) -> u64 {
        match &self.memory {
            Memory::Pages(pages) => pages.reserved_bytes(),
            Memory::Slabs(slabs) => slabs.reserved_bytes,
        }
    }

    /// The largest block that needs no page to be mapped.
    pub fn largest_free_bytes(&self) -> u64 {
        self.layout.largest_free_bytes()
    }

    /// Where its blocks and holes are, lowest first.
    pub fn backed_ranges(&self) -> Vec<Range<u64>> {
        self.layout.backed_ranges()
    }

    /// What [`Device::grant`] has been called for and is still mapped.
    pub fn mapped_ranges(&self) -> Vec<Range<u64>> {
        match &self.memory {
            Memory::Pages(pages) => pages.mapped_ranges(),
            Memory::Slabs(_) => Vec::new(),
        }
    }

    /// What could be moved or given back once a lane is done with it.
    fn idle_bytes(&self, lane: Lane) -> u64 {
        match &self.memory {
            Memory::Pages(pages) => pages.idle_bytes(&self.layout, lane),
            Memory::Slabs(_) => {
                Slabs::empty(&self.layout, lane).map(|id| self.layout[id].bytes).sum()
            }
        }
    }

    #[cold]
    fn make_room(&mut self, device: &mut impl Device, request: Request) -> Result<SpanId, Error> {
        let (_, lane, bytes) = request;
        let outcome = self.search(device, request);
        if let Memory::Pages(pages) = &mut self.memory {
            pages.tidy(device);
        }
        let mut zones = [Zone::Large, Zone::Small].into_iter();
        outcome.or_else(|error| {
            zones.find_map(|zone| self.layout.take_best(zone, lane, bytes)).ok_or(error)
        })
    }

    /// Each step costs more than the one before.
    fn search(&mut self, device: &mut impl Device, request: Request) -> Result<SpanId, Error> {
        let (zone, lane, bytes) = request;
        order::collect(&mut self.layout, device, Some(lane));
        if let Some(id) = self.layout.take_best(zone, lane, bytes) {
            return Ok(id);
        }

        let most_bytes = self.reserved_bytes().saturating_add(device.room_bytes());
        if self.live_bytes + bytes > most_bytes {
            return Err(Error::OutOfMemory);
        }
        let others = self.layout.busy_lanes().into_iter().filter(|&other| other != lane);
        let withheld_bytes: u64 = others.map(|other| self.layout.free_bytes(other)).sum();
        if withheld_bytes >= bytes {
            self.growth_policy.note_miss(self.live_bytes + bytes);
        }
        // Tying two lanes together slows both, but a step that repeats would grow without end.
        if self.growth_policy.repeats()
            && let Some(id) = self.follow(device, request)
        {
            return Ok(id);
        }
        let grown = self.grow(device, request, most_bytes, withheld_bytes).ok();
        if let Some(id) = grown.or_else(|| self.follow(device, request)) {
            return Ok(id);
        }

        let waited = order::wait(&mut self.layout, device, Some(lane));
        if let Some(id) = self.layout.take_best(zone, lane, bytes) {
            return Ok(id);
        }
        if withheld_bytes < bytes {
            self.growth_policy.note_miss(self.live_bytes + bytes);
        }
        self.rearrange(device, request, most_bytes).map_err(|error| waited.err().unwrap_or(error))
    }

    fn follow(&mut self, device: &mut impl Device, request: Request) -> Option<SpanId> {
        let (zone, lane, bytes) = request;
        order::follow(&mut self.layout, device, lane, |layout| layout.take_best(zone, lane, bytes))
    }

    /// Takes new memory, if the reserve stays within what is allowed beside idle memory.
    fn grow(
        &mut self,
        device: &mut impl Device,
        request: Request,
        most_bytes: u64,
        withheld_bytes: u64,
    ) -> Result<SpanId, Error> {
        let (_, lane, bytes) = request;
        let allowance_bytes =
            self.growth_policy.allowance_bytes(self.live_bytes + bytes, withheld_bytes);
        let below = |bytes: u64| bytes.saturating_sub(self.reserved_bytes());
        let room_bytes = below(most_bytes.min(self.ceiling_bytes));
        let allowed_bytes = room_bytes.min(below(allowance_bytes));
        match &mut self.memory {
            Memory::Pages(pages) => {
                // Filling a hole would change where the blocks earlier in the step go next time.
                let plan =
                    pages.plan(&mut self.layout, device, request, !self.growth_policy.repeats())?;
                (plan.bytes() <= allowed_bytes).then_some(()).ok_or(Error::OutOfMemory)?;
                let site = plan.claim(&mut self.layout);
                pages.build(&mut self.layout, device, site, lane)
            }
            Memory::Slabs(slabs) if slabs::least_bytes(bytes) <= allowed_bytes => {
                slabs.build(&mut self.layout, device, request, room_bytes)
            }
            Memory::Slabs(_) => Err(Error::OutOfMemory),
        }
    }

    /// Moves idle memory to where the block goes, and takes new memory only for the rest.
    fn rearrange(
        &mut self,
        device: &mut impl Device,
        request: Request,
        most_bytes: u64,
    ) -> Result<SpanId, Error> {
        let (_, lane, bytes) = request;
        let (layout, mut waited) = (&mut self.layout, Ok(()));
        let mut wait = |layout: &mut Layout, device: &mut _| {
            waited = Device::wait(device, lane).map(|()| layout.hand_over(lane, Lane::READY));
        };
        match &mut self.memory {
            Memory::Pages(pages) => {
                let plan = pages.plan(layout, device, request, true)?;
                let (needed_bytes, site) = (plan.bytes(), plan.claim(layout));
                let at_hand =
                    |layout: &Layout| pages.spare_bytes() + pages.idle_bytes(layout, Lane::READY);
                if at_hand(layout) < needed_bytes && pages.idle_bytes(layout, lane) > 0 {
                    wait(layout, device);
                }
                let room_bytes = most_bytes.saturating_sub(pages.reserved_bytes());
                if at_hand(layout).saturating_add(room_bytes) >= needed_bytes {
                    pages.gather(layout, device, needed_bytes);
                    if pages.spare_bytes().saturating_add(room_bytes) >= needed_bytes {
                        return pages.build(layout, device, site, lane);
                    }
                    waited = Err(Error::Fault);
                }
                site.abandon(layout, lane);
            }
            Memory::Slabs(slabs) => {
                if Slabs::empty(layout, lane).next().is_some() {
                    wait(layout, device);
                }

                slabs.shed(layout, device, |_| true);
                let room_bytes = most_bytes.saturating_sub(slabs.reserved_bytes);
                if slabs::least_bytes(bytes) <= room_bytes {
                    let below_bytes = self.ceiling_bytes.saturating_sub(slabs.reserved_bytes);
                    return slabs.build(layout, device, request, room_bytes.min(below_bytes));
                }
            }
        }
        Err(waited.err().unwrap_or(Error::OutOfMemory))
    }
}
