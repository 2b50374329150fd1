//! The driver as the pool sees it: within the headroom and the cap, and with every call counted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use gpumem_cuda::driver::{self, InContext, Relaxed};
use gpumem_cuda::pages::{self, PageKind};
use gpumem_cuda::{Release, Request, RequestKind, Status};
use gpumem_ledger::{BlockKey, Change, Context, DevicePtr, MemoryHandle, Pool, Released};
use gpumem_pool::{Device, Error, Handle, Lane};
use gpumem_record::{PoolCalls, Space};
use gpumem_sys::memory::Place;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker as tracker;

use super::gates::ENDINGS;
use super::lanes::Lanes;
use super::source::Source;
use super::{MAX_DEVICES, blocks};
use crate::device_limit;
use crate::limits::{LIMITS, Policy};
use crate::stages::{self, Limited, Resource, Served};

/// For each device, a bit for each other device that may use its memory.
pub static PEERS: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];

pub struct Gpu {
    pub device: u32,
    /// `None` if the device cannot map pages.
    pub pages: Option<PageKind>,
    /// The context of the last request. Slabs all belong to it, and end with it.
    pub context: Option<Context>,
    pub lanes: Lanes,
    pub calls: PoolCalls,
    held_bytes: u64,
}

/// One visit to a pool. Most make no driver call, so the thread is made ready only at the first.
pub struct Visit<'a> {
    gpu: &'a mut Gpu,
    inside: &'a ReentrancyGuard,
    /// The caller is working in the pool's context, which therefore cannot end.
    is_in_use: bool,
    setting: Option<(Relaxed, Option<InContext>)>,
}

impl Gpu {
    pub fn new(device: u32) -> Self {
        let (lanes, calls) = Default::default();
        Self { device, pages: PageKind::of(device), context: None, lanes, calls, held_bytes: 0 }
    }

    pub fn visit<'a>(&'a mut self, inside: &'a ReentrancyGuard) -> Visit<'a> {
        Visit { gpu: self, inside, is_in_use: false, setting: None }
    }

    pub fn visit_for<'a>(&'a mut self, inside: &'a ReentrancyGuard, context: Context) -> Visit<'a> {
        self.context = Some(context);
        Visit { gpu: self, inside, is_in_use: true, setting: None }
    }

    /// Notes that the slabs went with their context.
    pub fn lose_slabs(&mut self, inside: &ReentrancyGuard) {
        blocks::with(|blocks| blocks.slabs.retain(|_, device| *device != self.device));
        self.hold(inside, 0);
    }

    fn hold(&mut self, inside: &ReentrancyGuard, bytes: u64) {
        self.held_bytes = bytes;
        tracker::with(inside, |tracker| {
            tracker
                .cuda
                .apply(&mut tracker.accounts, Change::PoolRead(Pool::own(self.device), bytes))
        });
    }
}

fn done<T>(outcome: Result<T, Status>) -> Result<T, Error> {
    outcome.map_err(|status| in_pools_terms(stages::Error::of(status)))
}

fn in_pools_terms(error: stages::Error) -> Error {
    if error.is_shortage() { Error::OutOfMemory } else { Error::Fault }
}

impl Visit<'_> {
    fn begin(&mut self) -> &mut Gpu {
        if self.setting.is_none() {
            let enter = |context| match self.is_in_use {
                true => InContext::enter(context),
                false => ENDINGS.pass(|| InContext::enter(context))?,
            };
            self.setting = Some((Relaxed::enter(), self.gpu.context.and_then(enter)));
        }
        self.gpu
    }

    fn pages(&mut self) -> Result<PageKind, Error> {
        self.begin().pages.ok_or(Error::Fault)
    }

    fn upstream(&mut self) -> Limited<'static, Source> {
        let Gpu { device, pages, context, .. } = *self.begin();
        Limited::new(Source { device, pages, context })
    }

    fn take(&mut self, kind: RequestKind) -> Result<u64, Error> {
        let outcome = self.upstream().allocate(&Request::new(kind, Place::NULL));
        self.gpu.calls.allocations += u64::from(outcome != Err(stages::Error::OverLimit));
        let Served::Memory(allocation) = outcome.map_err(in_pools_terms)? else {
            return Err(Error::Fault);
        };
        self.gpu.hold(self.inside, self.gpu.held_bytes + allocation.bytes);
        Ok(allocation.name())
    }

    fn give(&mut self, release: Release, bytes: u64) -> Result<(), Error> {
        self.gpu.calls.releases += 1;
        self.upstream().release(release).map_err(in_pools_terms)?;
        self.gpu.hold(self.inside, self.gpu.held_bytes - bytes);
        Ok(())
    }
}

impl Device for Visit<'_> {
    fn room_bytes(&mut self) -> u64 {
        let space = Space::Device(self.begin().device);
        let on_device =
            driver::free_bytes(space).map(|free| free.saturating_sub(super::headroom_bytes()));
        let limit = ((LIMITS.policy)(space) == Policy::Refuses)
            .then(|| device_limit::state(self.inside, space));
        on_device
            .into_iter()
            .chain(limit.flatten().map(|limit| limit.free_bytes()))
            .min()
            .unwrap_or(u64::MAX)
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, Error> {
        self.gpu.calls.maps += 1;
        done(self.pages()?.reserve(bytes))
    }

    fn create(&mut self) -> Result<Handle, Error> {
        let bytes = self.pages()?.bytes;
        self.take(RequestKind::Physical { bytes, space: Some(Space::Device(self.gpu.device)) })
            .map(Handle)
    }

    fn release(&mut self, page: Handle) -> Result<(), Error> {
        let bytes = self.pages()?.bytes;
        blocks::with(|blocks| blocks.shown_pages.give_back(page.0));
        self.give(Release::Other(Released::Handle(MemoryHandle(page.0))), bytes)
    }

    fn map(&mut self, address: u64, page: Handle) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        done(self.pages()?.map(address, page.0))
    }

    fn unmap(&mut self, address: u64) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        done(self.pages()?.unmap(address))
    }

    fn grant(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        let device = self.begin().device;
        done(pages::grant(address, bytes, 1 << device | PEERS[device as usize].load(SeqCst)))
    }

    fn take_slab(&mut self, bytes: u64) -> Result<u64, Error> {
        self.begin();
        matches!(self.setting, Some((_, Some(_)))).then_some(()).ok_or(Error::Fault)?;
        self.take(RequestKind::Plain { bytes }).inspect(|&start| {
            blocks::with(|blocks| _ = blocks.slabs.insert(start, self.gpu.device))
        })
    }

    fn free_slab(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        blocks::with(|blocks| blocks.slabs.remove(&address));
        let outcome = self
            .give(Release::Other(Released::Block(BlockKey::PoolSlab(DevicePtr(address)))), bytes);
        outcome.inspect_err(|_| {
            blocks::with(|blocks| _ = blocks.slabs.insert(address, self.gpu.device))
        })
    }

    fn is_done(&mut self, lane: Lane) -> bool {
        self.gpu.calls.events += u64::from(self.gpu.lanes.has_event(lane));
        self.begin().lanes.is_done(lane)
    }

    fn follow(&mut self, follower: Lane, lane: Lane) -> bool {
        let follows = self.begin().lanes.follow(follower, lane);
        self.gpu.calls.events += 2 * u64::from(follows);
        follows
    }

    fn wait(&mut self, lane: Lane) -> Result<(), Error> {
        self.gpu.calls.waits += 1;
        self.begin().lanes.wait(lane)
    }
}
