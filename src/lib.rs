//! The preload's exported symbols. Each turns raw arguments into types, and hands the call to the
//! layers below. docs/architecture.md follows an allocation down through them.

mod bootstrap;
mod counted;
mod cuda;
mod dlsym;
mod handlers;
mod heap;
mod jax;
mod library;
mod lifecycle;
mod locking;
mod mapping;
mod next;
mod pytorch;
mod signals;
mod tensorflow;

use gpumem_sys::own_heap::OwnHeap;

#[global_allocator]
static HEAP: OwnHeap = OwnHeap;

/// Exports a table of functions. Each saves the argument registers, lets `$route` look at them with the
/// function's place in the table, and jumps where that says.
macro_rules! routed_exports {
    ($route:ident; $($name:ident $role:tt)*) => {
        enum Index { $($name),* }

        $(#[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            gpumem_sys::jump_with_index!(Index::$name as usize, save_and_route)
        })*

        #[unsafe(naked)]
        unsafe extern "C" fn save_and_route() {
            gpumem_sys::route_by_number!($route)
        }
    };
}
use routed_exports;
