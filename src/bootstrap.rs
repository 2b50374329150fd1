//! A static arena for libc's allocations at the two moments when the next allocator cannot be
//! called: while it is being looked up, and while the exit report is written.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const ARENA_BYTES: usize = 256 << 10;
const ALIGNMENT: usize = 16;

static mut ARENA: [u8; ARENA_BYTES] = [0; ARENA_BYTES];
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn start() -> usize {
    (&raw mut ARENA).expose_provenance()
}

/// A zeroed block that is never reused.
pub fn allocate(bytes: usize, alignment: usize) -> Option<*mut c_void> {
    let alignment = alignment.max(ALIGNMENT);
    let padded = bytes.checked_add(alignment)?;
    let grow = |used: usize| used.checked_add(padded).filter(|&end| end <= ARENA_BYTES);
    let offset = USED_BYTES.fetch_update(Relaxed, Relaxed, grow).ok()?;
    let block = (start() + offset).next_multiple_of(alignment);
    Some(block as *mut c_void)
}

/// If the block is from here, the bytes that can be read from it, which are at least its size.
#[inline(always)]
pub fn readable_bytes(block: *mut c_void) -> Option<usize> {
    let offset = block.addr().wrapping_sub(start());
    (offset < ARENA_BYTES).then(|| ARENA_BYTES - offset)
}
