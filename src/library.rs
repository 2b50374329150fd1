//! Finds the functions that gpumem's exports hide, for each library that calls them.
//!
//! Python loads a framework outside the global scope, where `RTLD_NEXT` does not look, and a process
//! may hold several copies of one function.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpumem_sys::image::Image;
use gpumem_sys::kernel;
use gpumem_sys::loader::{self, Code};
use gpumem_sys::procfs::Maps;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::config;

const MAX_LIBRARIES: usize = 128;
pub const MAX_HOOKS: usize = 48;
pub const MAX_HELPERS: usize = 16;
/// What the loader exits with when a symbol is undefined.
const UNDEFINED_SYMBOL_STATUS: i32 = 127;

/// The libraries that have called one framework's functions.
pub struct Libraries {
    all: [Library; MAX_LIBRARIES],
    claimed: AtomicUsize,
    /// Serves code that is in no library, or that came when the table was full.
    any: Library,
}

/// The functions that gpumem hooks in a framework, and the names of each that it only calls.
#[derive(Clone, Copy)]
pub struct Names {
    pub hooks: &'static [&'static CStr],
    pub helpers: &'static [&'static [&'static CStr]],
}

/// An entry is never removed, since looking a name up in a library keeps it loaded.
pub struct Library {
    start: AtomicUsize,
    /// Zero until the rest has been written.
    end: AtomicUsize,
    originals: [AtomicUsize; MAX_HOOKS],
    helpers: [AtomicUsize; MAX_HELPERS],
    /// The layout of its annotation, once it is known.
    pub annotation_layout: AtomicUsize,
}

impl Libraries {
    pub const fn new() -> Self {
        let all = [const { Library::new() }; MAX_LIBRARIES];
        Self { all, claimed: AtomicUsize::new(0), any: Library::new() }
    }

    /// The library that holds `address`, and what one of the hooks would be to it without gpumem.
    #[inline]
    pub fn original(&self, names: Names, address: usize, hook: usize) -> (&Library, Code) {
        let claimed = &self.all[..self.claimed.load(Relaxed).min(MAX_LIBRARIES)];
        let holds = |library: &&Library| {
            address < library.end.load(Acquire) && address >= library.start.load(Relaxed)
        };
        let library = claimed.iter().find(holds).or_else(|| self.discover(names, address));
        let library = library.unwrap_or(&self.any);
        (library, library.original(hook).unwrap_or_else(|| library.search_everywhere(names, hook)))
    }

    #[cold]
    fn discover(&self, names: Names, address: usize) -> Option<&Library> {
        let _inside = ReentrancyGuard::enter();
        let has_room = self.claimed.load(Relaxed) < MAX_LIBRARIES;
        let image = has_room.then(|| Image::containing(address))??;
        let path = CString::new(&image.path[..]).ok()?;
        self.add(&image, |library| library.fill_from(names, &path))
    }

    /// `fill` gives it its functions.
    pub fn add(&self, image: &Image, fill: impl FnOnce(&Library)) -> Option<&Library> {
        let library = self.all.get(self.claimed.fetch_add(1, Relaxed))?;
        fill(library);
        library.start.store(image.span.start, Relaxed);
        library.end.store(image.span.end, Release);
        Some(library)
    }
}

impl Library {
    const fn new() -> Self {
        Self {
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            originals: [const { AtomicUsize::new(0) }; MAX_HOOKS],
            helpers: [const { AtomicUsize::new(0) }; MAX_HELPERS],
            annotation_layout: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub fn original(&self, hook: usize) -> Option<Code> {
        Code::new(self.originals[hook].load(Acquire))
    }

    pub fn set_original(&self, hook: usize, address: usize) {
        self.originals[hook].store(address, Release);
    }

    #[inline]
    pub fn helper_at(&self, index: usize) -> Option<Code> {
        Code::new(self.helpers[index].load(Relaxed))
    }

    /// Looks up what is still missing, in the order that the loader would.
    fn fill_from(&self, names: Names, path: &CStr) {
        let fill = |slot: &AtomicUsize, names: &[&CStr]| {
            let find = |name: &&CStr| loader::next(name).or_else(|| loader::in_library(path, name));
            if slot.load(Relaxed) == 0 {
                slot.store(names.iter().find_map(find).map_or(0, Code::get), Release);
            }
        };
        self.helpers.iter().zip(names.helpers).for_each(|(slot, names)| fill(slot, names));
        self.originals.iter().zip(names.hooks).for_each(|(slot, name)| fill(slot, &[name]));
    }

    /// After a tail call, the return address is in a library that may know nothing of the framework.
    #[cold]
    fn search_everywhere(&self, names: Names, hook: usize) -> Code {
        let (_inside, name, maps) = (ReentrancyGuard::enter(), names.hooks[hook], Maps::own());
        let files = maps.regions().filter(|region| region.file_offset == 0);
        let mut paths = files.filter_map(|region| CString::new(region.path).ok());
        let defines = |path: &CString| {
            path.as_bytes().starts_with(b"/") && loader::in_library(path, name).is_some()
        };
        self.fill_from(names, &paths.find(defines).unwrap_or_default());
        self.original(hook).unwrap_or_else(|| {
            config::warn(format_args!("the program calls {name:?}, which no library defines"));
            kernel::exit_now(UNDEFINED_SYMBOL_STATUS)
        })
    }
}
