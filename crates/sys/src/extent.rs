//! Which words of a stack may be read. Unwind tables can be wrong, and a fiber's stack can be
//! unmapped between two walks, so only the thread's own stack is ever taken on trust.

use crate::kernel::{self, SMALLEST_PAGE_BYTES};
use crate::memory;
use crate::thread::Thread;

/// A page that is further below the known part of the stack than this is taken for a fiber's.
const REACH_BYTES: usize = 16 << 20;

/// What one walk knows.
pub struct Extent<'a> {
    thread: &'a Thread,
    /// The last page of another stack that the kernel could read.
    other_page: usize,
}

/// Whether an address is in the known part of the thread's own stack.
#[inline(always)]
pub fn is_own(thread: &Thread, address: usize) -> bool {
    let [start, end] = thread.own_stack.get();
    (start..end).contains(&address)
}

/// A word of the known part of the thread's own stack.
#[inline(always)]
pub fn own_word(thread: &Thread, address: usize) -> Option<usize> {
    // SAFETY: an aligned word lies on one page, and that page is readable.
    (is_own(thread, address) && address.is_multiple_of(8)).then(|| unsafe { memory::read(address) })
}

impl<'a> Extent<'a> {
    #[inline(always)]
    pub fn new(thread: &'a Thread) -> Self {
        Self { thread, other_page: usize::MAX }
    }

    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        let is_readable =
            is_own(self.thread, address) || self.admit(address & !(SMALLEST_PAGE_BYTES - 1));
        // SAFETY: an aligned word lies on one page, and that page is readable.
        (is_readable && address.is_multiple_of(8)).then(|| unsafe { memory::read(address) })
    }

    #[cold]
    fn admit(&mut self, page: usize) -> bool {
        let is_readable = page == self.other_page || memory::is_readable(page);
        if is_readable && std::mem::replace(&mut self.other_page, page) != page {
            extend(self.thread, page);
        }
        is_readable
    }
}

/// Takes the thread's own stack down to a page, unless a guard page or a gap lies between.
fn extend(thread: &Thread, page: usize) {
    if thread.own_stack.get() == [0; 2] {
        // glibc puts a thread's own storage at the top of its stack, except for the first thread.
        let is_first = kernel::thread_id() as u32 == std::process::id();
        let top = if is_first { kernel::first_stack_top() } else { thread.id() };
        thread
            .own_stack
            .set([top & !(SMALLEST_PAGE_BYTES - 1), (top | (SMALLEST_PAGE_BYTES - 1)) + 1]);
    }
    let [start, end] = thread.own_stack.get();
    if (thread.stack_floor.get().max(start.saturating_sub(REACH_BYTES))..start).contains(&page) {
        // Going upward, since a read below the first thread's stack would make it grow.
        match (page..start).step_by(SMALLEST_PAGE_BYTES).find(|&page| !memory::is_readable(page)) {
            Some(gap) => thread.stack_floor.set(gap),
            None => thread.own_stack.set([page, end]),
        }
    }
}
