//! TensorFlow's allocators: the tensors that they hand out, and the requests that they refuse.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpumem_ledger::{Allocator, Weight};
use gpumem_record::{Gauge, Kind, Space};
use gpumem_settings::OnLimit;

use super::Library;
use crate::limit::host::{self, Purpose};
use crate::limit::{self, Refusal, device};
use crate::symbols::Role;
use crate::sys::thread::{self, ReentrancyGuard};
use crate::tracker::{self, Request, Tracker};
use crate::watch;

/// `AllocatorStats` is at most 16 words in the releases tried. The fifth is the limit.
const STATS_WORDS: usize = 128;
const STATS_LIMIT: usize = 4;

/// The last allocator that carved a tensor on the host. It lasts as long as the process.
static HOST_ALLOCATOR: AtomicUsize = AtomicUsize::new(0);
/// Whether any of its tensors has gone unlisted, and would pass for a hole.
static HAS_THINNED: AtomicBool = AtomicBool::new(false);

/// `AllocationAttributes`, as far as gpumem reads it.
#[repr(C)]
pub struct Attributes {
    /// False for scratch space that the caller can do without.
    retry_on_failure: u8,
}

impl Attributes {
    pub fn is_needed(&self) -> bool {
        self.retry_on_failure != 0
    }
}

/// Sets a thread's slot until it is dropped, which a C++ exception does too.
pub(super) struct Marked<T: Copy + 'static>(&'static Cell<T>, T);

impl<T: Copy> Marked<T> {
    pub fn new(slot: &'static Cell<T>, value: T) -> Self {
        Self(slot, slot.replace(value))
    }
}

impl<T: Copy> Drop for Marked<T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// Wraps `BFCAllocator::AllocateRaw`. Whatever large thing it allocates meanwhile is a slab.
pub unsafe extern "C-unwind" fn carve(
    this: usize,
    alignment: usize,
    bytes: usize,
    attributes: &Attributes,
    library: &Library,
    original: unsafe extern "C-unwind" fn(usize, usize, usize, &Attributes) -> usize,
) -> usize {
    let thread = thread::current();
    let marked = Marked::new(&thread.slab_allocator, this);
    // SAFETY: these are the arguments that TensorFlow passed.
    let mut address = unsafe { original(this, alignment, bytes, attributes) };
    drop(marked);
    let has_failed = address == 0 && bytes != 0 && attributes.is_needed();
    // SAFETY: `this` is an allocator of this library, which is no longer inside `AllocateRaw`.
    unsafe {
        if thread.took_slab.take() || has_failed {
            note_limit(library, this);
        }
        if address != 0 {
            let size = library.hooked::<unsafe extern "C" fn(usize, usize) -> usize>(Role::SizeOf);
            let bytes = size.map_or(bytes, |size| size(this, address));
            let release =
                library.hooked::<unsafe extern "C-unwind" fn(usize, usize)>(Role::Uncarve);
            match release.filter(|_| !is_within_limits(Allocator(this), bytes)) {
                Some(release) => release(this, std::mem::take(&mut address)),
                None => offer(Allocator(this), address, bytes),
            }
        }
    }
    if has_failed {
        fail(Some(Allocator(this)), bytes);
    }
    address
}

/// The entry goes first: once the allocator has the tensor, another thread may be given it.
pub fn uncarve(address: usize) {
    let removed = tracker::enter(|tracker| tracker.remove_tensor(address as u64));
    if let Some(Some((Space::Host, bytes))) = removed.filter(|_| host::is_on()) {
        host::count(-(bytes as i64));
    }
}

/// The limits that are held against tensors and not against their slabs.
fn is_within_limits(allocator: Allocator, bytes: usize) -> bool {
    let only_warns = limit::on_limit() == OnLimit::Warn && device::is_on();
    let describe = |tracker: &mut Tracker| {
        let space = tracker.slabs.space_of(allocator)?;
        Some((space, tracker.accounts.levels(space).used_free_in_slabs()))
    };
    match (only_warns || host::is_on()).then(|| tracker::enter(describe)?).flatten() {
        Some((Space::Host, reused_bytes)) if host::is_on() => {
            let counted_bytes = host::admit(bytes, Purpose::Tensor { reused_bytes });
            counted_bytes
                .inspect(|&counted| {
                    if counted == 0 {
                        host::count(bytes as i64)
                    }
                })
                .is_some()
        }
        Some((space, _)) if only_warns => {
            ReentrancyGuard::enter()
                .iter()
                .for_each(|inside| device::check_inside(inside, space, Kind::Carved, bytes as u64));
            true
        }
        _ => true,
    }
}

/// Wraps an allocator that has no slab, so that the CUDA hooks know a tensor when they see one.
pub unsafe extern "C-unwind" fn allocate_tensor(
    this: usize,
    alignment: usize,
    bytes: usize,
    _: usize,
    _: &Library,
    original: unsafe extern "C-unwind" fn(usize, usize, usize) -> usize,
) -> usize {
    let thread = thread::current();
    thread.refused.take();
    let marked = Marked::new(&thread.in_tensor_allocator, true);
    // SAFETY: these are the arguments that TensorFlow passed.
    let address = unsafe { original(this, alignment, bytes) };
    drop(marked);
    if address == 0 && bytes != 0 {
        fail(None, bytes);
    }
    address
}

/// The host's tensors are thinned as its heap blocks are, unless a limit must count each.
#[inline]
fn offer(allocator: Allocator, address: usize, bytes: usize) {
    let thins = allocator.0 == HOST_ALLOCATOR.load(Relaxed) && !host::is_on();
    let stride_bytes = if thins { tracker::STRIDES.of(bytes as u64) } else { 0 };
    if let Some(weight) = thread::current().sample(bytes, 0, stride_bytes) {
        add(allocator, address, weight);
    } else if !HAS_THINNED.load(Relaxed) {
        HAS_THINNED.store(true, Relaxed);
    }
}

#[inline(never)]
fn add(allocator: Allocator, address: usize, weight: Weight) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let space = tracker::with_stack(&inside, |tracker, stack| {
        let space = tracker.slabs.space_of(allocator)?;
        let request = Request { space, kind: Kind::Carved, stack };
        let charge = tracker.charge(request, weight, None);
        tracker.add_tensor(address as u64, charge);
        Some(space)
    });
    if space == Some(Some(Space::Host)) {
        HOST_ALLOCATOR.store(allocator.0, Relaxed);
        // A process that uses a device has a thread for this.
        watch::poll(&inside);
    }
}

#[inline(never)]
fn fail(allocator: Option<Allocator>, bytes: usize) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let known = || tracker::with(&inside, |tracker| tracker.slabs.space_of(allocator?))?;
    // An allocator that never got a slab is known only by what it was refused.
    let refused = inside.thread.refused.take();
    let Some(space) = known().or(refused) else { return };
    let kind = if allocator.is_some() { Kind::Carved } else { Kind::Tensor };
    let allocator = allocator.filter(|_| space != Space::Host || !HAS_THINNED.load(Relaxed));
    Refusal { kind, allocator, is_final: true, ..Refusal::new(space, bytes as u64) }.enter(&inside);
}

/// # Safety
/// `this` is a `BFCAllocator` of `library`, whose lock this thread does not hold.
unsafe fn note_limit(library: &Library, this: usize) -> Option<()> {
    let mut stats = [0u64; STATS_WORDS];
    // SAFETY: the result is returned through a hidden first argument, and needs no destructor.
    unsafe {
        library.hooked::<unsafe extern "C" fn(*mut u64, usize)>(Role::Stats)?(
            stats.as_mut_ptr(),
            this,
        )
    };
    tracker::enter(|tracker| {
        let space = tracker.slabs.space_of(Allocator(this))?;
        let usage = tracker.accounts.usage(space);
        usage.tensor_limit_is_users = tracker.slabs.limit_is_users(Allocator(this));
        // A limit below what the slabs hold is that of one of several allocators, or is misread.
        let is_credible = |limit: &u64| (usage.levels.get(Gauge::Slabs)..1 << 48).contains(limit);
        usage.tensor_limit_bytes = Some(stats[STATS_LIMIT]).filter(is_credible);
        Some(())
    })?
}
