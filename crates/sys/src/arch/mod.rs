//! Everything that depends on the processor. A port adds one folder with the same names in it.

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("gpumem supports x86-64 and aarch64 Linux with glibc");

mod cfi;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod port;
mod registers;

pub use cfi::{Rule, Scratch};
pub use port::*;
pub use registers::Registers;

/// Every page size is a multiple of this, so one byte of such a range shows that all can be read.
pub const SMALLEST_PAGE_BYTES: usize = 4096;
/// An entry point's index goes in these low bits of a word, below an address.
pub const INDEX_BITS: u32 = 16;
/// The distance between the entry points of [`numbered_stubs`](crate::numbered_stubs).
pub const STUB_BYTES: usize = 16;
