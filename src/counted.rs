//! What stands in for the next allocator while there is a host limit. Without one, none of it runs.
//! Every function has its libc namesake's contract.

use std::ffi::c_int;
use std::ptr;

use gpumem_resource::heap::{self, ABSURD_BYTES, SMALLEST_SLAB_BYTES, TENSOR_ALIGNMENT};
use gpumem_resource::host_limit::{self, Purpose, Tally, slabs};
use gpumem_sys::kernel::{self, page_bytes};

use crate::next::{self, Pointer};

/// About what an allocator adds to a small block.
const OVERHEAD_BYTES: u64 = 32;
/// A smaller aligned block is more likely an object than a tensor's data.
const SMALLEST_TENSOR_BYTES: usize = 1 << 10;

pub fn install() {
    next::FREE.divert(free);
    next::MALLOC.divert(malloc);
    next::CALLOC.divert(calloc);
    next::REALLOC.divert(realloc);
    next::POSIX_MEMALIGN.divert(posix_memalign);
    next::ALIGNED_ALLOC.divert(aligned_alloc);
    next::MEMALIGN.divert(memalign);
    next::VALLOC.divert(valloc);
    next::PVALLOC.divert(pvalloc);
}

unsafe extern "C" fn malloc(bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, 1, || unsafe { next::MALLOC.real()(bytes) })
}

unsafe extern "C" fn calloc(count: usize, each: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(count.saturating_mul(each), 1, || unsafe { next::CALLOC.real()(count, each) })
}

unsafe extern "C" fn aligned_alloc(alignment: usize, bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, || unsafe { next::ALIGNED_ALLOC.real()(alignment, bytes) })
}

unsafe extern "C" fn memalign(alignment: usize, bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, || unsafe { next::MEMALIGN.real()(alignment, bytes) })
}

unsafe extern "C" fn valloc(bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, page_bytes(), || unsafe { next::VALLOC.real()(bytes) })
}

unsafe extern "C" fn pvalloc(bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, page_bytes(), || unsafe { next::PVALLOC.real()(bytes) })
}

unsafe extern "C" fn posix_memalign(result: *mut Pointer, alignment: usize, bytes: usize) -> c_int {
    let mut status = libc::ENOMEM;
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, || unsafe {
        status = next::POSIX_MEMALIGN.real()(result, alignment, bytes);
        if status == 0 { *result } else { ptr::null_mut() }
    });
    status
}

unsafe extern "C" fn free(block: Pointer) {
    let bytes = size_of_block(block);
    let was_counted = bytes < SMALLEST_SLAB_BYTES as i64 || !slabs::remove(block.addr());
    // SAFETY: the caller's contract.
    unsafe { next::FREE.real()(block) };
    add(if was_counted { -bytes } else { 0 });
}

unsafe extern "C" fn realloc(old: Pointer, bytes: usize) -> Pointer {
    let old_bytes = size_of_block(old);
    let Some(counted_bytes) = admit(bytes.saturating_sub(old_bytes as usize), 1) else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's contract.
    let block = unsafe { next::REALLOC.real()(old, bytes) };
    let freed_bytes = if block.is_null() && bytes != 0 { 0 } else { old_bytes };
    add(size_of_block(block) - freed_bytes - counted_bytes);
    block
}

#[inline(always)]
fn allocate(bytes: usize, alignment: usize, call: impl FnOnce() -> Pointer) -> Pointer {
    if heap::is_slab(bytes, alignment) {
        return allocate_slab(bytes, call);
    }
    let Some(counted_bytes) = admit(bytes, alignment) else { return ptr::null_mut() };
    let block = call();
    add(size_of_block(block) - counted_bytes);
    block
}

#[cold]
fn allocate_slab(bytes: usize, call: impl FnOnce() -> Pointer) -> Pointer {
    let block = call();
    if !block.is_null() && !slabs::add(block.addr(), bytes) {
        // SAFETY: the next allocator has just given it, and nothing else has seen it.
        unsafe { next::FREE.real()(block) };
        kernel::set_errno(libc::ENOMEM);
        return ptr::null_mut();
    }
    block
}

/// How much of the request has been counted, if it may go ahead.
#[inline(always)]
fn admit(bytes: usize, alignment: usize) -> Option<i64> {
    let countdown = &Tally::current().countdown_bytes;
    match countdown.get().checked_sub((bytes as u64).saturating_add(OVERHEAD_BYTES)) {
        Some(left) => countdown.set(left),
        None => return admit_slowly(bytes, alignment),
    }
    Some(0)
}

#[cold]
#[inline(never)]
fn admit_slowly(bytes: usize, alignment: usize) -> Option<i64> {
    let is_tensor = alignment >= TENSOR_ALIGNMENT && bytes >= SMALLEST_TENSOR_BYTES;
    let purpose = if is_tensor { Purpose::Tensor { reused_bytes: 0 } } else { Purpose::Block };
    let counted_bytes = if (1..ABSURD_BYTES).contains(&bytes) {
        host_limit::admit(bytes, purpose)
    } else {
        Some(0)
    };
    Tally::current().was_refused.set(counted_bytes.is_none());
    if counted_bytes.is_none() {
        kernel::set_errno(libc::ENOMEM);
    }
    counted_bytes
}

#[inline(always)]
fn add(bytes: i64) {
    let tally = Tally::current();
    tally.drift_bytes.set(tally.drift_bytes.get() + bytes);
    if tally.drift_bytes.get().unsigned_abs() > tally.batch_bytes.get() {
        host_limit::count(0);
        // Blocks may be larger than was asked, so that the drift runs out before the countdown.
        if bytes > 0 {
            tally.countdown_bytes.set(0);
        }
    }
}

/// `block` is null, or is live and the next allocator's.
#[inline(always)]
fn size_of_block(block: Pointer) -> i64 {
    // SAFETY: as above. Null has size zero.
    unsafe { next::USABLE_SIZE.real()(block) as i64 }
}
