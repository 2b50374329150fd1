//! The functions that the hooks hide: glibc's, or those of an allocator loaded after gpumem.

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{kernel, loader};

pub type Pointer = *mut c_void;

/// A function of type `F`, with a stand-in that serves until the real one is found.
pub struct Next<F> {
    name: &'static CStr,
    code: AtomicPtr<()>,
    /// What `code` was before it was diverted.
    real: AtomicPtr<()>,
    function: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    #[inline(always)]
    pub fn get(&self) -> F {
        // SAFETY: `code` is always a function of type `F`.
        unsafe { std::mem::transmute_copy(&self.code.load(Relaxed)) }
    }

    #[inline(always)]
    pub fn real(&self) -> F {
        // SAFETY: `real` is always a function of type `F`.
        unsafe { std::mem::transmute_copy(&self.real.load(Relaxed)) }
    }

    /// Makes [`Next::get`] give `function`.
    pub fn divert(&self, function: F) {
        // SAFETY: `F` is a function pointer.
        self.code.store(unsafe { std::mem::transmute_copy(&function) }, Relaxed);
    }

    fn resolve(&self) {
        if let Some(code) = loader::next(self.name) {
            self.real.store(code.get() as *mut (), Relaxed);
            self.code.store(code.get() as *mut (), Relaxed);
        }
    }
}

macro_rules! next {
    ($($function:ident = $name:literal, fn($($argument:ty),*) $(-> $result:ty)?, $stand_in:path;)*) => {
        $(pub static $function: Next<unsafe extern "C" fn($($argument),*) $(-> $result)?> =
            Next {
                name: $name,
                code: AtomicPtr::new($stand_in as *mut ()),
                real: AtomicPtr::new($stand_in as *mut ()),
                function: PhantomData,
            };)*

        fn resolve_all() {
            $($function.resolve();)*
        }
    };
}

next! {
    FREE = c"free", fn(Pointer), free_when_ready;
    MALLOC = c"malloc", fn(usize) -> Pointer, no_memory;
    CALLOC = c"calloc", fn(usize, usize) -> Pointer, no_memory;
    REALLOC = c"realloc", fn(Pointer, usize) -> Pointer, no_memory;
    POSIX_MEMALIGN = c"posix_memalign", fn(*mut Pointer, usize, usize) -> c_int, no_memory_status;
    ALIGNED_ALLOC = c"aligned_alloc", fn(usize, usize) -> Pointer, no_memory;
    MEMALIGN = c"memalign", fn(usize, usize) -> Pointer, no_memory;
    VALLOC = c"valloc", fn(usize) -> Pointer, no_memory;
    PVALLOC = c"pvalloc", fn(usize) -> Pointer, no_memory;
    USABLE_SIZE = c"malloc_usable_size", fn(Pointer) -> usize, no_memory;
    MMAP = c"mmap", fn(Pointer, usize, c_int, c_int, c_int, i64) -> Pointer, kernel::mmap;
    MREMAP = c"mremap", fn(Pointer, usize, usize, c_int, Pointer) -> Pointer, kernel::mremap;
    MUNMAP = c"munmap", fn(Pointer, usize) -> c_int, kernel::munmap;
    MPROTECT = c"mprotect", fn(Pointer, usize, c_int) -> c_int, kernel::mprotect;
    DLCLOSE = c"dlclose", fn(Pointer) -> c_int, no_memory_status;
    SIGACTION = c"sigaction", fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int, no_memory_status;
    SIGNAL = c"signal", fn(c_int, usize) -> usize, no_memory;
    SYSV_SIGNAL = c"sysv_signal", fn(c_int, usize) -> usize, no_memory;
    SIGSET = c"sigset", fn(c_int, usize) -> usize, no_memory;
    UNSHARE = c"unshare", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETNS = c"setns", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETUID = c"setuid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETGID = c"setgid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETEUID = c"seteuid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETEGID = c"setegid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETREUID = c"setreuid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETREGID = c"setregid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETRESUID = c"setresuid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETRESGID = c"setresgid", fn(usize, usize, usize) -> c_int, no_memory_status;
    SETGROUPS = c"setgroups", fn(usize, usize, usize) -> c_int, no_memory_status;
    INITGROUPS = c"initgroups", fn(usize, usize, usize) -> c_int, no_memory_status;
    EXIT = c"_exit", fn(c_int), no_memory_status;
}

/// Finds the functions if need be. It returns false to the allocations that the search itself
/// makes.
#[inline]
pub fn ready() -> bool {
    static READY: AtomicBool = AtomicBool::new(false);
    READY.load(Acquire)
        || ReentrancyGuard::enter().is_some_and(|_inside| {
            resolve_all();
            READY.store(true, Release);
            true
        })
}

unsafe extern "C" fn free_when_ready(block: Pointer) {
    if !block.is_null() && ready() {
        // SAFETY: the caller's contract is free's.
        unsafe { FREE.get()(block) }
    }
}

extern "C" fn no_memory() -> Pointer {
    kernel::set_errno(libc::ENOMEM);
    std::ptr::null_mut()
}

extern "C" fn no_memory_status() -> c_int {
    libc::ENOMEM
}
