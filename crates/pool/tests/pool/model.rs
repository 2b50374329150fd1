//! A device that finishes work late, fails on demand, and panics at any misuse.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpumem_pool::{Backing, Device, Error, Handle, Lane, Pool};

pub const MIB: u64 = 1 << 20;
pub const PAGE_BYTES: u64 = 2 * MIB;
pub const LANES: usize = 5;
/// Like TensorFlow's, this lane has no event: it can only be waited for.
pub const OPAQUE: Lane = Lane(4);

/// For each lane, how many of its frees are known to have happened.
type Clock = [u64; LANES];

#[derive(Default)]
pub struct Model {
    pub capacity_bytes: u64,
    /// Decides from a call's number whether it fails.
    pub fails: Option<Box<dyn FnMut(u64) -> bool>>,
    pub calls: u64,
    /// The calls that take, map or give back memory, or that block.
    pub slow_calls: u64,
    pub live: BTreeMap<u64, u64>,
    /// What each live block's lane had seen when it was allocated.
    births: BTreeMap<u64, Clock>,
    pages: BTreeSet<u64>,
    /// Each mapped page's handle, and whether it has been granted.
    mapped: BTreeMap<u64, (u64, bool)>,
    slabs: BTreeMap<u64, u64>,
    next_address: u64,
    clocks: [Clock; LANES],
    done: Clock,
    /// Freed ranges that work may still touch, with that work's lane and number.
    pending: Vec<(Range<u64>, usize, u64)>,
}

pub fn pair(has_pages: bool, capacity_bytes: u64) -> (Pool, Model) {
    // Few addresses, so that the pool has to reserve more.
    let pages = Backing::Pages { page_bytes: PAGE_BYTES, device_bytes: capacity_bytes / 4 };
    let model = Model { capacity_bytes, next_address: 1 << 40, ..Model::default() };
    (Pool::new(if has_pages { pages } else { Backing::Slabs }), model)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn advance(clock: &mut Clock, other: Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own));
}

impl Model {
    pub fn held_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE_BYTES + self.slabs.values().sum::<u64>()
    }

    pub fn allocate(&mut self, pool: &mut Pool, bytes: u64, lane: Lane) -> Result<u64, Error> {
        let outcome = pool.allocate(self, bytes, lane);
        assert_eq!(pool.reserved_bytes(), self.held_bytes(), "bytes were lost");
        let block = outcome?..outcome? + bytes;
        assert_eq!(block.start % 512, 0);
        self.assert_unused(&block, self.clocks[lane.0 as usize]);
        let in_slab =
            self.slabs.range(..=block.start).next_back().is_some_and(|(at, n)| at + n >= block.end);
        let mut pages = (block.start / PAGE_BYTES..block.end.div_ceil(PAGE_BYTES))
            .map(|page| page * PAGE_BYTES);
        assert!(in_slab || pages.all(|page| self.mapped[&page].1), "{block:x?} has no memory");
        self.live.insert(block.start, bytes);
        self.births.insert(block.start, self.clocks[lane.0 as usize]);
        outcome
    }

    pub fn free(&mut self, pool: &mut Pool, address: u64, lane: Lane) {
        let (bytes, index) = (self.live.remove(&address).unwrap(), lane.0 as usize);
        // A program must order a free after its allocation.
        advance(&mut self.clocks[index], self.births.remove(&address).unwrap());
        self.clocks[index][index] += 1;
        self.pending.push((address..address + bytes, index, self.clocks[index][index]));
        assert!(pool.free(address, lane) && !pool.free(address, lane));
    }

    pub fn finish(&mut self, lane: Lane) {
        advance(&mut self.done, self.clocks[lane.0 as usize]);
        self.pending.retain(|&(_, lane, number)| number > self.done[lane]);
    }

    fn assert_unused(&self, range: &Range<u64>, known: Clock) {
        let before = self.live.range(..range.end).next_back();
        assert!(before.is_none_or(|(at, bytes)| at + bytes <= range.start), "{range:x?} is live");
        let races = |(freed, lane, number): &(_, usize, u64)| {
            overlap(freed, range) && *number > known[*lane]
        };
        assert!(!self.pending.iter().any(races), "work may still touch {range:x?}");
    }

    fn call(&mut self, is_slow: bool) -> Result<(), Error> {
        self.calls += 1;
        self.slow_calls += u64::from(is_slow);
        match self.fails.as_mut().is_some_and(|fails| fails(self.calls)) {
            true => Err([Error::Fault, Error::OutOfMemory, Error::Busy][self.calls as usize % 3]),
            false => Ok(()),
        }
    }

    fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        self.call(true)?;
        assert!(self.held_bytes() + bytes <= self.capacity_bytes, "the pool went past its room");
        Ok(())
    }

    fn addresses(&mut self, bytes: u64) -> u64 {
        self.next_address += bytes;
        self.next_address - bytes
    }
}

impl Device for Model {
    fn room_bytes(&mut self) -> u64 {
        self.capacity_bytes - self.held_bytes()
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, Error> {
        assert_eq!(bytes % PAGE_BYTES, 0);
        self.call(true).map(|()| self.addresses(bytes))
    }

    fn create(&mut self) -> Result<Handle, Error> {
        self.make_room(PAGE_BYTES)?;
        self.pages.insert(self.calls);
        Ok(Handle(self.calls))
    }

    fn release(&mut self, page: Handle) -> Result<(), Error> {
        assert!(self.mapped.values().all(|mapping| mapping.0 != page.0));
        self.call(true).map(|()| assert!(self.pages.remove(&page.0)))
    }

    fn map(&mut self, address: u64, page: Handle) -> Result<(), Error> {
        assert!(
            self.pages.contains(&page.0) && self.mapped.values().all(|mapping| mapping.0 != page.0)
        );
        self.call(true).map(|()| assert!(self.mapped.insert(address, (page.0, false)).is_none()))
    }

    fn unmap(&mut self, address: u64) -> Result<(), Error> {
        self.assert_unused(&(address..address + PAGE_BYTES), self.done);
        self.call(true).map(|()| assert!(self.mapped.remove(&address).is_some()))
    }

    fn grant(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        self.call(true)?;
        for page in (address..address + bytes).step_by(PAGE_BYTES as usize) {
            self.mapped.get_mut(&page).unwrap().1 = true;
        }
        Ok(())
    }

    fn take_slab(&mut self, bytes: u64) -> Result<u64, Error> {
        self.make_room(bytes)?;
        let start = self.addresses(bytes);
        self.slabs.insert(start, bytes);
        Ok(start)
    }

    fn free_slab(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        self.assert_unused(&(address..address + bytes), self.done);
        self.call(true).map(|()| assert_eq!(self.slabs.remove(&address), Some(bytes)))
    }

    fn is_done(&mut self, lane: Lane) -> bool {
        let clock = self.clocks[lane.0 as usize];
        lane != OPAQUE
            && self.call(false).is_ok()
            && clock.iter().zip(self.done).all(|(own, done)| *own <= done)
    }

    fn follow(&mut self, follower: Lane, lane: Lane) -> bool {
        let follows = follower != OPAQUE && lane != OPAQUE && self.call(false).is_ok();
        if follows {
            let clock = self.clocks[lane.0 as usize];
            advance(&mut self.clocks[follower.0 as usize], clock);
        }
        follows
    }

    fn wait(&mut self, lane: Lane) -> Result<(), Error> {
        self.call(true).map(|()| self.finish(lane))
    }
}
