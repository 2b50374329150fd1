//! The heap hooks. The usual allocation subtracts from a counter and the usual `free` reads one
//! bit; then each jumps to the next allocator. Every function has its libc namesake's contract.

use std::ffi::{c_int, c_void};
use std::ptr;

use gpumem_ledger::{Charge, Weight};
use gpumem_record::{Kind, Space};

use super::{bootstrap, next};
use crate::config;
use crate::limit::{self, Refusal};
use crate::sys::kernel::{self, PAGE_BYTES};
use crate::sys::thread::{self, ReentrancyGuard, Thread};
use crate::sys::{filter, own_heap};
use crate::tracker::{self, Request};
use crate::watch::{self, saver};

type Block = *mut c_void;

/// What TensorFlow allocates with at least this alignment is a tensor, or a slab for tensors.
pub(super) const TENSOR_ALIGNMENT: usize = 32;
/// The forms of `operator new` may lie between it and the hook.
const NEW_FRAMES: usize = 2;
const SMALLEST_SLAB_BYTES: usize = 1 << 20;
/// A request this large is an overflow or a test, and not a shortage.
pub(super) const ABSURD_BYTES: usize = 1 << 56;

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(bytes: usize) -> Block {
    start_cache_line();
    // SAFETY: the caller's contract.
    allocate(bytes, 1, move || unsafe { next::MALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, each: usize) -> Block {
    // SAFETY: the caller's contract.
    allocate(count.saturating_mul(each), 1, move || unsafe { next::CALLOC.get()(count, each) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aligned_alloc(alignment: usize, bytes: usize) -> Block {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, move || unsafe { next::ALIGNED_ALLOC.get()(alignment, bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memalign(alignment: usize, bytes: usize) -> Block {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, move || unsafe { next::MEMALIGN.get()(alignment, bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn valloc(bytes: usize) -> Block {
    // SAFETY: the caller's contract.
    allocate(bytes, PAGE_BYTES, move || unsafe { next::VALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvalloc(bytes: usize) -> Block {
    let rounded = bytes.checked_next_multiple_of(PAGE_BYTES).unwrap_or(usize::MAX);
    // SAFETY: the caller's contract.
    allocate(rounded, PAGE_BYTES, move || unsafe { next::PVALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut Block, alignment: usize, bytes: usize) -> c_int {
    if thread::passes_over(bytes) {
        // SAFETY: the caller's contract.
        return unsafe { next::POSIX_MEMALIGN.get()(result, alignment, bytes) };
    }
    let mut status = 0;
    let block = allocate_slowly(bytes, alignment, || {
        let mut block = ptr::null_mut();
        // SAFETY: the caller's contract.
        status = unsafe { next::POSIX_MEMALIGN.get()(&mut block, alignment, bytes) };
        block
    });
    if status == 0 {
        // SAFETY: the caller's contract.
        unsafe { result.write(block) };
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Block) {
    start_cache_line();
    // SAFETY: the caller's contract.
    unsafe { if may_be_listed(block) { free_slowly(block) } else { next::FREE.get()(block) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: Block, bytes: usize) -> Block {
    let is_plain = !may_be_listed(old) && thread::passes_over(bytes);
    // SAFETY: the caller's contract.
    unsafe {
        if is_plain { next::REALLOC.get()(old, bytes) } else { reallocate_slowly(old, bytes) }
    }
}

/// glibc's own calls `realloc`, so forwarding to it would count the block twice.
#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(old: Block, count: usize, each: usize) -> Block {
    let Some(bytes) = count.checked_mul(each) else {
        kernel::set_errno(libc::ENOMEM);
        return ptr::null_mut();
    };
    // SAFETY: the caller's contract.
    unsafe { programs_realloc(old, bytes) }
}

/// The first `realloc` in the process. That is another allocator's if it comes before gpumem but
/// has no `reallocarray`. The compiler would bind a plain call to gpumem's own.
#[unsafe(naked)]
unsafe extern "C" fn programs_realloc(old: Block, bytes: usize) -> Block {
    std::arch::naked_asm!("jmp qword ptr [rip + realloc@GOTPCREL]")
}

/// Aligns the function that it begins, so that the processor fetches its usual path at once.
#[inline(always)]
fn start_cache_line() {
    // SAFETY: at most it adds instructions that do nothing.
    unsafe { std::arch::asm!(".p2align 6", options(nomem, nostack, preserves_flags)) }
}

#[inline(always)]
fn may_be_listed(block: Block) -> bool {
    filter::may_hold(block.addr()) || bootstrap::readable_bytes(block).is_some()
}

#[inline(always)]
fn allocate(bytes: usize, alignment: usize, call: impl FnOnce() -> Block) -> Block {
    if thread::passes_over(bytes) { call() } else { allocate_slowly(bytes, alignment, call) }
}

#[cold]
#[inline(never)]
extern "C" fn allocate_slowly(
    bytes: usize,
    alignment: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if (!next::ready() || thread::current().reporting.get())
        && let Some(block) = bootstrap::allocate(bytes, alignment)
    {
        return block;
    }
    let block = call();
    if block.is_null() {
        note_refusal(bytes)
    } else {
        offer(block, bytes, alignment, None)
    }
    block
}

/// The entry goes first: once the allocator has the block, another thread may be given it.
#[cold]
#[inline(never)]
unsafe extern "C" fn free_slowly(block: Block) {
    if block.is_null() || bootstrap::readable_bytes(block).is_some() {
        return;
    }
    let slab_bytes = ReentrancyGuard::enter().and_then(|inside| {
        watch::poll(&inside);
        let (slab_bytes, wants_saver) = tracker::with(&inside, |tracker| {
            let charge = tracker.take_block(block.addr())?;
            let slab_bytes =
                (tracker.accounts.kind_of(&charge) == Some(Kind::Slab)).then(|| charge.bytes());
            tracker.accounts.refund(charge);
            slab_bytes.inspect(|_| tracker.slabs.remove_range(block.addr() as u64));
            Some((slab_bytes, saver::is_wanted(tracker)))
        })??;
        if wants_saver {
            saver::start_if_safe(&inside);
        }
        slab_bytes
    });
    // The host limit did not count the slab, and is about to count its release.
    slab_bytes.into_iter().for_each(|bytes| limit::host::count(bytes as i64));
    // SAFETY: the caller's contract.
    unsafe { next::FREE.get()(block) }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn reallocate_slowly(old: Block, bytes: usize) -> Block {
    let early_bytes = bootstrap::readable_bytes(old);
    if old.is_null() || early_bytes.is_some() {
        // SAFETY: the caller's contract, which `realloc` shares with `malloc` for a null block.
        let block =
            allocate_slowly(bytes, 1, || unsafe { next::REALLOC.get()(ptr::null_mut(), bytes) });
        if let Some(readable) = early_bytes.filter(|_| !block.is_null()) {
            // SAFETY: both ranges are valid for this many bytes.
            unsafe { block.copy_from(old, bytes.min(readable)) };
        }
        return block;
    }
    next::ready();
    let charge = tracker::enter(|tracker| tracker.take_block(old.addr())).flatten();
    // SAFETY: the caller's contract.
    let block = unsafe { next::REALLOC.get()(old, bytes) };
    if !block.is_null() {
        offer(block, bytes, 1, charge);
        return block;
    }
    if let Some(charge) = charge {
        // A size of zero frees the block. Otherwise the call failed and left it alone.
        tracker::enter(|tracker| match bytes {
            0 => tracker.accounts.refund(charge),
            _ => tracker.add_block(old.addr(), charge),
        });
    }
    note_refusal(bytes);
    block
}

/// Samples a new block, which takes the place of `old`.
#[inline(never)]
fn offer(block: Block, bytes: usize, alignment: usize, old: Option<Charge>) {
    let (thread, stride_bytes) = (thread::current(), tracker::STRIDES.of(bytes as u64));
    match (!thread.is_inside()).then(|| sample(thread, bytes, stride_bytes)).flatten() {
        Some(weight) => record(block, bytes, alignment, weight, old),
        None => _ = old.and_then(|old| tracker::enter(|tracker| tracker.refund(Some(old)))),
    }
}

#[inline(always)]
fn record(block: Block, bytes: usize, alignment: usize, weight: Weight, old: Option<Charge>) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let needs = tracker::with_stack(&inside, |tracker, stack| {
        let mut callers = stack.frames().iter().take(NEW_FRAMES + 1);
        let kind = match () {
            _ if is_slab(bytes, alignment) => Kind::Slab,
            _ if alignment >= TENSOR_ALIGNMENT
                && callers.any(|frame| tracker.modules.is_tensorflows(frame)) =>
            {
                Kind::Tensor
            }
            _ => Kind::Block,
        };
        let charge = tracker.charge(Request { space: Space::Host, kind, stack }, weight, old);
        tracker.add_block(block.addr(), charge);
        if kind == Kind::Slab {
            tracker.add_slab_range(block.addr() as u64, bytes as u64);
        }
        (watch::needs_trimmer(tracker, stack), saver::is_wanted(tracker))
    });
    if let Some((true, _)) = needs {
        watch::background::start();
    }
    if let Some((_, true)) = needs {
        saver::start_if_safe(&inside);
    }
    watch::poll(&inside);
}

#[inline(always)]
pub(super) fn is_slab(bytes: usize, alignment: usize) -> bool {
    alignment >= TENSOR_ALIGNMENT
        && bytes >= SMALLEST_SLAB_BYTES
        && thread::current().slab_allocator.get() != 0
}

/// Notes a request that returned nothing, if that was for want of memory.
#[cold]
#[inline(never)]
fn note_refusal(bytes: usize) {
    let thread = thread::current();
    let is_shortage = kernel::errno() == libc::ENOMEM && (1..ABSURD_BYTES).contains(&bytes);
    let is_tracked = config::get().is_some_and(|config| config.settings.track_host);
    let is_news = !thread.tally.was_refused.take() && !thread.in_cuda_call();
    if let Some(inside) = ReentrancyGuard::enter().filter(|_| is_shortage && is_tracked && is_news)
    {
        Refusal::new(Space::Host, bytes as u64).enter_unless_tensorflows(&inside);
    }
}

/// Whether to record a block of host memory, and at what weight.
#[inline]
pub(super) fn sample(thread: &Thread, bytes: usize, stride_bytes: u64) -> Option<Weight> {
    let settings = &config::get()?.settings;
    if !settings.track_host {
        thread.stop_sampling();
        return None;
    }
    let weight = thread.sample(bytes, settings.sample_bytes, stride_bytes);
    weight.filter(|_| !thread.in_cuda_call() && !own_heap::is_exhausted())
}
