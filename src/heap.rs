//! The heap hooks. The usual allocation subtracts from a counter and the usual `free` reads one
//! bit; then each jumps to the next allocator. Every function has its libc namesake's contract.

use std::ffi::c_int;
use std::ptr;

use gpumem_resource::heap;
use gpumem_sys::arch::start_cache_line;
use gpumem_sys::kernel::{self, page_bytes};
use gpumem_sys::{filter, thread};

use crate::bootstrap;
use crate::next::{self, Pointer};

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(bytes: usize) -> Pointer {
    start_cache_line();
    // SAFETY: the caller's contract.
    allocate(bytes, 1, move || unsafe { next::MALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, each: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(count.saturating_mul(each), 1, move || unsafe { next::CALLOC.get()(count, each) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aligned_alloc(alignment: usize, bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, move || unsafe { next::ALIGNED_ALLOC.get()(alignment, bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memalign(alignment: usize, bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, alignment, move || unsafe { next::MEMALIGN.get()(alignment, bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn valloc(bytes: usize) -> Pointer {
    // SAFETY: the caller's contract.
    allocate(bytes, page_bytes(), move || unsafe { next::VALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvalloc(bytes: usize) -> Pointer {
    let rounded = bytes.checked_next_multiple_of(page_bytes()).unwrap_or(usize::MAX);
    // SAFETY: the caller's contract.
    allocate(rounded, page_bytes(), move || unsafe { next::PVALLOC.get()(bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut Pointer, alignment: usize, bytes: usize) -> c_int {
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
unsafe extern "C" fn free(block: Pointer) {
    start_cache_line();
    // SAFETY: the caller's contract.
    unsafe { if may_be_listed(block) { free_slowly(block) } else { next::FREE.get()(block) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: Pointer, bytes: usize) -> Pointer {
    let is_plain = !may_be_listed(old) && thread::passes_over(bytes);
    // SAFETY: the caller's contract.
    unsafe {
        if is_plain { next::REALLOC.get()(old, bytes) } else { reallocate_slowly(old, bytes) }
    }
}

/// glibc's own calls `realloc`, so forwarding to it would count the block twice.
#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(old: Pointer, count: usize, each: usize) -> Pointer {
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
unsafe extern "C" fn programs_realloc(old: Pointer, bytes: usize) -> Pointer {
    gpumem_sys::jump_to_global!("realloc")
}

#[inline(always)]
fn may_be_listed(block: Pointer) -> bool {
    filter::may_hold(block.addr()) || bootstrap::readable_bytes(block).is_some()
}

#[inline(always)]
fn allocate(bytes: usize, alignment: usize, call: impl FnOnce() -> Pointer) -> Pointer {
    if thread::passes_over(bytes) { call() } else { allocate_slowly(bytes, alignment, call) }
}

#[cold]
#[inline(never)]
extern "C" fn allocate_slowly(
    bytes: usize,
    alignment: usize,
    call: impl FnOnce() -> Pointer,
) -> Pointer {
    if (!next::ready() || thread::current().reporting.get())
        && let Some(block) = bootstrap::allocate(bytes, alignment)
    {
        return block;
    }
    let block = call();
    if block.is_null() {
        heap::note_refusal(bytes)
    } else {
        heap::offer(block.addr(), bytes, alignment, None)
    }
    block
}

#[cold]
#[inline(never)]
unsafe extern "C" fn free_slowly(block: Pointer) {
    if block.is_null() || bootstrap::readable_bytes(block).is_some() {
        return;
    }
    heap::release(block.addr());
    // SAFETY: the caller's contract.
    unsafe { next::FREE.get()(block) }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn reallocate_slowly(old: Pointer, bytes: usize) -> Pointer {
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
    // SAFETY: the caller's contract.
    heap::resize(old.addr(), bytes, || unsafe { next::REALLOC.get()(old, bytes) } as usize)
        as Pointer
}
