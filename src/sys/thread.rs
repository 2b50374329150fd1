//! Each thread's state, in an initial-exec slot.
//!
//! `thread_local!` in a shared library goes through `__tls_get_addr`, which may call `malloc`. This
//! slot is at a fixed offset from the thread pointer, starts as zeros and has no destructor, so it
//! works from a thread's first instruction to its last.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_int;
use std::hash::BuildHasher;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use foldhash::quality::FixedState;
use gpumem_ledger::sampling::Sampler;
use gpumem_ledger::{ThreadId, Weight};
use gpumem_record::Space;

use super::kernel;

/// All zeros is a valid value.
#[repr(C)]
pub struct Thread {
    sampler: Cell<Sampler>,
    random_state: Cell<u64>,
    inside: Cell<bool>,
    /// A record or report is being written, perhaps from a signal handler that interrupted
    /// `malloc`.
    pub reporting: Cell<bool>,
    /// It has no standard error to write to.
    pub is_mute: Cell<bool>,
    /// A fatal signal that came while it was inside, or zero.
    pub deferred_signal: Cell<c_int>,
    held_locks: Cell<u32>,
    /// The program's signals that came while it held a lock, and are blocked until it holds none.
    postponed_signals: AtomicU64,
    pub in_runtime_call: Cell<bool>,
    pub in_driver_call: Cell<bool>,
    pub in_intercepted_call: Cell<bool>,
    /// The last address that the driver was seen to give this thread.
    pub last_from_driver: Cell<u64>,
    /// The TensorFlow allocator that is looking for a tensor in its slabs, or zero.
    pub slab_allocator: Cell<usize>,
    pub took_slab: Cell<bool>,
    /// A TensorFlow allocator that has no slab is asking the driver for a tensor.
    pub in_tensor_allocator: Cell<bool>,
    /// What one of those allocators was last refused.
    pub refused: ZeroedOption<Space>,
    /// What a limit has set aside for this thread's call to the driver.
    pub admitted: ZeroedOption<(Space, u64)>,
    /// Its share of the calls that the tracker counts as begun and not ended.
    pub open_driver_calls: Cell<u64>,
    pub has_pools_turn: Cell<bool>,
    /// Tells this thread from an earlier one at the same address. It is zero until the pool asks.
    pub serial: Cell<u64>,
    pub gpu_options: ZeroedOption<GpuOptions>,
    pub tally: Tally,
    /// Where TensorFlow notes this thread's current op.
    pub annotations: Cell<[usize; 2]>,
    /// The start and end of the part of this thread's own stack that is known to be readable.
    pub own_stack: Cell<[usize; 2]>,
    /// An unreadable page below that stack, or zero.
    pub stack_floor: Cell<usize>,
}

/// What the user asked of the GPU allocator that TensorFlow is about to make.
#[derive(Clone, Copy)]
pub struct GpuOptions {
    /// Its limit is the user's choice, and not TensorFlow's default.
    pub limit_is_users: bool,
    pub chooses_allocator: bool,
    /// Freed tensors wait for kernels that TensorFlow tracks by itself.
    pub is_timestamped: bool,
    pub may_retry: bool,
}

/// A thread's count of the heap, for the host limit.
#[repr(C)]
pub struct Tally {
    /// How far the other two may go before the thread settles. It is zero until it first has.
    pub batch_bytes: Cell<u64>,
    /// What it may still allocate.
    pub countdown_bytes: Cell<u64>,
    /// What it has allocated, less what it has freed.
    pub drift_bytes: Cell<i64>,
    pub is_registered: Cell<bool>,
    pub has_ended: Cell<bool>,
    /// The limit refused its last large request, and has entered that already.
    pub was_refused: Cell<bool>,
}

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

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl gpumem_thread",
    ".hidden gpumem_thread",
    "gpumem_thread: .zero {bytes}",
    ".popsection",
    bytes = const size_of::<Thread>(),
);

/// `Thread` is not `Sync`, so the reference cannot leave the thread that it belongs to.
#[inline(always)]
pub fn current() -> &'static Thread {
    let slot: *const Thread;
    // SAFETY: this is the ABI's sequence for the address of an initial-exec variable.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + gpumem_thread@GOTTPOFF]",
            out(reg) slot,
            options(pure, nomem, nostack),
        );
        &*slot
    }
}

/// The fast path: counts a block and returns true, unless it needs [`Thread::sample`].
#[inline(always)]
pub fn passes_over(bytes: usize) -> bool {
    // SAFETY: the countdown is the first word of this thread's slot.
    unsafe {
        asm!(
            "mov rax, qword ptr [rip + gpumem_thread@GOTTPOFF]",
            "sub qword ptr fs:[rax], {bytes}",
            "jbe {is_due}",
            bytes = in(reg) bytes,
            is_due = label {
                current().countdown().update(|left| left.wrapping_add(bytes as u64));
                return false;
            },
            out("rax") _,
            options(nostack),
        );
    }
    true
}

impl Thread {
    /// Sends every later block down the fast path.
    pub fn stop_sampling(&self) {
        self.countdown().set(u64::MAX);
    }

    /// Sends the next block down the slow path, and draws from a new seed.
    pub fn restart_sampling(&self) {
        self.sampler.take();
        self.random_state.take();
    }

    /// Whether the heap hooks see `trial` allocate.
    pub fn sees_allocation(&self, trial: impl FnOnce()) -> bool {
        let before = self.countdown().replace(u64::MAX);
        trial();
        self.countdown().replace(before) != u64::MAX
    }

    #[inline]
    pub fn sample(&self, bytes: usize, mean_bytes: u64, stride_bytes: u64) -> Option<Weight> {
        let mut sampler = self.sampler.take();
        let mut random = fastrand::Rng::with_seed(match self.random_state.get() {
            0 => self.seed(),
            state => state,
        });
        let weight = sampler.decide(bytes as u64, mean_bytes, stride_bytes, || random.f64());
        self.sampler.set(sampler);
        self.random_state.set(random.get_seed());
        weight
    }

    pub fn id(&self) -> ThreadId {
        ThreadId(std::ptr::from_ref(self).addr())
    }

    pub fn is_inside(&self) -> bool {
        self.inside.get()
    }

    #[inline(always)]
    pub(super) fn hold_signals(&self, count: u32) {
        self.held_locks.update(|held| held + count);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub(super) fn release_signals(&self, count: u32) {
        compiler_fence(SeqCst);
        self.held_locks.update(|held| held - count);
        compiler_fence(SeqCst);
        if self.postponed_signals.load(Relaxed) != 0 && !self.holds_lock() {
            super::signal::unblock(self.postponed_signals.swap(0, Relaxed));
        }
    }

    pub fn holds_lock(&self) -> bool {
        self.held_locks.get() > 0
    }

    pub fn note_postponed(&self, number: c_int) {
        self.postponed_signals.fetch_or(1 << (number - 1), Relaxed);
    }

    /// What the driver allocates on the host for its own needs is not the program's.
    pub fn in_cuda_call(&self) -> bool {
        self.in_driver_call.get() || self.in_runtime_call.get()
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
            super::signal::raise(self.deferred_signal.take());
        }
    }

    #[inline(always)]
    fn countdown(&self) -> &Cell<u64> {
        // SAFETY: `Sampler` is `repr(C)` and begins with its countdown.
        unsafe { &*self.sampler.as_ptr().cast() }
    }

    #[cold]
    fn seed(&self) -> u64 {
        FixedState::default().hash_one((std::time::Instant::now(), std::ptr::from_ref(self)))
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

    /// For a call that only gpumem can answer. If the thread is inside already, it was gpumem that
    /// called TensorFlow, which it does with no lock held.
    #[inline]
    pub fn again() -> Self {
        let thread = current();
        let was_inside = thread.inside.replace(true);
        let cancel_state =
            MAY_CALL_LIBC.load(Relaxed).then(|| set_cancel_state(PTHREAD_CANCEL_DISABLE));
        Self { thread, errno: kernel::errno(), cancel_state, was_inside }
    }
}

impl Drop for ReentrancyGuard {
    #[inline]
    fn drop(&mut self) {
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
