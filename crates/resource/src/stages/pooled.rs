//! The stage that serves what gpumem's pools can, and has them make room for the rest.

use gpumem_cuda::{Rearrangement, Release, Request};
use gpumem_ledger::Change;
use gpumem_record::Space;

use super::{Allocation, Error, Resource, Served};

/// Where a method returns `None`, the call is left to the driver.
pub trait Pools {
    fn allocate(&self, request: &Request) -> Option<Result<Allocation, Error>>;

    fn release(&self, release: Release) -> Option<Result<(), Error>>;

    /// Makes way for `upstream`, and follows what it did.
    fn rearrange(
        &self,
        rearrangement: Rearrangement,
        upstream: impl FnOnce() -> Result<Option<Change>, Error>,
    ) -> Result<Option<Change>, Error>;

    /// Gives back at least `bytes` of a device's idle memory, or all of it. Returns whether any was given.
    fn give_back(&self, device: u32, bytes: u64) -> bool;

    fn restore_headroom(&self, device: u32);
}

pub struct Pooled<P, R> {
    /// `None` for a call that the pools have no part in.
    pub pools: Option<P>,
    pub upstream: R,
}

impl<P: Pools, R: Resource> Pooled<P, R> {
    fn allocate_upstream(&self, pools: &P, request: &Request) -> Result<Served, Error> {
        let mut outcome = self.upstream.allocate(request);
        if let Some(demand) = request.demand()
            && let Space::Device(device) | Space::Managed(device) = demand.space
        {
            for bytes in [demand.bytes, u64::MAX] {
                if outcome.is_err_and(Error::is_shortage) && pools.give_back(device, bytes) {
                    outcome = self.upstream.allocate(request);
                }
            }
            pools.restore_headroom(device);
        }
        outcome
    }
}

impl<P: Pools, R: Resource> Resource for Pooled<P, R> {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        let Some(pools) = &self.pools else { return self.upstream.allocate(request) };
        match pools.allocate(request) {
            Some(outcome) => outcome.map(Served::Memory),
            None => self.allocate_upstream(pools, request),
        }
    }

    fn release(&self, release: Release) -> Result<(), Error> {
        let outcome = self.pools.as_ref().and_then(|pools| pools.release(release));
        outcome.unwrap_or_else(|| self.upstream.release(release))
    }

    fn rearrange(&self, rearrangement: Rearrangement) -> Result<Option<Change>, Error> {
        let upstream = || self.upstream.rearrange(rearrangement);
        self.pools.as_ref().map_or_else(upstream, |pools| pools.rearrange(rearrangement, upstream))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::SeqCst;

    use gpumem_ledger::{DevicePtr, Lifetime, Pool};

    use super::super::mock::{self, Mock, release_of};
    use super::*;

    const GPU: Space = Space::Device(0);
    const ADDRESS: u64 = 1;

    /// It serves requests of one byte, and gives its idle memory to the mock's device.
    struct Small<'a> {
        device: &'a Mock,
        idle_bytes: Cell<u64>,
    }

    impl Pools for Small<'_> {
        fn allocate(&self, request: &Request) -> Option<Result<Allocation, Error>> {
            let block = Allocation::at(ADDRESS, Lifetime::Pool(Pool::own(0)), GPU, 1);
            (request.demand()?.bytes == 1).then_some(Ok(block))
        }

        fn release(&self, release: Release) -> Option<Result<(), Error>> {
            matches!(release, Release::Plain(DevicePtr(ADDRESS))).then_some(Ok(()))
        }

        fn rearrange(
            &self,
            _: Rearrangement,
            upstream: impl FnOnce() -> Result<Option<Change>, Error>,
        ) -> Result<Option<Change>, Error> {
            upstream()
        }

        fn give_back(&self, _: u32, bytes: u64) -> bool {
            let given_bytes = bytes.min(self.idle_bytes.get());
            self.idle_bytes.update(|idle| idle - given_bytes);
            self.device.room_bytes.fetch_add(given_bytes, SeqCst);
            given_bytes > 0
        }

        fn restore_headroom(&self, _: u32) {}
    }

    fn with_idle(device: &Mock, bytes: u64) -> Pooled<Small<'_>, &Mock> {
        Pooled { pools: Some(Small { device, idle_bytes: bytes.into() }), upstream: device }
    }

    #[test]
    fn each_block_goes_back_to_whoever_served_it() {
        let device = Mock::with_room(10);
        let stage = with_idle(&device, 0);
        let blocks = [1, 10].map(|bytes| stage.allocate(&mock::request(GPU, bytes)).unwrap());
        assert_eq!(device.live_bytes.load(SeqCst), 10);
        assert_eq!(blocks.map(|own| stage.release(release_of(own))), [Ok(()); 2]);
        assert_eq!(device.live_bytes.load(SeqCst), 0);
    }

    #[test]
    fn idle_memory_makes_way_for_the_device_and_no_more_than_is_needed() {
        let device = Mock::with_room(0);
        let stage = with_idle(&device, 100);
        let idle_after = |space, bytes| {
            let outcome = stage.allocate(&mock::request(space, bytes));
            (outcome.is_ok(), stage.pools.as_ref().unwrap().idle_bytes.get())
        };
        assert_eq!(idle_after(Space::Pinned, 30), (false, 100));
        assert_eq!(idle_after(GPU, 30), (true, 70));
        assert_eq!(idle_after(GPU, 71), (false, 0));
    }
}
