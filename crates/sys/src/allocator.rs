//! What the next allocator offers besides allocation. Its functions take its own locks, so they are
//! called only where `malloc` could be.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::image::Image;
use crate::loader::{self, as_function};
use crate::thread;

/// The index of `fordblks`.
const FREE_BYTES: usize = 8;

type Mallctl =
    unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *mut c_void, usize) -> c_int;

#[repr(C)]
struct Mallinfo<T>([T; 10]);

enum Allocator {
    Glibc { trim: extern "C" fn(usize) -> c_int, info: Info },
    Jemalloc(Mallctl),
    Tcmalloc(extern "C" fn()),
}

enum Info {
    Wide(extern "C" fn() -> Mallinfo<usize>),
    /// glibc before 2.33.
    Narrow(extern "C" fn() -> Mallinfo<u32>),
}

static NEXT: OnceLock<Allocator> = OnceLock::new();
static IS_HOOKED: OnceLock<bool> = OnceLock::new();

/// Finds out which allocator it is.
pub fn prepare() {
    IS_HOOKED.get_or_init(|| {
        // An executable that is not position-independent, such as Debian's Python, has a stub for each
        // function whose address it takes. The loader finds that first, and it defines nothing.
        let is_defined_earlier = |name| {
            let mut images = loader::earlier_objects().into_iter().map(Image::containing);
            images.any(|image| image.is_none_or(|image| image.export(name).is_some()))
        };
        let mut names = [c"malloc", c"calloc", c"free"].into_iter();
        names.all(|name| loader::global(name).is_none() || !is_defined_earlier(name))
    });
    let in_libc = |name| loader::in_library(c"libc.so.6", name);
    // SAFETY: these are the functions' documented signatures.
    let find = || unsafe {
        if loader::next(c"malloc") != in_libc(c"__libc_malloc") {
            let jemalloc =
                loader::next(c"mallctl").map(|code| Allocator::Jemalloc(as_function(code)));
            let release = || loader::next(c"MallocExtension_ReleaseFreeMemory");
            return jemalloc.or_else(|| Some(Allocator::Tcmalloc(as_function(release()?))));
        }
        let wide = in_libc(c"mallinfo2").map(|code| Info::Wide(as_function(code)));
        let info = wide.or_else(|| Some(Info::Narrow(as_function(in_libc(c"mallinfo")?))))?;
        Some(Allocator::Glibc { trim: as_function(in_libc(c"malloc_trim")?), info })
    };
    if let Some(found) = find() {
        NEXT.get_or_init(|| found);
    }
}

/// Whether the program's own calls reach glibc's allocator, whose mappings no hook sees.
pub fn is_glibcs_alone() -> bool {
    is_glibcs() && is_hooked_first()
}

/// Whether no other library or program defines `malloc` ahead of gpumem.
pub fn is_hooked_first() -> bool {
    IS_HOOKED.get() == Some(&true)
}

/// Whether the program's `malloc` goes around the heap hooks.
pub fn malloc_bypasses_hooks() -> bool {
    bypasses_hooks(c"malloc", c"free")
}

/// Whether C++'s `operator new` does.
pub fn new_bypasses_hooks() -> bool {
    bypasses_hooks(c"_Znwm", c"_ZdlPv")
}

fn bypasses_hooks(allocate: &CStr, release: &CStr) -> bool {
    loader::global(allocate).zip(loader::global(release)).is_some_and(|(allocate, release)| {
        // SAFETY: both pairs are a function from a size to a block, and the one that frees it.
        !thread::current().sees_allocation(|| unsafe {
            let block = as_function::<extern "C" fn(usize) -> usize>(allocate)(1);
            as_function::<extern "C" fn(usize)>(release)(block);
        })
    })
}

pub fn is_glibcs() -> bool {
    matches!(NEXT.get(), Some(Allocator::Glibc { .. }))
}

/// What glibc has free, resident or not. It walks every free list.
pub fn free_bytes() -> Option<u64> {
    match NEXT.get()? {
        Allocator::Glibc { info: Info::Wide(ask), .. } => Some(ask().0[FREE_BYTES] as u64),
        Allocator::Glibc { info: Info::Narrow(ask), .. } => Some(ask().0[FREE_BYTES].into()),
        _ => None,
    }
}

/// Gives free pages back to the kernel.
pub fn trim() {
    match NEXT.get() {
        Some(Allocator::Glibc { trim, .. }) => drop(trim(0)),
        Some(Allocator::Tcmalloc(release)) => release(),
        // SAFETY: this command takes no value. Arena 4096 stands for all of them.
        Some(Allocator::Jemalloc(control)) => unsafe {
            control(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0);
        },
        None => {}
    }
}
