//! Each device's pool, behind a lock of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use gpumem_ledger::{Change, Context};
use gpumem_pool::{Backing, Lane, Pool};
use gpumem_record::{PoolState, Space};

use super::MAX_DEVICES;
use super::blocks::{self, Owner, PoolBlock};
use super::gpu::Gpu;
use super::lanes::Key;
use crate::{device_limit, limits, readings};
use gpumem_cuda::driver::{self, Relaxed as RelaxedMode};
use gpumem_sys::fork::{self, Child};
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, Tracker};

static SLOTS: [Slot; MAX_DEVICES] = [const { Slot::new() }; MAX_DEVICES];
/// A bit for each device that has a pool.
static OPEN: AtomicU64 = AtomicU64::new(0);

struct Slot {
    pool: Lock<Option<Box<DevicePool>>>,
    /// Tensors that were freed while the pool was busy.
    freed: Lock<Vec<PoolBlock>>,
    has_freed: AtomicBool,
    /// Its figures as of the last visit, for those who cannot wait for the pool.
    state: Lock<Option<PoolState>>,
}

pub struct DevicePool {
    pub pool: Pool,
    pub gpu: Gpu,
    /// What a framework's allocators may have in all. `None` if none of them is served.
    pub tensor_limit_bytes: Option<u64>,
    /// Visits that allocated or freed, and since when that count has stood still.
    pub uses: u64,
    pub still_since: (u64, Instant),
    /// How often the program had synchronised when the release threshold was last applied.
    pub settled_at: u64,
    /// The most that the driver's default pool would have reported as reserved.
    pub peak_ordered_bytes: u64,
    state: PoolState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfBusy {
    Wait,
    Leave,
}

impl Slot {
    const fn new() -> Self {
        Self {
            pool: Lock::allowing_signals(None),
            freed: Lock::new(Vec::new()),
            has_freed: AtomicBool::new(false),
            state: Lock::new(None),
        }
    }
}

pub fn open_devices() -> impl Iterator<Item = u32> {
    let open = OPEN.load(SeqCst);
    (0..u64::BITS - open.leading_zeros()).filter(move |device| open >> device & 1 != 0)
}

/// Makes a device's pool, unless it has one. All that needs the loader is done before any lock is
/// held, since a library's constructor may be waiting for that lock.
pub fn open(inside: &ReentrancyGuard, device: u32) -> Option<()> {
    let slot = SLOTS.get(device as usize)?;
    let space = Space::Device(device);
    if OPEN.load(SeqCst) >> device & 1 == 0 {
        driver::prepare().then_some(())?;
        readings::watch(inside, device);
        let (gpu, device_bytes) = (Gpu::new(device), driver::total_bytes(device)?);
        let pages = |page_bytes| Backing::Pages { page_bytes, device_bytes };
        let pool = Pool::new(gpu.pages.as_ref().map_or(Backing::Slabs, |kind| pages(kind.bytes)));
        let mut held = slot.pool.lock()?;
        if OPEN.fetch_or(1 << device, SeqCst) >> device & 1 == 0 {
            tracker::with(inside, |tracker| {
                tracker.cuda.apply(
                    &mut tracker.accounts,
                    Change::PoolCreated(gpumem_ledger::Pool::own(device), space),
                )
            });
            let still_since = (0, Instant::now());
            let (tensor_limit_bytes, uses, settled_at, peak_ordered_bytes) = Default::default();
            *held = Some(Box::new(DevicePool {
                pool,
                gpu,
                tensor_limit_bytes,
                uses,
                still_since,
                settled_at,
                peak_ordered_bytes,
                state: PoolState::default(),
            }));
        }
    }
    if limits::are_on() {
        device_limit::open(inside, space, None);
    }
    Some(())
}

/// Runs `work` on a device's pool, if it has one. After a panic it has none, and what it had served
/// stays mapped.
pub fn with<T>(
    inside: &ReentrancyGuard,
    device: u32,
    if_busy: IfBusy,
    work: impl FnOnce(&mut DevicePool) -> T,
) -> Option<T> {
    let slot = SLOTS.get(device as usize)?;
    let mut held = slot.pool.lock_while(|| if_busy == IfBusy::Wait && fork::is_own_process())?;
    let own = held.as_mut()?;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if slot.has_freed.load(Relaxed) && slot.has_freed.swap(false, SeqCst) {
            let freed = slot.freed.with(std::mem::take);
            freed.into_iter().flatten().for_each(|block| own.free_tensor(block));
        }
        let result = work(own);
        own.publish(inside, slot);
        result
    }));
    outcome.inspect_err(|_| *held = None).ok()
}

/// The figures of a space's pool, if it has one.
pub fn state(space: Space) -> Option<PoolState> {
    let Space::Device(device) = space else { return None };
    SLOTS.get(device as usize)?.state.with(|state| *state)?
}

/// It never waits for the pool, and makes no driver call.
pub fn free_tensor(inside: &ReentrancyGuard, block: PoolBlock) {
    let slot = &SLOTS[block.device as usize];
    if with(inside, block.device, IfBusy::Leave, |own| own.free_tensor(block)).is_none() {
        slot.freed.with(|freed| freed.push(block));
        slot.has_freed.store(true, SeqCst);
    }
}

pub fn start_in_child(child: &Child) {
    for slot in open_devices().map(|device| &SLOTS[device as usize]) {
        blocks::note_orphans();
        slot.pool.start_afresh(child, None);
        slot.state.start_afresh(child, None);
        slot.freed.start_afresh(child, Vec::new());
    }
    OPEN.store(0, SeqCst);
}

impl DevicePool {
    pub fn lane(&mut self, key: Key, context: Option<Context>) -> Option<Lane> {
        if matches!(key, Key::Stream(..)) && self.gpu.lanes.is_crowded() {
            let _relaxed = RelaxedMode::enter();
            self.gpu.lanes.sweep().into_iter().for_each(|lane| self.pool.retire(lane));
        }
        self.gpu.lanes.find(key, context)
    }

    /// Frees a block on a lane that needs no event.
    pub fn free(&mut self, block: PoolBlock, key: Key) {
        self.uses += 1;
        if let Some(lane) = self.lane(key, block.context) {
            self.pool.free(block.start, lane);
        }
    }

    /// What the pool holds that a stream-ordered block is in or could be.
    pub fn ordered_reserved_bytes(&self) -> u64 {
        let other_bytes = blocks::with(|blocks| blocks.unordered_bytes(self.gpu.device));
        self.pool.reserved_bytes().saturating_sub(other_bytes)
    }

    fn free_tensor(&mut self, block: PoolBlock) {
        let key = if let Owner::Tensors(allocator) = block.owner {
            Key::Tensors(allocator)
        } else {
            Key::Context
        };
        self.free(block, key);
    }

    fn publish(&mut self, inside: &ReentrancyGuard, slot: &Slot) {
        let (live_bytes, reserved_bytes) = (self.pool.live_bytes(), self.pool.reserved_bytes());
        let (old, now) = (self.state, |own: &mut Tracker| own.accounts.moment(own.now_ns()));
        let has_called = old.calls.slow() != self.gpu.calls.slow();
        self.state = PoolState {
            live_bytes,
            reserved_bytes,
            peak_live_bytes: old.peak_live_bytes.max(live_bytes),
            peak_reserved_bytes: old.peak_reserved_bytes.max(reserved_bytes),
            largest_free_bytes: self.pool.largest_free_bytes(),
            maps_pages: self.gpu.pages.is_some(),
            serves_tensors: self.tensor_limit_bytes.is_some(),
            calls: self.gpu.calls,
            last_call: has_called
                .then(|| tracker::with(inside, now))
                .flatten()
                .unwrap_or(old.last_call),
        };
        slot.state.with(|state| *state = Some(self.state));
    }
}
