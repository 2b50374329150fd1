//! How a framework's allocator tells the hooks below it what a request is for.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::Allocator;
use gpumem_record::{Kind, Space};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::{Marked, ZeroedOption};

/// Whether the process has an allocator that is known only by its frames.
static READS_STACKS: AtomicBool = AtomicBool::new(false);

gpumem_sys::thread_state! {
    pub struct AllocatorMarks {
        /// The allocator that is looking for a tensor in its slabs, or zero.
        pub slab_allocator: Cell<usize>,
        pub took_slab: Cell<bool>,
        /// An allocator that has no slab is asking the driver for a tensor.
        pub takes_tensor: Cell<bool>,
        /// One is doing so that will not say if it gives up.
        pub takes_tensor_silently: Cell<bool>,
        /// What one of those allocators was last refused.
        pub refused: ZeroedOption<Space>,
    }
}

impl AllocatorMarks {
    /// The allocator that would make a slab of whatever large thing this thread is given now.
    #[inline]
    pub fn slab_owner() -> Option<Allocator> {
        Some(Self::current().slab_allocator.get()).filter(|&own| own != 0).map(Allocator)
    }

    /// What the driver's memory would be to this thread.
    pub fn kind() -> Kind {
        match Self::slab_owner() {
            Some(_) => Kind::Slab,
            None if Self::current().takes_tensor.get() => Kind::Tensor,
            None if Self::current().takes_tensor_silently.get() => Kind::Tensor,
            None => Kind::Block,
        }
    }

    /// Has [`AllocatorMarks::by_stack`] look, from now on.
    #[inline]
    pub fn read_stacks() {
        if !READS_STACKS.load(Relaxed) {
            READS_STACKS.store(true, Relaxed);
        }
    }

    /// Sets the marks for an allocator that cannot be wrapped, if one is making this call to the driver.
    #[inline]
    pub fn by_stack(
        is_ordered: bool,
        device: fn() -> u32,
    ) -> Option<(Marked<usize>, Marked<bool>)> {
        (READS_STACKS.load(Relaxed) && Self::kind() == Kind::Block).then_some(())?;
        let inside = ReentrancyGuard::enter()?;
        let kind = crate::with_stack(&inside, |tracker, stack| {
            tracker.modules.frameworks.taken_by(stack.frames())
        })??;
        let is_slab = kind == Kind::Slab && !is_ordered;
        let (marks, owner) = (Self::current(), is_slab.then(|| Allocator::of_device(device()).0));
        let slab = Marked::new(&marks.slab_allocator, owner.unwrap_or(0));
        Some((slab, Marked::new(&marks.takes_tensor_silently, !is_slab)))
    }
}
