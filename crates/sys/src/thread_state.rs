//! Per-thread state that a hook may use.
//!
//! `thread_local!` in a shared library goes through `__tls_get_addr`, which may call `malloc`. These
//! variables are at a fixed offset from the thread pointer, start as zeros and have no destructor,
//! so they work from a thread's first instruction to its last.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;

/// Declares a struct of which each thread has one, reached by its `current()`.
#[macro_export]
macro_rules! thread_state {
    (
        $(#[$about:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_about:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$about])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_about])* $field_visibility $field: $type,)*
            // It is not `Sync`, so a reference cannot leave the thread that it belongs to.
            _thread: ::std::marker::PhantomData<*mut ()>,
        }

        ::std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign {alignment}",
            concat!(".globl gpumem_", stringify!($name)),
            concat!(".hidden gpumem_", stringify!($name)),
            concat!("gpumem_", stringify!($name), ": .zero {bytes}"),
            ".popsection",
            alignment = const align_of::<$name>(),
            bytes = const size_of::<$name>(),
        );

        impl $name {
            #[inline(always)]
            $visibility fn current() -> &'static Self {
                $($crate::thread_state::is_zeroable::<$type>();)*
                // SAFETY: the variable has this size and alignment, and zeros are a valid value.
                unsafe {
                    &*($crate::thread_slot_address!(concat!("gpumem_", stringify!($name)))
                        as *const Self)
                }
            }
        }
    };
}

/// # Safety
/// All zeros is a valid value.
pub unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($type:ty),*) => {$(
        // SAFETY: it is zero, or false.
        unsafe impl Zeroable for $type {}
    )*};
}
zeroable!(bool, i32, u32, i64, u64, usize, AtomicU64);
// SAFETY: a cell has the layout of its value.
unsafe impl<T: Zeroable> Zeroable for Cell<T> {}
// SAFETY: an array is only its elements.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}
// SAFETY: the value is not read while the flag is false.
unsafe impl<T: Copy> Zeroable for ZeroedOption<T> {}

#[doc(hidden)]
#[inline(always)]
pub const fn is_zeroable<T: Zeroable>() {}

/// An `Option` that is `None` when it is all zeros, which Rust's own does not promise.
#[repr(C)]
pub struct ZeroedOption<T: Copy> {
    is_some: Cell<bool>,
    value: Cell<MaybeUninit<T>>,
}

impl<T: Copy> ZeroedOption<T> {
    pub fn set(&self, value: T) {
        self.value.set(MaybeUninit::new(value));
        self.is_some.set(true);
    }

    pub fn get(&self) -> Option<T> {
        // SAFETY: the flag is set only after the value.
        self.is_some.get().then(|| unsafe { self.value.get().assume_init() })
    }

    pub fn take(&self) -> Option<T> {
        self.get().inspect(|_| self.is_some.set(false))
    }
}

/// Sets a thread's variable until it is dropped, which a C++ exception does too.
pub struct Marked<T: Copy + 'static>(&'static Cell<T>, T);

impl<T: Copy> Marked<T> {
    #[inline]
    pub fn new(slot: &'static Cell<T>, value: T) -> Self {
        Self(slot, slot.replace(value))
    }
}

impl<T: Copy> Drop for Marked<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}
