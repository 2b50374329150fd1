//! Hooks for virtual functions that a library hides from the dynamic linker.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object};

use crate::image::Image;
use crate::kernel::{self, page_bytes};
use crate::loader::Code;
use crate::memory;

/// From the start of a vtable to the address that its objects hold.
pub const HEADER_BYTES: usize = 16;

/// Shows `visit` each symbol in the full table of a library's file, with its addresses. It shows none
/// if the file is stripped, or is no longer the one that was loaded.
pub fn visit_symbols(image: &Image, mut visit: impl FnMut(&[u8], Range<usize>)) -> Option<()> {
    let file = File::open(OsStr::from_bytes(&image.path)).ok()?;
    // SAFETY: the map is only read. Installers replace a library, and do not change it.
    let bytes = unsafe { Mmap::map(&file) }.ok()?;
    let file = ElfFile64::<LE>::parse(&*bytes).ok()?;
    (file.build_id().ok()? == image.build_id()).then_some(())?;
    let table = file.elf_symbol_table();
    for symbol in table.iter().filter(|symbol| symbol.st_size.get(LE) > 0) {
        visit(table.symbol_name(LE, symbol).unwrap_or_default(), image.addresses_of(symbol));
    }
    Some(())
}

/// The address of the entry in a vtable that points to a function.
pub fn find_entry(table: Range<usize>, function: Code) -> Option<usize> {
    let holds = |&entry: &usize| memory::try_read(entry) == Some(function.get().to_ne_bytes());
    table.step_by(size_of::<usize>()).find(holds)
}

/// Points an entry of one of an image's vtables at another function.
///
/// # Safety
/// `entry` is from [`find_entry`], and `hook` may be called as the function that is there.
pub unsafe fn patch(image: &Image, entry: usize, hook: Code) -> Option<()> {
    let is_protected = image.protected().is_some_and(|range| range.contains(&entry));
    let protect = |protection| {
        let page = entry & !(page_bytes() - 1);
        // SAFETY: the page has only data, and stays readable.
        (unsafe { kernel::mprotect(page as _, page_bytes(), protection) } == 0).then_some(())
    };
    protect(libc::PROT_READ | libc::PROT_WRITE)?;
    // SAFETY: the entry is an aligned word, and is now writable.
    unsafe { AtomicUsize::from_ptr(entry as _) }.store(hook.get(), Release);
    if is_protected {
        protect(libc::PROT_READ);
    }
    Some(())
}
