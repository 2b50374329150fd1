//! Which process gpumem's state belongs to.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// A child made by `vfork` or a raw `clone` runs no handler, and so has another id than this.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Proof that this is the only thread of a forked child, which may replace what locks guard.
pub struct Child(PhantomData<*mut ()>);

impl Child {
    /// # Safety
    /// The process has just forked. This thread holds no guard of a [`Lock`](crate::lock::Lock), nor
    /// takes one across a use of the result.
    pub unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

pub fn claim() {
    OWNER.store(std::process::id(), Relaxed);
}

#[inline]
pub fn is_claimed() -> bool {
    OWNER.load(Relaxed) != 0
}

pub fn is_own_process() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

/// Whether the state may be that of another process, whose threads this one lacks.
pub fn is_foreign() -> bool {
    is_claimed() && !is_own_process()
}
