//! The exports that stand in for TensorFlow's own functions.
//!
//! Each saves the argument registers, lets [`route`] look at them, and jumps where that says: to
//! the original, or to a wrapper that also wants to see the result.

use std::arch::naked_asm;

use crate::symbols::{self, HOOKS, Role};
use crate::sys::{memory, thread};
use crate::tensorflow::{Library, adopt, allocator, execute, graph, pooled, steps};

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
/// gets the library and the original as its fifth and sixth. The constructor takes five.
unsafe extern "C-unwind" fn route(
    arguments: &mut [usize; 6],
    index: usize,
    caller: usize,
) -> usize {
    let (role, [first, second, third, ..]) = (HOOKS[index].role, *arguments);
    // Other libraries built on XLA have allocators of the same names. A vtable says whose this is.
    // SAFETY: that argument is an object with virtual functions.
    let object = role.object().map(|at| (at, unsafe { memory::read(arguments[at]) }));
    let (library, original) = Library::original(object.map_or(caller, |(_, class)| class), index);
    let client = object.and_then(|(at, class)| Some((at, pooled::client(arguments[at], class)?)));
    if let Some((at, client)) = client {
        if matches!(role, Role::Carve | Role::Stats) {
            arguments[at] = std::ptr::from_ref(client).addr();
        } else if let Some(answer) = client.answer(role, second as u64) {
            arguments[0] = answer as usize;
            return (give as *const ()).addr();
        }
    }
    let mut wrap = |wrapper: *const ()| {
        if role != Role::ConstructAllocator {
            arguments[4] = std::ptr::from_ref(library).addr();
        }
        arguments[5] = original.get();
        wrapper.addr()
    };
    match role {
        Role::Carve if client.is_some() => return wrap(pooled::carve as _),
        Role::Stats if client.is_some() => return wrap(pooled::stats as _),
        _ if thread::current().is_inside() => {}
        Role::Carve => return wrap(allocator::carve as _),
        Role::ConstructAllocator => return wrap(adopt::construct as _),
        // SAFETY: these are the options, and a number in the low half of its register.
        Role::ChooseAllocator => unsafe { adopt::note_options(library, second, third as u32 as _) },
        Role::AllocateTensor => return wrap(allocator::allocate_tensor as _),
        Role::Annotation => return wrap(execute::annotation as _),
        Role::Execute => return wrap(execute::execute as _),
        // When a batch is refused, tf.data asks for the size of its null tensor, and the allocator
        // would crash before the error is raised.
        Role::SizeOf if second == 0 => {
            arguments[0] = 0;
            return (give as *const ()).addr();
        }
        Role::SizeOf | Role::RequestedSizeOf | Role::IdOf | Role::Stats | Role::ClearStats => {}
        Role::Uncarve => allocator::uncarve(second),
        // SAFETY: the C API takes these names as C strings.
        Role::NewOperation => unsafe { graph::new_operation(first, second as _, third as _) },
        // SAFETY: as above.
        Role::GraphToFunction => unsafe { graph::to_function(first, second as _) },
        Role::SessionRun => steps::run_session(),
        Role::OpenTape => steps::open_tape(Some(first)),
        Role::ReopenTape => steps::open_tape(None),
        Role::CloseTape => steps::close_tape(),
        Role::TakeGradient => steps::take_gradient(),
    }
    original.get()
}

extern "C" fn give(answer: usize) -> usize {
    answer
}
