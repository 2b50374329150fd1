//! x86-64, with the System V calling convention.

mod entry_points;
mod thread_slot;

use std::arch::asm;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gimli::{Register, Vendor, X86_64};

pub use entry_points::{SavedArguments, call_with_result, forward_with_result};

pub(super) const STACK_POINTER: Register = X86_64::RSP;
pub(super) const FRAME_POINTER: Register = X86_64::RBP;
pub(super) const RETURN_ADDRESS: Register = X86_64::RA;
pub(super) const DWARF_VENDOR: Vendor = Vendor::Default;

/// The versions that glibc has given `dlsym`.
pub const DLSYM_VERSIONS: [&CStr; 2] = [c"GLIBC_2.2.5", c"GLIBC_2.34"];

#[inline(always)]
pub fn page_bytes() -> usize {
    super::SMALLEST_PAGE_BYTES
}

/// The instruction, stack and frame pointers of the function that this is inlined in.
#[inline(always)]
pub(super) fn pointers() -> [usize; 3] {
    let (instruction, stack, frame): (usize, usize, usize);
    // SAFETY: this only copies registers. The outputs are named so that none of them is rbp.
    unsafe {
        asm!(
            "lea rax, [rip]",
            "mov rcx, rsp",
            "mov rdx, rbp",
            out("rax") instruction,
            out("rcx") stack,
            out("rdx") frame,
            options(nomem, nostack, preserves_flags),
        );
    }
    [instruction, stack, frame]
}

/// The instruction that a saved return address stands for.
#[inline(always)]
pub fn code_address(saved: usize) -> usize {
    saved
}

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
