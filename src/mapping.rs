//! The hooks for anonymous mappings. Every function has its libc namesake's contract.

use std::ffi::c_int;

use gpumem_resource::mappings::{self, Backing};

use crate::next::{self, Pointer};

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: Pointer,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Pointer {
    let backing = match protection {
        _ if flags & libc::MAP_ANONYMOUS == 0 => Backing::File,
        libc::PROT_NONE => Backing::Reservation,
        _ => Backing::Memory,
    };
    let fixed = (flags & libc::MAP_FIXED != 0).then_some(hint.addr());
    // SAFETY: the caller's contract.
    let call = || mapped(unsafe { next::MMAP.get()(hint, bytes, protection, flags, file, offset) });
    mappings::map(fixed, bytes, backing, call).map_or(libc::MAP_FAILED, |start| start as Pointer)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    hint: Pointer,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Pointer {
    // SAFETY: with 64-bit words the two are one function.
    unsafe { mmap(hint, bytes, protection, flags, file, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Pointer, bytes: usize) -> c_int {
    // SAFETY: the caller's contract.
    let call = || (unsafe { next::MUNMAP.get()(start, bytes) } == 0).then_some(());
    mappings::unmap(start.addr(), bytes, call).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: Pointer, bytes: usize, protection: c_int) -> c_int {
    // SAFETY: the caller's contract.
    let call = || (unsafe { next::MPROTECT.get()(start, bytes, protection) } == 0).then_some(());
    let outcome = match protection & libc::PROT_WRITE {
        0 => call(),
        _ => mappings::make_writable(start.addr(), bytes, call),
    };
    outcome.map_or(-1, |()| 0)
}

/// libc's is variadic. Its fifth argument arrives in the same register either way.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Pointer,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    target: Pointer,
) -> Pointer {
    // SAFETY: the caller's contract.
    let call = || mapped(unsafe { next::MREMAP.get()(old, old_bytes, bytes, flags, target) });
    let start =
        mappings::remap(old.addr(), old_bytes, bytes, flags & libc::MREMAP_FIXED != 0, call);
    start.map_or(libc::MAP_FAILED, |start| start as Pointer)
}

fn mapped(start: Pointer) -> Option<usize> {
    (start != libc::MAP_FAILED).then_some(start as usize)
}
