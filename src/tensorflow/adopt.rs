//! Decides, as TensorFlow makes the allocator for a GPU, whether gpumem's pool will serve it.

use std::sync::Once;

use gpumem_ledger::{Allocator, Context};
use gpumem_record::Space;

use super::Library;
use super::allocator::Marked;
use super::options;
use super::pooled::{self, Client};
use crate::driver::{self, InContext};
use crate::sys::thread::{self, GpuOptions, ReentrancyGuard};
use crate::sys::{loader, memory};
use crate::{config, limit, pool, tracker};

/// How the mangled names of `SubAllocator::Alloc` and `Free` end.
const TAKE: &[u8] = b"5AllocEmmPm";
const GIVE: &[u8] = b"4FreeEPvm";
/// Both are among this many first entries of the vtable, the second right after the first.
const SEARCHED_SLOTS: usize = 4;
const PROBE_BYTES: usize = 256;

const UNKNOWN: &str = "this TensorFlow makes its allocator in a way unknown to gpumem";

/// Sees `GPUProcessState::GetGPUAllocator`, which constructs the allocator on the same thread.
///
/// # Safety
/// `options` is a `GPUOptions` of this library.
pub unsafe fn note_options(library: &Library, options: usize, number: usize) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    // SAFETY: the caller's contract.
    match unsafe { options::read(library, options, number) } {
        Some(options) => inside.thread.gpu_options.set(options),
        None => drop(inside.thread.gpu_options.take()),
    }
}

/// Wraps the constructor of `GPUBFCAllocator`.
pub unsafe extern "C-unwind" fn construct(
    this: usize,
    source: &usize,
    limit_bytes: u64,
    name: usize,
    settings: usize,
    original: unsafe extern "C-unwind" fn(usize, *const usize, u64, usize, usize),
) {
    // The `unique_ptr` is emptied by the call.
    let (slab_source, source) = (*source, std::ptr::from_ref(source));
    // SAFETY: these are the arguments that TensorFlow passed.
    unsafe { original(this, source, limit_bytes, name, settings) };
    pooled::forget(this);
    let options = thread::current().gpu_options.take();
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
        // SAFETY: the allocator has just taken this source over, and nothing uses either yet.
        outcome
            .and_then(|options| unsafe { adopt(this, slab_source, limit_bytes, options) })
            .unwrap_or_else(decline);
    }
}

/// # Safety
/// `this` is a new `BFCAllocator`, and `source` its `SubAllocator`.
unsafe fn adopt(
    this: usize,
    source: usize,
    limit_bytes: u64,
    options: GpuOptions,
) -> Result<(), &'static str> {
    // SAFETY: the caller's contract.
    let (device, context) = unsafe { probe(this, source) }?;
    let (inside, space) = (ReentrancyGuard::enter().ok_or(UNKNOWN)?, Space::Device(device));
    let users_bytes = options.limit_is_users.then_some(limit_bytes);
    pool::add_allocator(&inside, device, users_bytes.unwrap_or(u64::MAX))
        .ok_or("the driver does not answer")?;
    let free_bytes = InContext::new(context).and_then(|_current| driver::free_bytes(space));
    let on_device = free_bytes.map(|bytes| bytes.saturating_sub(pool::headroom_bytes()));
    let under_cap = limit::device::view(&inside, device, u64::MAX).map(|limit| limit.free_bytes());
    let shown_bytes =
        users_bytes.or(on_device.into_iter().chain(under_cap).min()).unwrap_or(limit_bytes);
    tracker::with(&inside, |tracker| {
        let usage = tracker.accounts.usage(space);
        usage.tensor_limit_bytes =
            users_bytes.map(|bytes| bytes.saturating_add(usage.tensor_limit_bytes.unwrap_or(0)));
        usage.tensor_limit_is_users = Some(options.limit_is_users);
    });
    // SAFETY: the caller's contract.
    let class = unsafe { memory::read(this) };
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
///
/// # Safety
/// As for [`adopt`].
unsafe fn probe(this: usize, source: usize) -> Result<(u32, Context), &'static str> {
    // SAFETY: the caller's contract. Each function is known by its name, which gives its type.
    unsafe {
        let slot = |index: usize| memory::read::<usize>(memory::read::<usize>(source) + 8 * index);
        let (take, give) = ReentrancyGuard::enter()
            .and_then(|_inside| {
                (0..SEARCHED_SLOTS).find_map(|at| {
                    loader::named(slot(at), TAKE)
                        .and_then(|take| Some((take, loader::named(slot(at + 1), GIVE)?)))
                })
            })
            .ok_or(UNKNOWN)?;
        let take: unsafe extern "C-unwind" fn(usize, usize, usize, &mut usize) -> usize =
            loader::as_function(take);
        let (thread, mut bytes) = (thread::current(), PROBE_BYTES);
        let marked = Marked::new(&thread.slab_allocator, this);
        let slab = take(source, PROBE_BYTES, PROBE_BYTES, &mut bytes);
        drop((marked, thread.took_slab.take()));
        if slab == 0 {
            return Err("the GPU has no memory free");
        }
        loader::as_function::<unsafe extern "C-unwind" fn(usize, usize, usize)>(give)(
            source, slab, bytes,
        );
    }
    let found = tracker::enter(|tracker| match tracker.slabs.space_of(Allocator(this))? {
        Space::Device(device) => Some(Ok((device, *tracker.primary_contexts.get(&device)?))),
        _ => Some(Err("they are in unified memory")),
    });
    found.flatten().unwrap_or(Err(UNKNOWN))
}

/// Says once why tensors do not come from the pool.
pub fn decline(reason: &str) {
    static SAID: Once = Once::new();
    let (inside, sentence) = (
        ReentrancyGuard::again(),
        format!("GPUMEM_POOL does not serve TensorFlow's tensors: {reason}"),
    );
    tracker::with(&inside, |tracker| tracker.note_gap(&format!("{sentence}.")));
    SAID.call_once(|| config::warn(&sentence));
}
