//! Decides, as TensorFlow makes the allocator for a GPU, whether gpumem's pool will serve it.

use gpumem_cuda::driver::{self, InContext};
use gpumem_cuda::known;
use gpumem_ledger::{Allocator, Context};
use gpumem_record::Space;
use gpumem_resource::{device_limit, pool};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::{Marked, ZeroedOption};
use gpumem_tracker::{self as tracker, AllocatorMarks, config};
use parking_lot::Once;

use super::options::{self, GpuOptions};
use super::pooled::{self, Client};

static SAID: Once = Once::new();

const PROBE_BYTES: usize = 256;

const UNKNOWN: &str = "this TensorFlow makes its allocator in a way unknown to gpumem";

/// A `BFCAllocator` that has just been constructed, and that nothing uses yet.
#[derive(Clone, Copy)]
pub struct NewAllocator {
    pub this: usize,
    /// Its vtable.
    pub class: usize,
    pub limit_bytes: u64,
}

/// The `SubAllocator` that an allocator takes its slabs from.
pub trait SlabSource {
    /// The slab's address and size.
    fn take(&self, bytes: usize) -> Option<(usize, usize)>;

    fn give(&self, slab: (usize, usize));
}

gpumem_sys::thread_state! {
    struct Construction {
        options: ZeroedOption<GpuOptions>,
    }
}

/// Sees `GPUProcessState::GetGPUAllocator`, which constructs the allocator on the same thread.
/// `serialize` gives its `GPUOptions`.
pub fn note_options(serialize: impl FnOnce() -> Option<Vec<u8>>, number: usize) {
    let Some(_inside) = ReentrancyGuard::enter() else { return };
    match serialize().and_then(|message| options::decode(&message, number)) {
        Some(options) => Construction::current().options.set(options),
        None => drop(Construction::current().options.take()),
    }
}

/// Follows the constructor of `GPUBFCAllocator`.
pub fn constructed<S: SlabSource>(
    allocator: NewAllocator,
    find_source: impl FnOnce() -> Option<S>,
) {
    let this = allocator.this;
    pooled::forget(this);
    let options = Construction::current().options.take();
    let obstacle = match options {
        None => Some(UNKNOWN),
        Some(options) if options.chooses_allocator => {
            Some("an allocator was chosen, as by TF_GPU_ALLOCATOR")
        }
        Some(options) if options.is_timestamped => Some("TensorFlow's timestamped_allocator is on"),
        Some(_) => None,
    };
    if let Some(options) = options.filter(|_| obstacle.is_none()) {
        tracker::enter(|tracker| {
            tracker.slabs.set_poolable(Allocator(this), options.limit_is_users)
        });
    }
    // The async allocator's tensors reach the pool through the driver's hooks.
    let is_async =
        std::env::var_os("TF_GPU_ALLOCATOR").is_some_and(|name| name == "cuda_malloc_async");
    if pool::is_on() && !is_async {
        let outcome = obstacle.map_or(options.ok_or(UNKNOWN), Err);
        outcome
            .and_then(|options| adopt(allocator, &find_source().ok_or(UNKNOWN)?, options))
            .unwrap_or_else(decline);
    }
}

fn adopt(
    allocator: NewAllocator,
    source: &impl SlabSource,
    options: GpuOptions,
) -> Result<(), &'static str> {
    let NewAllocator { this, class, limit_bytes } = allocator;
    let (device, context) = probe(this, source)?;
    let (inside, space) = (ReentrancyGuard::enter().ok_or(UNKNOWN)?, Space::Device(device));
    let users_bytes = options.limit_is_users.then_some(limit_bytes);
    pool::add_allocator(&inside, device, users_bytes.unwrap_or(u64::MAX))
        .ok_or("the driver does not answer")?;
    let free_bytes = InContext::enter(context).and_then(|_current| driver::free_bytes(space));
    let on_device = free_bytes.map(|bytes| bytes.saturating_sub(pool::headroom_bytes()));
    let under_cap = device_limit::view(&inside, device, u64::MAX).map(|limit| limit.free_bytes());
    let shown_bytes =
        users_bytes.or(on_device.into_iter().chain(under_cap).min()).unwrap_or(limit_bytes);
    tracker::with(&inside, |tracker| {
        let usage = tracker.accounts.usage(space);
        usage.tensor_limit_bytes =
            users_bytes.map(|bytes| bytes.saturating_add(usage.tensor_limit_bytes.unwrap_or(0)));
        usage.tensor_limit_is_users = Some(options.limit_is_users);
    });

    let client = Client {
        this,
        class,
        device,
        context,
        users_bytes,
        shown_bytes,
        may_retry: options.may_retry,
    };
    pooled::add(client).ok_or("there are too many logical GPUs")
}

/// Takes a tiny slab and gives it back, so that the CUDA hooks see whose memory it is.
fn probe(this: usize, source: &impl SlabSource) -> Result<(u32, Context), &'static str> {
    let marks = AllocatorMarks::current();
    let marked = Marked::new(&marks.slab_allocator, this);
    let slab = source.take(PROBE_BYTES);
    drop((marked, marks.took_slab.take()));
    source.give(slab.ok_or("the GPU has no memory free")?);
    match tracker::enter(|tracker| tracker.slabs.space_of(Allocator(this))).flatten() {
        Some(Space::Device(device)) => Ok((device, known::primary_context(device).ok_or(UNKNOWN)?)),
        Some(_) => Err("they are in unified memory"),
        None => Err(UNKNOWN),
    }
}

/// An allocator that the pool serves takes no slab. One that does, with no reason given, was made
/// where no hook saw it.
pub(super) fn note_device_slab() {
    if pool::is_on() && !SAID.state().done() {
        decline(UNKNOWN);
    }
}

/// Says once why tensors do not come from the pool.
pub fn decline(reason: &str) {
    let (inside, sentence) = (
        ReentrancyGuard::again(),
        format!("GPUMEM_POOL does not serve TensorFlow's tensors: {reason}"),
    );
    tracker::with(&inside, |tracker| tracker.note_gap(&format!("{sentence}.")));
    SAID.call_once(|| config::warn(&sentence));
}
