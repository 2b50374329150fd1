//! Everything that depends on the processor. A port adds one folder with the same names in it.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("gpumem supports x86-64 Linux with glibc");

mod x86_64;

pub use x86_64::*;
