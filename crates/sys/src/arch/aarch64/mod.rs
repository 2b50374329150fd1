//! aarch64, with Arm's procedure call standard.

mod entry_points;
mod thread_slot;

use std::arch::asm;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gimli::{AArch64, Register, Vendor};

pub use entry_points::{SavedArguments, call_with_result, forward_with_result};

pub(super) const STACK_POINTER: Register = AArch64::SP;
pub(super) const FRAME_POINTER: Register = AArch64::X29;
pub(super) const RETURN_ADDRESS: Register = AArch64::X30;
/// Its tables say where return addresses are signed.
pub(super) const DWARF_VENDOR: Vendor = Vendor::AArch64;

/// The versions that glibc has given `dlsym`.
pub const DLSYM_VERSIONS: [&CStr; 2] = [c"GLIBC_2.17", c"GLIBC_2.34"];

/// Kernels are built with 4, 16 or 64 KiB.
#[inline]
pub fn page_bytes() -> usize {
    // SAFETY: it reads a variable that the loader sets before any code of gpumem's runs.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// The instruction, stack and frame pointers of the function that this is inlined in.
#[inline(always)]
pub(super) fn pointers() -> [usize; 3] {
    let (instruction, stack, frame): (usize, usize, usize);
    // SAFETY: this only copies registers. Claiming the link register makes the function save it first.
    unsafe {
        asm!(
            "mov {stack}, sp",
            "mov {frame}, x29",
            "adr {instruction}, .",
            instruction = out(reg) instruction,
            stack = out(reg) stack,
            frame = out(reg) frame,
            out("lr") _,
            options(nomem, nostack, preserves_flags),
        );
    }
    [instruction, stack, frame]
}

/// The instruction that a saved return address stands for. Its high bits may be a signature.
#[inline(always)]
pub fn code_address(saved: usize) -> usize {
    saved & (usize::MAX >> 16)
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
            "adrp {start}, __ehdr_start",
            "add {start}, {start}, :lo12:__ehdr_start",
            "adrp {end}, _etext",
            "add {end}, {end}, :lo12:_etext",
            start = out(reg) start,
            end = out(reg) end,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    start..end
}

/// Whether aligning a hook pays has not been measured on this processor.
#[inline(always)]
pub fn start_cache_line() {}

/// Whether a word has bit `key / 16 % 64`.
#[inline(always)]
pub fn has_bit(word: &AtomicU64, key: u32) -> bool {
    word.load(Relaxed) >> (key / 16 % 64) & 1 != 0
}
