//! The exports that stand in for TensorFlow's own functions.
//!
//! Each saves the argument registers, lets [`route`] look at them, and jumps where that says: to
//! the original, or to a wrapper that also wants to see the result.

use std::arch::naked_asm;

use crate::symbols::{self, HOOKS, Role};
use crate::sys::{memory, thread};
use crate::tensorflow::{Library, allocator, execute, graph};

macro_rules! export {
    ($($name:ident $role:tt)*) => {
        #[expect(non_camel_case_types)]
        enum Index { $($name),* }

        $(#[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "mov r11d, {index}",
                "jmp {common}",
                index = const Index::$name as usize,
                common = sym save_and_route,
            )
        })*
    };
}

symbols::with_table!(export);

#[unsafe(naked)]
unsafe extern "C" fn save_and_route() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov rdi, rsp",
        "mov esi, r11d",
        "mov rdx, [rsp + 56]",
        "call {route}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "jmp rax",
        ".cfi_endproc",
        route = sym route,
    )
}

/// Returns the function to jump to. Wrapped functions take at most four arguments, so a wrapper
/// gets the library and the original as its fifth and sixth.
unsafe extern "C-unwind" fn route(
    arguments: &mut [usize; 6],
    index: usize,
    caller: usize,
) -> usize {
    let (role, [first, second, third, ..]) = (HOOKS[index].role, *arguments);
    // Other libraries built on XLA have allocators of the same names. A vtable says whose this is.
    let owner = match role {
        // SAFETY: the first argument is an object with virtual functions.
        Role::Carve | Role::Uncarve | Role::SizeOf | Role::AllocateTensor => unsafe {
            memory::read(first)
        },
        _ => caller,
    };
    let (library, original) = Library::original(owner, index);
    let mut wrap = |wrapper: *const ()| {
        arguments[4..].copy_from_slice(&[std::ptr::from_ref(library).addr(), original.get()]);
        wrapper.addr()
    };
    match role {
        _ if thread::current().is_inside() => {}
        Role::Carve => return wrap(allocator::carve as _),
        Role::AllocateTensor => return wrap(allocator::allocate_tensor as _),
        Role::Annotation => return wrap(execute::annotation as _),
        Role::Execute => return wrap(execute::execute as _),
        Role::SizeOf if second == 0 => return wrap(allocator::size_of_nothing as _),
        Role::SizeOf => {}
        Role::Uncarve => allocator::uncarve(second),
        // SAFETY: the C API takes these names as C strings.
        Role::NewOperation => unsafe { graph::new_operation(first, second as _, third as _) },
        // SAFETY: as above.
        Role::GraphToFunction => unsafe { graph::to_function(first, second as _) },
        Role::OpenTape => graph::open_tape(),
        Role::TakeGradient => graph::take_gradient(),
    }
    original.get()
}
