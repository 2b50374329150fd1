//! The preload. docs/architecture.md follows an allocation through it.
//!
//! Layers point one way: [`hooks`] exports the symbols and calls [`tensorflow`] and [`cuda`]. They
//! call [`pool`], [`limit`] and [`watch`], then [`process`], which call [`tracker`], which calls [`stack`].
//! All of them stand on [`driver`], [`symbols`] and [`sys`].

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("gpumem supports x86-64 Linux with glibc");

mod config;
mod cuda;
mod driver;
mod family;
mod hooks;
mod limit;
mod pool;
mod process;
mod share;
mod stack;
mod symbols;
mod sys;
mod tensorflow;
mod tracker;
mod watch;
