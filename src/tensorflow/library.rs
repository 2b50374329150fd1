//! Finds the functions that gpumem's exports hide, for each library that calls them.
//!
//! Python loads TensorFlow outside the global scope, where `RTLD_NEXT` does not look, and a process
//! may hold several copies of one function.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpumem_frameworks::tensorflow::symbols::{HELPERS, HOOKS, Helper, Role};
use gpumem_sys::image::Image;
use gpumem_sys::kernel;
use gpumem_sys::loader::{self, Code};
use gpumem_sys::procfs::Maps;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::config;

const MAX_LIBRARIES: usize = 128;
/// What the loader exits with when a symbol is undefined.
const UNDEFINED_SYMBOL_STATUS: i32 = 127;

static LIBRARIES: [Library; MAX_LIBRARIES] = [const { Library::new() }; MAX_LIBRARIES];
static CLAIMED: AtomicUsize = AtomicUsize::new(0);
/// Serves code that is in no library, or that came when the table was full.
static ANY: Library = Library::new();

/// An entry is never removed, since looking a name up in a library keeps it loaded.
pub struct Library {
    start: AtomicUsize,
    /// Zero until the rest has been written.
    end: AtomicUsize,
    originals: [AtomicUsize; HOOKS.len()],
    helpers: [AtomicUsize; HELPERS.len()],
    /// The layout of its annotation, once it is known.
    pub annotation_layout: AtomicUsize,
}

impl Library {
    const fn new() -> Self {
        Self {
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            originals: [const { AtomicUsize::new(0) }; HOOKS.len()],
            helpers: [const { AtomicUsize::new(0) }; HELPERS.len()],
            annotation_layout: AtomicUsize::new(0),
        }
    }

    /// The library that holds `address`, and what one of [`HOOKS`] would be to it without gpumem.
    #[inline]
    pub fn original(address: usize, hook: usize) -> (&'static Self, Code) {
        let claimed = &LIBRARIES[..CLAIMED.load(Relaxed).min(MAX_LIBRARIES)];
        let holds = |library: &&Self| {
            address < library.end.load(Acquire) && address >= library.start.load(Relaxed)
        };
        let library = claimed.iter().find(holds).or_else(|| Self::add(address)).unwrap_or(&ANY);
        let original = Code::new(library.originals[hook].load(Acquire));
        (library, original.unwrap_or_else(|| library.search_everywhere(hook)))
    }

    #[inline]
    pub fn code_of_helper(&self, helper: Helper) -> Option<Code> {
        Code::new(self.helpers[helper as usize].load(Relaxed))
    }

    #[inline]
    pub fn has(&self, helper: Helper) -> bool {
        self.code_of_helper(helper).is_some()
    }

    /// # Safety
    /// `F` is the helper's type.
    pub unsafe fn helper<F: Copy>(&self, helper: Helper) -> Option<F> {
        // SAFETY: the caller's contract.
        Some(unsafe { loader::as_function(self.code_of_helper(helper)?) })
    }

    /// The original that has a role.
    pub fn code_of(&self, role: Role) -> Option<Code> {
        let mut originals = self.originals.iter().zip(HOOKS).filter(|(_, hook)| hook.role == role);
        originals.find_map(|(original, _)| Code::new(original.load(Acquire)))
    }

    /// # Safety
    /// `F` is the type of the original that has this role.
    pub unsafe fn hooked<F: Copy>(&self, role: Role) -> Option<F> {
        // SAFETY: the caller's contract.
        Some(unsafe { loader::as_function(self.code_of(role)?) })
    }

    #[cold]
    fn add(address: usize) -> Option<&'static Self> {
        let _inside = ReentrancyGuard::enter();
        let image =
            (CLAIMED.load(Relaxed) < MAX_LIBRARIES).then(|| Image::containing(address))??;
        let library = LIBRARIES.get(CLAIMED.fetch_add(1, Relaxed))?;
        library.fill_from(&CString::new(image.path).ok()?);
        library.start.store(image.span.start, Relaxed);
        library.end.store(image.span.end, Release);
        Some(library)
    }

    /// Looks up what is still missing, in the order that the loader would.
    fn fill_from(&self, path: &CStr) {
        let fill = |slot: &AtomicUsize, names: &[&CStr]| {
            let find = |name: &&CStr| loader::next(name).or_else(|| loader::in_library(path, name));
            if slot.load(Relaxed) == 0 {
                slot.store(names.iter().find_map(find).map_or(0, Code::get), Release);
            }
        };
        self.helpers.iter().zip(HELPERS).for_each(|(slot, names)| fill(slot, names));
        self.originals.iter().zip(HOOKS).for_each(|(slot, hook)| fill(slot, &[hook.name]));
    }

    /// After a tail call, the return address is in a library that may know nothing of TensorFlow.
    #[cold]
    fn search_everywhere(&self, hook: usize) -> Code {
        let (_inside, name, maps) = (ReentrancyGuard::enter(), HOOKS[hook].name, Maps::own());
        let files = maps.regions().filter(|region| region.file_offset == 0);
        let mut paths = files.filter_map(|region| CString::new(region.path).ok());
        let defines = |path: &CString| {
            path.as_bytes().starts_with(b"/") && loader::in_library(path, name).is_some()
        };
        self.fill_from(&paths.find(defines).unwrap_or_default());
        Code::new(self.originals[hook].load(Acquire)).unwrap_or_else(|| {
            config::warn(format_args!("the program calls {name:?}, which no library defines"));
            kernel::exit_now(UNDEFINED_SYMBOL_STATUS)
        })
    }
}
