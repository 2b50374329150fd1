//! The heap behind every `Box` and `Vec` in the preload. It takes pages from the kernel, so gpumem
//! never calls the allocator that it watches.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use dlmalloc::Dlmalloc;

use crate::fork::Child;
use crate::kernel;
use crate::lock::Lock;

/// Rust aborts when an allocation fails, and gpumem's users run out of memory. When the kernel
/// first refuses, a reserve lets the hook finish. Until then its pages are never touched.
const RESERVE_BYTES: usize = 256 << 10;
/// A process that counts has larger tables. Any other must stay small enough for `mlockall`.
const LARGE_RESERVE_BYTES: usize = 16 << 20;
const ROOM_BYTES: usize = 4 << 20;
/// A block this large gives its pages back when it is freed. Small blocks around it would otherwise
/// keep a search's tables resident, where they would look like the program's growth.
const LARGE_BLOCK_BYTES: usize = 128 << 10;

#[repr(align(4096))]
struct Reserve(#[expect(dead_code, reason = "used through its address")] [u8; RESERVE_BYTES]);

static mut RESERVE: Reserve = Reserve([0; RESERVE_BYTES]);
static LARGE_RESERVE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static REFUSED: AtomicBool = AtomicBool::new(false);

static HEAP: Lock<Dlmalloc<Pages>> = Lock::new(Dlmalloc::new_with_allocator(Pages));

pub struct OwnHeap;
struct Pages;

/// Whether the kernel has refused gpumem memory, so that its tables must stop growing.
#[inline]
pub fn is_exhausted() -> bool {
    REFUSED.load(Relaxed)
}

/// Whether a table that must go on after that could grow a little just now.
#[inline]
pub fn can_grow() -> bool {
    !is_exhausted() || has_room(ROOM_BYTES)
}

/// Whether an entry could be split, as when part of it is taken out.
#[inline]
pub fn can_shrink() -> bool {
    !is_exhausted() || has_room(4 * kernel::page_bytes())
}

#[cold]
fn has_room(bytes: usize) -> bool {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
}

/// Empty if there is none.
pub fn large_reserve() -> std::ops::Range<usize> {
    let start = LARGE_RESERVE.load(Relaxed).addr();
    start..if start == 0 { 0 } else { start + LARGE_RESERVE_BYTES }
}

/// A forked child keeps its parent's.
pub fn enlarge_reserve() {
    if LARGE_RESERVE.load(Relaxed).is_null() {
        kernel::map_pages(LARGE_RESERVE_BYTES)
            .inspect(|own| LARGE_RESERVE.store(own.as_ptr(), Relaxed));
    }
}

/// Gives the kernel back what is free at the heap's end, and each region that is all free.
pub fn trim() {
    // SAFETY: dlmalloc releases only pages that hold no block.
    HEAP.with(|heap| unsafe { heap.trim(0) });
}

/// Gives a forked child an empty heap. What the old one held stays readable.
///
/// # Safety
/// Nothing allocated before the call is freed after it.
pub unsafe fn start_afresh(child: &Child) {
    HEAP.start_afresh(child, Dlmalloc::new_with_allocator(Pages));
}

impl OwnHeap {
    fn with(&self, call: impl FnOnce(&mut Dlmalloc<Pages>) -> *mut u8) -> *mut u8 {
        HEAP.lock_while(|| true).map_or(ptr::null_mut(), |mut heap| call(&mut heap))
    }
}

// SAFETY: each method hands its contract on to dlmalloc, which has the same one.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        self.with(|heap| unsafe { heap.realloc(block, layout.size(), layout.align(), bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE_BLOCK_BYTES {
            let skipped = block.align_offset(kernel::page_bytes());
            let bytes = (layout.size() - skipped) / kernel::page_bytes() * kernel::page_bytes();
            // SAFETY: these whole pages lie inside the block, whose contents are no longer wanted.
            unsafe { libc::madvise(block.add(skipped).cast(), bytes, libc::MADV_DONTNEED) };
        }
        self.with(|heap| {
            // SAFETY: as above.
            unsafe { heap.free(block, layout.size(), layout.align()) };
            block
        });
    }
}

// SAFETY: every region returned is writable, zeroed and used by nothing else.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        let bytes = bytes.max(256 << 10);
        match kernel::map_pages(bytes) {
            Some(pages) => (pages.as_ptr(), bytes, 0),
            None => {
                let (start, all_bytes) = match LARGE_RESERVE.load(Relaxed) {
                    start if start.is_null() => ((&raw mut RESERVE).cast(), RESERVE_BYTES),
                    start => (start, LARGE_RESERVE_BYTES),
                };
                let serves = bytes <= all_bytes && !REFUSED.swap(true, Relaxed);
                if serves { (start, all_bytes, 0) } else { (ptr::null_mut(), 0, 0) }
            }
        }
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, bytes: usize, kept_bytes: usize) -> bool {
        self.free(start.wrapping_add(kept_bytes), bytes - kept_bytes)
    }

    fn free(&self, start: *mut u8, bytes: usize) -> bool {
        // SAFETY: dlmalloc returns only pages that it was given and no longer uses.
        !is_exhausted() && unsafe { kernel::munmap(start.cast(), bytes) } == 0
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        kernel::page_bytes()
    }
}
