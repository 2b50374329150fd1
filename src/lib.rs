//! The preload's exported symbols. Each turns raw arguments into types, and hands the call to the
//! layers below. docs/architecture.md follows an allocation down through them.

mod bootstrap;
mod counted;
mod cuda;
mod dlsym;
mod handlers;
mod heap;
mod lifecycle;
mod locking;
mod mapping;
mod next;
mod signals;
mod tensorflow;

use gpumem_sys::own_heap::OwnHeap;

#[global_allocator]
static HEAP: OwnHeap = OwnHeap;
