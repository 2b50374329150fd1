//! Answers for those of TensorFlow's allocators that gpumem's pool serves. They take no slab, unless
//! the pool breaks down.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use gpumem_ledger::Context;
use gpumem_pool::Error;
use gpumem_record::{Kind, LimitState, Space};
use gpumem_resource::pool::PoolRequest;
use gpumem_resource::pool::blocks::{self, Owner, PoolBlock};
use gpumem_resource::{Refusal, tensors};
use gpumem_sys::thread::ReentrancyGuard;
use once_cell::sync::OnceCell;

use super::adopt;
use super::symbols::Role;

const MAX_CLIENTS: usize = 128;
/// Like TensorFlow's own allocator, a request waits this long for other threads to free tensors.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_millis(5);
const FAULTS_TO_GIVE_UP: u32 = 4;

/// Each allocator, and whether it is still the object at that address.
static CLIENTS: [(OnceCell<Client>, AtomicBool); MAX_CLIENTS] =
    [const { (OnceCell::new(), AtomicBool::new(true)) }; MAX_CLIENTS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct Client {
    pub this: usize,
    /// Its vtable, in case it is deleted and another kind of allocator gets the address.
    pub class: usize,
    pub device: u32,
    pub context: Context,
    /// The user's own limit, and the one that TensorFlow is told.
    pub users_bytes: Option<u64>,
    pub shown_bytes: u64,
    pub may_retry: bool,
}

/// The first words of `AllocatorStats`.
#[repr(C)]
pub struct Stats {
    count: u64,
    live_bytes: u64,
    peak_bytes: u64,
    largest_bytes: u64,
    limit_bytes: u64,
}

#[inline]
fn clients() -> impl Iterator<Item = (&'static Client, &'static AtomicBool)> {
    let claimed = &CLIENTS[..COUNT.load(Relaxed).min(MAX_CLIENTS)];
    claimed.iter().filter_map(|(client, is_current)| Some((client.get()?, is_current)))
}

pub(super) fn add(client: Client) -> Option<()> {
    CLIENTS.get(COUNT.fetch_add(1, SeqCst))?.0.set(client).ok()
}

pub(super) fn forget(this: usize) {
    clients()
        .filter(|(client, _)| client.this == this)
        .for_each(|(_, is_current)| is_current.store(false, SeqCst));
}

#[inline]
pub fn client(this: usize, class: usize) -> Option<&'static Client> {
    let is_it = |(client, is_current): &(&Client, &AtomicBool)| {
        (client.this, client.class) == (this, class) && is_current.load(Relaxed)
    };
    clients().find(is_it).map(|(client, _)| client)
}

impl Client {
    /// What a question about a tensor returns, or `None` if the allocator itself has that tensor.
    pub fn answer(&self, role: Role, address: u64) -> Option<u64> {
        let inside = ReentrancyGuard::again();
        let read = |field: fn(&PoolBlock) -> u64| blocks::at(address).as_ref().map(field);
        let answer = match role {
            Role::Uncarve => tensors::free(&inside, address).then_some(0),
            Role::SizeOf => read(PoolBlock::bytes),
            Role::RequestedSizeOf => read(|block| block.requested_bytes),
            Role::IdOf => read(|block| block.id),
            Role::ClearStats => {
                blocks::with(|blocks| blocks.tally(self.device, self.owner()).reset_peak());
                return None;
            }
            _ => return None,
        };
        // The allocator would abort at a tensor that it has never seen.
        answer.or(blocks::has_orphans().then_some(0))
    }

    /// Stands in for `BFCAllocator::AllocateRaw`. `None` leaves the request to the allocator itself.
    pub fn carve(&self, alignment: usize, bytes: usize, is_needed: bool) -> Option<usize> {
        let address =
            (bytes > 0).then(|| self.allocate(alignment as u64, bytes as u64, is_needed))?;
        if address.is_none() {
            adopt::decline("the driver keeps failing the pool's calls");
        }
        address.map(|address| address as usize)
    }

    /// Adds the pool's figures to the allocator's own.
    pub fn complete(&self, stats: &mut Stats) {
        let _inside = ReentrancyGuard::again();
        let tally = blocks::with(|blocks| *blocks.tally(self.device, self.owner()));
        stats.count += tally.count;
        stats.live_bytes += tally.live_bytes;
        stats.peak_bytes += tally.peak_bytes;
        stats.largest_bytes = stats.largest_bytes.max(tally.largest_bytes);
        stats.limit_bytes = self.shown_bytes;
    }

    fn owner(&self) -> Owner {
        Owner::Tensors(self.this)
    }

    /// `None` if the pool cannot work at all.
    fn allocate(&self, alignment: u64, bytes: u64, is_needed: bool) -> Option<u64> {
        let (inside, limit_bytes) =
            (ReentrancyGuard::again(), self.users_bytes.unwrap_or(u64::MAX));
        let request = PoolRequest {
            alignment,
            limit_bytes,
            ..PoolRequest::new(self.device, self.context, self.owner(), bytes)
        };
        let (mut faults, mut began) = (0, None);
        loop {
            match tensors::allocate(&inside, request) {
                Ok(address) => return Some(address),
                Err(Error::Fault) => faults += 1,
                Err(_) if !is_needed => return Some(0),
                Err(_)
                    if self.may_retry
                        && began.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
                {
                    std::thread::sleep(RETRY_EVERY)
                }
                Err(_) => break,
            }
            (faults < FAULTS_TO_GIVE_UP).then_some(())?;
        }
        let own_bytes = blocks::with(|blocks| blocks.tally(self.device, self.owner()).live_bytes);
        let users_limit =
            self.users_bytes.map(|bytes| LimitState { bytes, own_bytes, others_bytes: None });
        let refusal = Refusal::new(Space::Device(self.device), bytes);
        Refusal { kind: Kind::Tensor, is_final: true, is_pooled: true, users_limit, ..refusal }
            .enter(&inside);
        Some(0)
    }
}
