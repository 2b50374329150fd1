//! Running on another stack, and libgcc's view of this one.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Room to run on, for a thread whose own stack may be tiny.
pub struct Stack(Vec<u128>);

impl Stack {
    /// `None` unless `spare_bytes` more could be had as well.
    pub fn new(bytes: usize, spare_bytes: usize) -> Option<Self> {
        let mut words = Vec::new();
        words.try_reserve_exact((bytes + spare_bytes) / size_of::<u128>()).ok()?;
        words.shrink_to(bytes / size_of::<u128>());
        Some(Self(words))
    }

    /// A panic ends `work`, and nothing more.
    pub fn run(&mut self, work: impl FnOnce()) {
        let bytes = self.0.capacity() * size_of::<u128>();
        // SAFETY: the buffer is this large and aligned for a stack, and nothing unwinds out of it.
        unsafe {
            psm::on_stack(self.0.as_mut_ptr().cast(), bytes, || {
                let _ = catch_unwind(AssertUnwindSafe(work));
            });
        }
    }
}

/// Gives `visit` each return address on this thread's stack, innermost first, until it says no.
/// libgcc may call `malloc` and take the loader's lock, so this is not for a heap hook.
pub fn trace(mut visit: impl FnMut(usize) -> bool) {
    // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call.
    unsafe { backtrace::trace_unsynchronized(|frame| visit(frame.ip().addr())) }
}
