//! A stand-in for libcuda and NVML that real TensorFlow accepts. Device memory is `mmap` and
//! kernels do nothing. docs/testing.md lists its settings.

#[macro_use]
mod api;
mod calls;
mod contexts;
mod copies;
mod devices;
mod events;
mod fork;
mod graphs;
mod kernels;
mod memory;
mod nvml;
mod pages;
mod pointers;
mod pools;
mod sharing;
mod state;
mod streams;
mod vmm;
mod work;
