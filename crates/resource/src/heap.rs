//! Heap blocks that have left the hooks' fast path.

use gpumem_cuda::CudaCalls;
use gpumem_ledger::{Charge, Weight};
use gpumem_record::{Kind, Space};
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{kernel, own_heap};
use gpumem_tracker::sampling::{self, STRIDES};
use gpumem_tracker::supervisor::{self, Context};
use gpumem_tracker::{
    self as tracker, AllocatorMarks, Request, Source, buffers, config, store_watch,
};

use crate::Refusal;
use crate::host_limit::Tally;

/// What a framework allocates with at least this alignment is a tensor, or a slab for tensors.
pub const TENSOR_ALIGNMENT: usize = 32;
pub const SMALLEST_SLAB_BYTES: usize = 1 << 20;
/// A request this large is an overflow or a test, and not a shortage.
pub const ABSURD_BYTES: usize = 1 << 56;

#[inline(always)]
pub fn is_slab(bytes: usize, alignment: usize) -> bool {
    alignment >= TENSOR_ALIGNMENT
        && bytes >= SMALLEST_SLAB_BYTES
        && AllocatorMarks::slab_owner().is_some()
        && !CudaCalls::any()
}

/// Samples a new block, which takes the place of `old`.
#[inline(never)]
pub fn offer(address: usize, bytes: usize, alignment: usize, old: Option<Charge>) {
    let is_programs = !thread::current().is_inside();
    match is_programs.then(|| sample(bytes, STRIDES.of(bytes as u64))).flatten() {
        Some(weight) => record(address, bytes, alignment, weight, old),
        None => _ = old.and_then(|old| tracker::enter(|tracker| tracker.accounts.refund(old))),
    }
}

#[inline(always)]
fn record(address: usize, bytes: usize, alignment: usize, weight: Weight, old: Option<Charge>) {
    let Some(inside) = ReentrancyGuard::enter_cancellable() else { return };
    let kind = if is_slab(bytes, alignment) { Kind::Slab } else { Kind::Block };
    let is_resized = old.is_some();
    let wants_service = if kind == Kind::Block && !is_resized {
        buffers::add(
            &inside,
            address as u64,
            Source::Heap { is_aligned: alignment >= TENSOR_ALIGNMENT },
            weight,
        )
    } else {
        let wants_service = tracker::with_stack(&ReentrancyGuard::again(), |tracker, stack| {
            let charge = tracker.charge(Request { space: Space::Host, kind, stack }, weight, old);
            tracker.add_block(address, charge);
            if kind == Kind::Slab {
                tracker.add_slab_range(address as u64, bytes as u64);
            }
            tracker.wants_service()
        });
        wants_service == Some(true)
    };
    if wants_service {
        supervisor::start_service_if_safe(&inside);
    }
    if !is_resized {
        supervisor::poll(&inside, Context::Hook);
    }
}

/// Called before a block that may be in the ledger is freed.
#[inline]
pub fn release(address: usize) {
    let Some(inside) = ReentrancyGuard::enter_cancellable() else { return };
    note_if_watched(address, None);
    supervisor::poll(&inside, Context::Hook);
    if buffers::free_block(&inside, address as u64) {
        supervisor::start_service_if_safe(&inside);
    }
}

/// A container that outgrows its block shows the line that stores into it.
#[inline]
fn note_if_watched(address: usize, new_bytes: Option<u64>) {
    if store_watch::is_watched(address) {
        tracker::with(&ReentrancyGuard::again(), |own| own.release_watched(address, new_bytes));
    }
}

/// Makes a call to `realloc`, which returns the new address, or zero.
#[inline]
pub fn resize(old: usize, bytes: usize, call: impl FnOnce() -> usize) -> usize {
    if let Some(inside) = ReentrancyGuard::enter_cancellable() {
        // The thread may wait for a search. After the call, the block's owner would not point to it.
        supervisor::poll(&inside, Context::Hook);
        note_if_watched(old, Some(bytes as u64));
    }
    let (charge, address) = (tracker::enter(|tracker| tracker.take_block(old)).flatten(), call());
    if address != 0 {
        offer(address, bytes, 1, charge);
        return address;
    }
    if let Some(charge) = charge {
        // A size of zero frees the block. Otherwise the call failed and left it alone.
        tracker::enter(|tracker| match bytes {
            0 => tracker.accounts.refund(charge),
            _ => tracker.add_block(old, charge),
        });
    }
    note_refusal(bytes);
    address
}

/// Notes a request that returned nothing, if that was for want of memory.
#[cold]
#[inline(never)]
pub fn note_refusal(bytes: usize) {
    let is_shortage = kernel::errno() == libc::ENOMEM && (1..ABSURD_BYTES).contains(&bytes);
    let is_tracked = config::get().is_some_and(|config| config.settings.track_host);
    let is_news = !Tally::current().was_refused.take() && !CudaCalls::any();
    if let Some(inside) = ReentrancyGuard::enter().filter(|_| is_shortage && is_tracked && is_news)
    {
        Refusal::new(Space::Host, bytes as u64).enter_unless_retried(&inside);
    }
}

/// Whether to record a block of host memory, and at what weight.
#[inline]
pub(crate) fn sample(bytes: usize, stride_bytes: u64) -> Option<Weight> {
    let settings = &config::get()?.settings;
    if !settings.track_host {
        sampling::stop();
        return None;
    }
    let weight = sampling::sample(bytes, settings.sample_bytes, stride_bytes);
    weight.filter(|_| !CudaCalls::any() && !own_heap::is_exhausted())
}
