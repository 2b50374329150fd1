//! How a framework's allocator tells the hooks below it what a request is for.

use std::cell::Cell;

use gpumem_ledger::Allocator;
use gpumem_record::{Kind, Space};
use gpumem_sys::thread_state::ZeroedOption;

gpumem_sys::thread_state! {
    pub struct AllocatorMarks {
        /// The allocator that is looking for a tensor in its slabs, or zero.
        pub slab_allocator: Cell<usize>,
        pub took_slab: Cell<bool>,
        /// An allocator that has no slab is asking the driver for a tensor.
        pub takes_tensor: Cell<bool>,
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
            None => Kind::Block,
        }
    }
}
