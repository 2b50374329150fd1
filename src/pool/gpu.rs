//! The driver as the pool sees it: within the headroom and the cap, and with every call counted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use gpumem_ledger::{Context, Pool};
use gpumem_pool::{Device, Error, Handle, Lane};
use gpumem_record::{PoolCalls, Space};
use gpumem_settings::OnLimit;

use super::gates::ENDINGS;
use super::lanes::Lanes;
use super::{MAX_DEVICES, blocks};
use crate::driver::memory::{self, PageKind};
use crate::driver::{self, InContext, Relaxed, Status};
use crate::limit;
use crate::sys::thread::ReentrancyGuard;
use crate::tracker;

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
            tracker.cuda.set_pool_reserved(&mut tracker.accounts, Pool::own(self.device), bytes);
            tracker.redeem();
            tracker.publish_claims();
        });
    }
}

fn done(outcome: Result<u64, Status>) -> Result<u64, Error> {
    outcome.map_err(
        |status| if status == driver::OUT_OF_MEMORY { Error::OutOfMemory } else { Error::Fault },
    )
}

fn is_capped() -> bool {
    limit::device::is_on() && limit::on_limit() != OnLimit::Warn
}

impl Visit<'_> {
    fn begin(&mut self) -> &mut Gpu {
        if self.setting.is_none() {
            tracker::with(self.inside, |tracker| tracker.driver_calls.begun += 1);
            let enter = |context| match self.is_in_use {
                true => InContext::new(context),
                false => ENDINGS.pass(|| InContext::new(context))?,
            };
            self.setting = Some((Relaxed::new(), self.gpu.context.and_then(enter)));
        }
        self.gpu
    }

    fn pages(&mut self) -> Result<&PageKind, Error> {
        self.begin().pages.as_ref().ok_or(Error::Fault)
    }

    /// Reserves under the cap, takes, and rolls back on failure.
    fn take(
        &mut self,
        bytes: u64,
        call: impl FnOnce(&mut Self) -> Result<u64, Error>,
    ) -> Result<u64, Error> {
        let space = Space::Device(self.begin().device);
        if is_capped() && !crate::limit::device::set_aside(self.inside, space, |_| bytes) {
            return Err(Error::OutOfMemory);
        }
        self.gpu.calls.allocations += 1;
        let outcome = call(self);
        self.gpu.hold(self.inside, self.gpu.held_bytes + if outcome.is_ok() { bytes } else { 0 });
        outcome
    }

    fn give(
        &mut self,
        bytes: u64,
        call: impl FnOnce() -> Result<u64, Status>,
    ) -> Result<(), Error> {
        self.begin().calls.releases += 1;
        done(call()).map(|_| self.gpu.hold(self.inside, self.gpu.held_bytes - bytes))
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if self.setting.is_some() {
            tracker::with(self.inside, |tracker| tracker.driver_calls.ended += 1);
        }
    }
}

impl Device for Visit<'_> {
    fn room_bytes(&mut self) -> u64 {
        let space = Space::Device(self.begin().device);
        let on_device =
            driver::free_bytes(space).map(|free| free.saturating_sub(super::headroom_bytes()));
        let limit =
            is_capped().then(|| tracker::with(self.inside, |tracker| tracker.limit_state(space))?);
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
        self.take(bytes, |visit| done(visit.pages()?.create())).map(Handle)
    }

    fn release(&mut self, page: Handle) -> Result<(), Error> {
        let bytes = self.pages()?.bytes;
        self.give(bytes, || memory::release(page.0))
    }

    fn map(&mut self, address: u64, page: Handle) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        done(self.pages()?.map(address, page.0)).map(drop)
    }

    fn unmap(&mut self, address: u64) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        done(self.pages()?.unmap(address)).map(drop)
    }

    fn grant(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        self.gpu.calls.maps += 1;
        let device = self.begin().device;
        done(memory::grant(address, bytes, 1 << device | PEERS[device as usize].load(SeqCst)))
            .map(drop)
    }

    fn take_slab(&mut self, bytes: u64) -> Result<u64, Error> {
        let take = |visit: &mut Self| match visit.setting {
            Some((_, Some(_))) => done(memory::allocate(bytes)),
            _ => Err(Error::Fault),
        };
        self.take(bytes, take).inspect(|&start| {
            blocks::with(|blocks| _ = blocks.slabs.insert(start, self.gpu.device))
        })
    }

    fn free_slab(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        blocks::with(|blocks| blocks.slabs.remove(&address));
        let outcome = self.give(bytes, || memory::free(address));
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
