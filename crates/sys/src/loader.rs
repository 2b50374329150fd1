//! Questions for the dynamic loader. Apart from [`object_at`] and [`is_own`] they take its lock, so
//! they are never asked under a heap hook once the program runs, nor under gpumem's own lock.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::arch;

/// The address of a function.
pub type Code = NonZeroUsize;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    rest: [u64; 8],
}

#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

/// What the loader knows of an address.
pub enum Object {
    /// The start of the object's first mapping, and the name that it was loaded by.
    Found(usize, Vec<u8>),
    Absent,
    /// glibc before 2.35 cannot say without a lock.
    Unknown,
}

static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

/// A symbol's name, from text that ends in a nul.
pub const fn c_name(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name ends in its only nul"),
    }
}

/// Looks up what [`object_at`] needs.
pub fn prepare() {
    FIND_OBJECT.store(next(c"_dl_find_object").map_or(0, Code::get), Relaxed);
}

pub fn object_at(address: usize) -> Object {
    let Some(find) = Code::new(FIND_OBJECT.load(Relaxed)) else { return Object::Unknown };
    let mut found = MaybeUninit::uninit();
    // SAFETY: `find` is `_dl_find_object`, which fills the struct when it succeeds. The object is
    // on this thread's stack or was just named by the loader, so its link map is alive.
    unsafe {
        if as_function::<FindObject>(find)(address, found.as_mut_ptr()) != 0 {
            return Object::Absent;
        }
        let found = found.as_ptr();
        Object::Found((*found).start, CStr::from_ptr((*(*found).link_map).name).to_bytes().into())
    }
}

/// Whether an address lies in gpumem's own code.
#[inline]
pub fn is_own(address: usize) -> bool {
    arch::own_code().contains(&address)
}

/// # Safety
/// `F` is the function pointer type of the function at `code`.
#[inline(always)]
pub unsafe fn as_function<F: Copy>(code: Code) -> F {
    const { assert!(size_of::<F>() == size_of::<Code>()) };
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute_copy(&code) }
}

/// The `dlsym` that gpumem's own export hides.
pub fn real_dlsym() -> Dlsym {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn missing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        std::ptr::null_mut()
    }
    let by_version = |version: &CStr| {
        // SAFETY: both strings end in a nul.
        Code::new(
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) }.addr(),
        )
    };
    let found = Code::new(REAL.load(Relaxed)).or_else(|| {
        arch::DLSYM_VERSIONS
            .into_iter()
            .find_map(by_version)
            .inspect(|real| REAL.store(real.get(), Relaxed))
    });
    // SAFETY: the address is dlsym's.
    found.map_or(missing, |real| unsafe { as_function(real) })
}

/// The definition that the program would use if gpumem did not export this name.
pub fn next(name: &CStr) -> Option<Code> {
    find(libc::RTLD_NEXT, name)
}

/// The first definition in the global scope, unless that is gpumem's.
pub fn global(name: &CStr) -> Option<Code> {
    find(libc::RTLD_DEFAULT, name)
}

/// An address in each object that is searched for symbols before gpumem is.
pub fn earlier_objects() -> Vec<usize> {
    unsafe extern "C" fn add(
        object: *mut libc::dl_phdr_info,
        _: usize,
        list: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object, and hands on the list that it was given.
        let (object, list) = unsafe { (&*object, &mut *list.cast::<Vec<usize>>()) };
        // SAFETY: the object has this many program headers.
        let headers =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let loads = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let mut ranges = loads.map(|header| {
            let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        });
        let is_gpumem = ranges.clone().any(|range| range.contains(&arch::own_code().start));
        list.extend(ranges.next().map(|range| range.start).filter(|_| !is_gpumem));
        is_gpumem.into()
    }
    let mut list = Vec::new();
    // SAFETY: `add` takes the pointer for what it is. The kernel's own object has no symbols in scope.
    let vdso = unsafe {
        libc::dl_iterate_phdr(Some(add), (&raw mut list).cast());
        libc::getauxval(libc::AT_SYSINFO_EHDR) as usize
    };
    list.retain(|&start: &usize| start != vdso);
    list
}

/// A definition in a library that is loaded already, or in what it depends on. The library then
/// stays loaded, so that the address stays good.
pub fn in_library(library: &CStr, name: &CStr) -> Option<Code> {
    find(open_loaded(library)?, name)
}

/// What a call from `caller` would reach if gpumem did not export this name.
pub fn hidden_from(caller: usize, name: &CStr) -> Option<Code> {
    next(name).or_else(|| linked_by(caller, name))
}

/// The definition in the library that holds `caller`, or in what that depends on.
pub fn linked_by(caller: usize, name: &CStr) -> Option<Code> {
    // SAFETY: the caller's object stays loaded. The handle is closed once, by the `dlclose` that
    // gpumem's hook hides.
    unsafe {
        let close: unsafe extern "C" fn(*mut c_void) -> c_int = as_function(next(c"dlclose")?);
        let handle = open_loaded(file_at(caller)?)?;
        let found = find(handle, name);
        close(handle);
        found
    }
}

/// The path of the library that holds an address.
///
/// # Safety
/// That library stays loaded while the result is used.
unsafe fn file_at<'a>(address: usize) -> Option<&'a CStr> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: dladdr fills the struct when it succeeds, and a name in it is a C string.
    unsafe {
        (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }
}

/// The function that starts at an address, if it is exported under a name with this ending.
pub fn named(address: usize, ending: &[u8]) -> Option<Code> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: dladdr fills the struct when it succeeds, and a name in it is a C string.
    let is_it = unsafe {
        libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0 && {
            let info = info.assume_init();
            info.dli_saddr.addr() == address
                && CStr::from_ptr(info.dli_sname).to_bytes().ends_with(ending)
        }
    };
    Code::new(address).filter(|_| is_it)
}

/// Loads a library for good, and keeps its names out of the global scope.
pub fn load(library: &CStr) -> bool {
    // SAFETY: the name ends in a nul.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
    Code::new(handle.addr()).or_else(clear_error).is_some()
}

fn open_loaded(library: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name ends in a nul, and RTLD_NOLOAD runs no code.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if handle.is_null() { clear_error() } else { Some(handle) }
}

fn find(handle: *mut c_void, name: &CStr) -> Option<Code> {
    // SAFETY: the handle is the loader's, and the name ends in a nul.
    let found = Code::new(unsafe { real_dlsym()(handle, name.as_ptr()) }.addr());
    found.or_else(clear_error).filter(|code| !is_own(code.get()))
}

/// Keeps gpumem's failed lookups out of the program's `dlerror`.
fn clear_error<T>() -> Option<T> {
    // SAFETY: it takes no argument. The second call frees the message.
    unsafe {
        libc::dlerror();
        libc::dlerror();
    }
    None
}

/// Whether the file name of the library that holds a function begins with `start`.
pub fn is_in_library_named(code: Code, start: &str) -> bool {
    // SAFETY: the loader has just found the function there.
    let path = unsafe { file_at(code.get()) }.map(CStr::to_string_lossy);
    path.is_some_and(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
}
