//! x86-64, with the System V calling convention.

mod cfi;
mod entry_points;
mod registers;
mod thread_slot;

use std::arch::asm;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use cfi::{Rule, Scratch};
pub use entry_points::{INDEX_BITS, STUB_BYTES, SavedArguments, call_with_result};
pub use registers::{Registers, return_address_slot};

pub const PAGE_BYTES: usize = 4096;

/// The versions that glibc has given `dlsym`.
pub const DLSYM_VERSIONS: [&CStr; 2] = [c"GLIBC_2.2.5", c"GLIBC_2.34"];

/// The addresses of gpumem's own code.
#[inline]
pub fn own_code() -> Range<usize> {
    let (start, end): (usize, usize);
    // SAFETY: this only takes the addresses of two symbols that the linker defines. They are marked
    // hidden, so that a program which exports its own does not replace them.
    unsafe {
        asm!(
            ".hidden __ehdr_start, _etext",
            "lea {start}, [rip + __ehdr_start]",
            "lea {end}, [rip + _etext]",
            start = out(reg) start,
            end = out(reg) end,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    start..end
}

/// Aligns the function that it begins, so that the processor fetches its usual path at once.
#[inline(always)]
pub fn start_cache_line() {
    // SAFETY: at most it adds instructions that do nothing.
    unsafe { asm!(".p2align 6", options(nomem, nostack, preserves_flags)) }
}

/// Whether a word has bit `key / 16 % 64`. The compiler's own test makes `free` longer and slower.
#[inline(always)]
pub fn has_bit(word: &AtomicU64, key: u32) -> bool {
    // SAFETY: it only computes in registers.
    unsafe {
        asm!(
            "shr ecx, 4",
            "bt {word}, rcx",
            "jc {found}",
            word = in(reg) word.load(Relaxed),
            inout("ecx") key => _,
            found = label { return true },
            options(nomem, nostack),
        );
    }
    false
}
