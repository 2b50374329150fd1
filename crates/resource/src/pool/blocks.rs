//! Whose each of the pools' blocks is.
//!
//! This has a lock of its own, which is never held across a driver call. A pool's lock is, and
//! TensorFlow frees tensors from stream callbacks that such a call may be waiting for.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::{BlockKey, Context, DevicePtr, Released};
use gpumem_sys::fork::Child;

use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{ReleaseStep, buffers};

use super::shown_pages::ShownPages;

/// What TensorFlow's allocator rounds sizes to.
const TENSOR_UNIT_BYTES: u64 = 256;

static BLOCKS: Lock<Blocks> = Lock::new(Blocks::new());
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// One of a framework's allocators, by its address.
    Tensors(usize),
    Plain,
    Ordered,
}

#[derive(Clone, Copy)]
pub struct PoolBlock {
    /// What the pool gave, and what the program was given inside that.
    pub start: u64,
    pub address: u64,
    pub requested_bytes: u64,
    pub id: u64,
    pub device: u32,
    /// `None` once it has ended.
    pub context: Option<Context>,
    pub owner: Owner,
}

/// One owner's use of one device.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub largest_bytes: u64,
}

pub struct Blocks {
    live: BTreeMap<u64, PoolBlock>,
    tallies: BTreeMap<(u32, Owner), Tally>,
    /// The device of each slab, by the address at which the driver would free all of it.
    pub slabs: BTreeMap<u64, u32>,
    pub shown_pages: ShownPages,
    added: u64,
}

impl Owner {
    /// What a request counts as.
    pub fn counted_bytes(self, bytes: u64) -> u64 {
        match self {
            Self::Tensors(_) => bytes.checked_next_multiple_of(TENSOR_UNIT_BYTES).unwrap_or(bytes),
            Self::Plain | Self::Ordered => bytes,
        }
    }
}

impl PoolBlock {
    pub fn bytes(&self) -> u64 {
        self.owner.counted_bytes(self.requested_bytes)
    }
}

impl Tally {
    pub fn reset_peak(&mut self) {
        *self =
            Self { live_bytes: self.live_bytes, peak_bytes: self.live_bytes, ..Self::default() };
    }
}

impl Blocks {
    const fn new() -> Self {
        Self {
            live: BTreeMap::new(),
            tallies: BTreeMap::new(),
            slabs: BTreeMap::new(),
            shown_pages: ShownPages::new(),
            added: 0,
        }
    }

    pub fn add(&mut self, block: PoolBlock) {
        self.added += 1;
        self.live.insert(block.address, PoolBlock { id: self.added, ..block });
        let tally = self.tally(block.device, block.owner);
        tally.count += 1;
        tally.live_bytes += block.bytes();
        tally.peak_bytes = tally.peak_bytes.max(tally.live_bytes);
        tally.largest_bytes = tally.largest_bytes.max(block.bytes());
    }

    pub fn tally(&mut self, device: u32, owner: Owner) -> &mut Tally {
        self.tallies.entry((device, owner)).or_default()
    }

    /// What is live on a device and was not allocated in stream order.
    pub fn unordered_bytes(&self, device: u32) -> u64 {
        let own = self.tallies.iter().filter(|(key, _)| key.0 == device && key.1 != Owner::Ordered);
        own.map(|(_, tally)| tally.live_bytes).sum()
    }

    /// Parts a context's blocks from it, and returns the addresses of those that die with it.
    pub fn leave_context(
        &mut self,
        device: u32,
        context: Context,
        dies: impl Fn(&PoolBlock) -> bool,
    ) -> Vec<u64> {
        let own = self.live.values_mut().filter(|block| block.device == device);
        own.filter_map(|block| {
            block.context.take_if(|own| *own == context)?;
            dies(block).then_some(block.address)
        })
        .collect()
    }
}

pub fn with<T: Default>(work: impl FnOnce(&mut Blocks) -> T) -> T {
    BLOCKS.with(work).unwrap_or_default()
}

/// The block that holds an address.
pub fn around(address: u64) -> Option<PoolBlock> {
    let block = with(|blocks| blocks.live.range(..=address).next_back().map(|(_, block)| *block))?;
    (address - block.address < block.bytes()).then_some(block)
}

pub fn at(address: u64) -> Option<PoolBlock> {
    with(|blocks| blocks.live.get(&address).copied())
}

/// Takes a block out of the table, before its pool can give it to anyone else.
pub(super) fn remove(address: u64) -> Option<PoolBlock> {
    with(|blocks| {
        let block = blocks.live.remove(&address)?;
        blocks.tally(block.device, block.owner).live_bytes -= block.bytes();
        Some(block)
    })
}

/// [`remove`], and out of the ledger too, for a block that no CUDA call frees.
pub(super) fn remove_and_refund(inside: &ReentrancyGuard, address: u64) -> Option<PoolBlock> {
    let block = remove(address)?;
    let released = Released::Block(BlockKey::Address(DevicePtr(address)));
    buffers::release_device(inside, released, ReleaseStep::Whole);
    Some(block)
}

/// Whether the program may hold blocks that the table has lost, to a fork or with their context.
pub fn has_orphans() -> bool {
    HAS_ORPHANS.load(Relaxed)
}

pub fn note_orphans() {
    HAS_ORPHANS.store(true, Relaxed);
}

pub(super) fn start_in_child(child: &Child) {
    BLOCKS.start_afresh(child, Blocks::new());
}
