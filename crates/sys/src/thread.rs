//! What every hook must know of its thread: whether it is inside gpumem, and which signals wait.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use crate::kernel;

crate::thread_state! {
    #[repr(align(64))]
    pub struct Thread {
        /// What it may allocate before a heap hook leaves its fast path. It must come first.
        pub countdown_bytes: Cell<u64>,
        inside: Cell<bool>,
        /// An outer guard has turned cancellation off.
        is_uncancellable: Cell<bool>,
        /// A record or report is being written, perhaps from a signal handler that interrupted
        /// `malloc`.
        pub reporting: Cell<bool>,
        /// It does not share the program's descriptors, and so has no standard error.
        pub is_mute: Cell<bool>,
        /// A fatal signal that came while it was inside, or zero.
        pub deferred_signal: Cell<c_int>,
        held_locks: Cell<u32>,
        /// The program's signals that came while it held a lock, and are blocked until it holds none.
        postponed_signals: AtomicU64,
        /// The start and end of the part of this thread's own stack that is known to be readable.
        pub(crate) own_stack: Cell<[usize; 2]>,
        /// An unreadable page below that stack, or zero.
        pub(crate) stack_floor: Cell<usize>,
    }
}

#[inline(always)]
pub fn current() -> &'static Thread {
    Thread::current()
}

/// The fast path: counts a block and returns true, unless the countdown has no room for it.
#[inline(always)]
pub fn passes_over(bytes: usize) -> bool {
    // SAFETY: the countdown is the first word of that variable.
    unsafe {
        crate::count_down_thread_slot!("gpumem_Thread", bytes, {
            current().countdown_bytes.update(|left| left.wrapping_add(bytes as u64));
            return false;
        });
    }
    true
}

impl Thread {
    /// Whether the heap hooks see `trial` allocate.
    pub(crate) fn sees_allocation(&self, trial: impl FnOnce()) -> bool {
        let before = self.countdown_bytes.replace(u64::MAX);
        trial();
        self.countdown_bytes.replace(before) != u64::MAX
    }

    /// No two living threads have the same.
    #[inline]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    pub fn is_inside(&self) -> bool {
        self.inside.get()
    }

    #[inline(always)]
    pub(crate) fn hold_signals(&self, count: u32) {
        self.held_locks.update(|held| held + count);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub(crate) fn release_signals(&self, count: u32) {
        compiler_fence(SeqCst);
        self.held_locks.update(|held| held - count);
        compiler_fence(SeqCst);
        if self.postponed_signals.load(Relaxed) != 0 && !self.holds_lock() {
            crate::signal::unblock(self.postponed_signals.swap(0, Relaxed));
        }
    }

    #[inline]
    pub fn holds_lock(&self) -> bool {
        self.held_locks.get() > 0
    }

    pub fn note_postponed(&self, number: c_int) {
        self.postponed_signals.fetch_or(1 << (number - 1), Relaxed);
    }

    /// A cheaper [`ReentrancyGuard`], for work that can neither set `errno` nor reach a point of cancellation.
    #[inline(always)]
    pub fn briefly_inside<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        (!self.inside.replace(true)).then_some(())?;
        compiler_fence(SeqCst);
        let result = work();
        compiler_fence(SeqCst);
        self.leave();
        result
    }

    #[inline(always)]
    fn leave(&self) {
        self.inside.set(false);
        compiler_fence(SeqCst);
        if self.deferred_signal.get() != 0 {
            crate::signal::raise(self.deferred_signal.take());
        }
    }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// A sanitizer wraps libc's functions, and calls the hooks before its wrappers can be called.
static MAY_CALL_LIBC: AtomicBool = AtomicBool::new(false);

pub fn allow_libc() {
    MAY_CALL_LIBC.store(true, Relaxed);
}

/// Proof that this thread is running gpumem's own code. While it lives, hooks on this thread pass
/// straight through and the thread cannot be cancelled. Dropping it restores `errno`.
pub struct ReentrancyGuard {
    pub thread: &'static Thread,
    errno: c_int,
    cancel_state: Option<c_int>,
    was_inside: bool,
}

impl ReentrancyGuard {
    /// `None` if the thread is inside already, as when a signal handler interrupts a hook.
    #[inline]
    pub fn enter() -> Option<Self> {
        (!current().is_inside()).then(Self::again)
    }

    /// A cheaper [`ReentrancyGuard::enter`], under which the thread can still be cancelled. Whatever
    /// might read or write a file takes [`ReentrancyGuard::again`] first.
    #[inline]
    pub fn enter_cancellable() -> Option<Self> {
        let thread = current();
        (!thread.inside.replace(true)).then(|| Self {
            thread,
            errno: kernel::errno(),
            cancel_state: None,
            was_inside: false,
        })
    }

    /// For code that must run whether or not the thread is inside already.
    #[inline]
    pub fn again() -> Self {
        let thread = current();
        let was_inside = thread.inside.replace(true);
        let is_first = MAY_CALL_LIBC.load(Relaxed) && !thread.is_uncancellable.replace(true);
        let cancel_state = is_first.then(|| set_cancel_state(PTHREAD_CANCEL_DISABLE));
        Self { thread, errno: kernel::errno(), cancel_state, was_inside }
    }
}

impl Drop for ReentrancyGuard {
    #[inline]
    fn drop(&mut self) {
        if self.cancel_state.is_some() {
            self.thread.is_uncancellable.set(false);
        }
        if !self.was_inside {
            self.thread.leave();
        }
        kernel::set_errno(self.errno);
        self.cancel_state.map(set_cancel_state);
    }
}

/// Returns the state before.
#[inline]
fn set_cancel_state(state: c_int) -> c_int {
    let mut before = 0;
    // SAFETY: it takes any state, and the pointer is to a local.
    unsafe { pthread_setcancelstate(state, &mut before) };
    before
}
