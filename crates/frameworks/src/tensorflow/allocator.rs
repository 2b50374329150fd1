//! TensorFlow's allocators: the tensors that they hand out, and the requests that they refuse. JAX has
//! the same ones, and PyTorch's is entered in the same way.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpumem_ledger::{Allocator, Carving, Weight};
use gpumem_record::{FrameworkId, Gauge, Kind, Space};
use gpumem_resource::{Refusal, host_limit, warning};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::Marked;
use gpumem_tracker::sampling::{self, STRIDES};
use gpumem_tracker::supervisor::{self, Context};
use gpumem_tracker::{self as tracker, AllocatorMarks, Source, buffers};

/// The last allocator that took a slab on the host. It lasts as long as the process.
static HOST_ALLOCATOR: AtomicUsize = AtomicUsize::new(0);
/// Whether any of its tensors has gone unlisted, and would pass for a hole.
static HAS_THINNED: AtomicBool = AtomicBool::new(false);

/// A `BFCAllocator`. A method returns `None` if this release lacks its function.
pub trait SlabAllocator {
    fn id(&self) -> Allocator;

    /// Makes the call that was hooked. It returns zero if there is no room.
    fn allocate(&self) -> usize;

    fn size_of(&self, address: usize) -> Option<usize>;

    fn release(&self, address: usize) -> Option<()>;

    fn limit_bytes(&self) -> Option<u64>;
}

/// `BFCAllocator::AllocateRaw`. Whatever large thing it allocates meanwhile is a slab. A request
/// that is not needed is for scratch space that the caller can do without.
#[inline]
pub fn carve(allocator: &impl SlabAllocator, bytes: usize, is_needed: bool) -> usize {
    let (marks, id) = (AllocatorMarks::current(), allocator.id());
    let marked = Marked::new(&marks.slab_allocator, id.0);
    let address = allocator.allocate();
    drop(marked);
    let has_failed = address == 0 && bytes != 0 && is_needed;
    if marks.took_slab.take() || has_failed {
        note_slab(id, allocator.limit_bytes());
    }
    if has_failed {
        fail(Some(id), bytes);
    }
    if address == 0 {
        return 0;
    }
    let (wanted_bytes, bytes) = (bytes, allocator.size_of(address).unwrap_or(bytes));
    if host_limit::is_on()
        && !host_limit::slabs::admit_tensor(address, bytes)
        && allocator.release(address).is_some()
    {
        return 0;
    }
    let padding_bytes = bytes.saturating_sub(wanted_bytes).try_into().unwrap_or(0);
    offer(id, address, bytes, Carving { padding_bytes, is_optional: !is_needed });
    address
}

/// Called before the allocator has the tensor, and may give it to another thread.
#[inline]
pub fn uncarve(address: usize) {
    if let Some(inside) = ReentrancyGuard::enter_cancellable() {
        buffers::free_tensor(&inside, address as u64);
    }
    if host_limit::is_on() {
        host_limit::slabs::release_tensor(address);
    }
}

/// Wraps an allocator that has no slab, so that the CUDA hooks know a tensor when they see one.
pub fn allocate_tensor(bytes: usize, original: impl FnOnce() -> usize) -> usize {
    let marks = AllocatorMarks::current();
    marks.refused.take();
    let marked = Marked::new(&marks.takes_tensor, true);
    let address = original();
    drop(marked);
    if address == 0 && bytes != 0 {
        fail(None, bytes);
    }
    address
}

/// The host's tensors are thinned as its heap blocks are, unless there is a limit to explain.
#[inline]
fn offer(allocator: Allocator, address: usize, bytes: usize, carving: Carving) {
    let thins = allocator.0 == HOST_ALLOCATOR.load(Relaxed) && !host_limit::is_on();
    let stride_bytes = if thins { STRIDES.of(bytes as u64) } else { 0 };
    if let Some(weight) = sampling::sample(bytes, 0, stride_bytes) {
        add(allocator, address, weight, carving);
    } else if !HAS_THINNED.load(Relaxed) {
        HAS_THINNED.store(true, Relaxed);
    }
}

#[inline(never)]
pub(crate) fn add(allocator: Allocator, address: usize, weight: Weight, carving: Carving) {
    let Some(inside) = ReentrancyGuard::enter_cancellable() else { return };
    if let Some(inside) = warning::is_on().then(ReentrancyGuard::again)
        && let Some(space) = space_of(&inside, allocator)
    {
        warning::check(&inside, space, Kind::Carved, weight.block_bytes());
    }
    buffers::add(&inside, address as u64, Source::Slab(allocator, carving), weight);
    supervisor::poll(&inside, Context::Hook);
}

fn space_of(inside: &ReentrancyGuard, allocator: Allocator) -> Option<Space> {
    tracker::with(inside, |tracker| tracker.slabs.space_of(allocator))?
}

#[inline(never)]
pub(crate) fn fail(allocator: Option<Allocator>, bytes: usize) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    // An allocator that never got a slab is known only by what it was refused.
    let refused = AllocatorMarks::current().refused.take();
    let Some(space) = allocator.and_then(|own| space_of(&inside, own)).or(refused) else { return };
    let kind = if allocator.is_some() { Kind::Carved } else { Kind::Tensor };
    let allocator = allocator.filter(|_| space != Space::Host || !HAS_THINNED.load(Relaxed));
    Refusal { kind, allocator, is_final: true, ..Refusal::new(space, bytes as u64) }.enter(&inside);
}

#[cold]
fn note_slab(allocator: Allocator, limit_bytes: Option<u64>) {
    let home = tracker::enter(|tracker| {
        let (space, owner) =
            (tracker.slabs.space_of(allocator)?, tracker.slabs.owner_of(allocator));
        if space == Space::Host {
            HOST_ALLOCATOR.store(allocator.0, Relaxed);
        }
        if let Some(limit_bytes) = limit_bytes {
            let usage = tracker.accounts.usage(space);
            usage.tensor_limit_is_users = tracker.slabs.limit_is_users(allocator);
            // A limit below what the slabs hold is that of one of several allocators, or is misread.
            let is_credible = (usage.levels.get(Gauge::Slabs)..1 << 48).contains(&limit_bytes);
            (usage.tensor_limit_bytes, usage.tensor_limit_owner) =
                (is_credible.then_some(limit_bytes), owner);
        }
        Some((space, owner))
    });
    if let Some(Some((Space::Device(_), Some(FrameworkId::TensorFlow)))) = home {
        super::adopt::note_device_slab();
    }
}
