//! An upstream for testing one stage alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumem_cuda::{INVALID_VALUE, Release, Request, RequestKind};
use gpumem_ledger::{BlockKey, DevicePtr, Lifetime, Released};
use gpumem_record::Space;
use gpumem_sys::memory::Place;
use parking_lot::Mutex;

use super::{Allocation, Error, Resource, Served};

#[derive(Default)]
pub struct Mock {
    pub room_bytes: AtomicU64,
    pub live_bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
    /// What a pool is said to hold after each allocation in it.
    pub pool_bytes: AtomicU64,
    pub fails_releases: AtomicBool,
    sizes: Mutex<BTreeMap<u64, u64>>,
}

pub fn request(space: Space, bytes: u64) -> Request<'static> {
    Request::new(RequestKind::Physical { bytes, space: Some(space) }, Place::NULL)
}

pub fn release_of(served: Served) -> Release {
    let Served::Memory(allocation) = served else { panic!("{served:?} is no memory") };
    Release::Plain(DevicePtr(allocation.name()))
}

impl Mock {
    pub fn with_room(bytes: u64) -> Self {
        Self { room_bytes: bytes.into(), ..Self::default() }
    }
}

/// Like a driver, it gives a freed address out again at once.
impl Resource for &Mock {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        let (demand, mut sizes) = (request.demand().unwrap(), self.sizes.lock());
        let live_bytes = self.live_bytes.load(SeqCst) + demand.bytes;
        (live_bytes <= self.room_bytes.load(SeqCst)).then_some(()).ok_or(Error::DriverIsFull)?;
        self.live_bytes.store(live_bytes, SeqCst);
        self.peak_bytes.fetch_max(live_bytes, SeqCst);
        // The tests of a process share one tracker, so each mock has addresses of its own.
        let first = (std::ptr::from_ref::<Mock>(self).addr() as u64) << 8;
        let address = (first..).find(|address| !sizes.contains_key(address)).unwrap();
        sizes.insert(address, demand.bytes);
        let lifetime =
            demand.pool.map_or(Lifetime::Context { context: None, device: 0 }, Lifetime::Pool);
        let allocation = Allocation::at(address, lifetime, demand.space, demand.bytes);
        Ok(Served::Memory(Allocation {
            pool_bytes: Some(self.pool_bytes.load(SeqCst)),
            ..allocation
        }))
    }

    fn release(&self, release: Release) -> Result<(), Error> {
        let mut sizes = self.sizes.lock();
        let bytes = match release.named() {
            Released::Block(BlockKey::Address(address)) if !self.fails_releases.load(SeqCst) => {
                sizes.remove(&address.0)
            }
            _ => None,
        };
        self.live_bytes.fetch_sub(bytes.ok_or(Error::Other(INVALID_VALUE))?, SeqCst);
        Ok(())
    }

    fn take_back(&self, _: &Request, allocation: &Allocation) {
        self.release(release_of(Served::Memory(*allocation))).unwrap();
    }
}
