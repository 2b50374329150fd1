//! The exports that stand in for TensorFlow's own functions.
//!
//! Each saves the argument registers, lets [`route`] look at them, and jumps where that says: to
//! the original, or to a wrapper that also wants to see the result.

mod allocator;
mod eager;
mod library;
mod xla;

use std::ffi::CStr;

use gpumem_frameworks::tensorflow::allocator::uncarve;
use gpumem_frameworks::tensorflow::symbols::{ROLES, Role};
use gpumem_frameworks::tensorflow::{graph, pooled, steps};
use gpumem_ledger::GraphId;
use gpumem_sys::arch::SavedArguments;
use gpumem_sys::{memory, thread};

pub use self::library::LIBRARIES;
use self::library::NAMES;
use crate::library::Library;

macro_rules! export {
    ($($table:tt)*) => { crate::routed_exports!(route; $($table)*); };
}

gpumem_frameworks::with_tensorflow_hooks!(export);

/// Returns the function to jump to. Wrapped functions take at most four arguments, so a wrapper
/// gets the library and the original as its fifth and sixth. The constructor takes five.
pub unsafe extern "C-unwind" fn route(
    saved: &mut SavedArguments,
    index: usize,
    caller: usize,
) -> usize {
    let role = ROLES[index];
    let mut arguments =
        if role.has_indirect_result() { saved.with_result() } else { saved.integers };
    let [first, second, third, fourth, ..] = arguments;
    // Other libraries built on XLA have allocators of the same names. A vtable says whose this is.
    // SAFETY: that argument is an object with virtual functions.
    let object = role.object().map(|at| (at, unsafe { memory::read(arguments[at]) }));
    let (library, original) =
        LIBRARIES.original(NAMES, object.map_or(caller, |(_, class)| class), index);
    let client = object.and_then(|(at, class)| Some((at, pooled::client(arguments[at], class)?)));
    if let Some((at, client)) = client {
        if matches!(role, Role::Carve | Role::Stats) {
            arguments[at] = std::ptr::from_ref(client).addr();
        } else if let Some(answer) = client.answer(role, second as u64) {
            saved.integers[0] = answer as usize;
            return (give as *const ()).addr();
        }
    }
    let mut wrap = |wrapper: *const ()| {
        saved.integers = arguments;
        if !matches!(role, Role::ConstructAllocator | Role::ConstructOldAllocator) {
            saved.integers[4] = std::ptr::from_ref(library).addr();
        }
        saved.integers[5] = original.get();
        wrapper.addr()
    };
    match role {
        Role::Carve if client.is_some() => return wrap(allocator::carve_pooled as _),
        Role::Stats if client.is_some() => return wrap(allocator::pooled_stats as _),
        _ if thread::current().is_inside() => {}
        Role::Carve => return wrap(allocator::carve as _),
        Role::ConstructAllocator => return wrap(allocator::construct::<true> as _),
        Role::ConstructOldAllocator => return wrap(allocator::construct::<false> as _),
        // SAFETY: these are the options, and a number in the low half of its register.
        Role::ChooseAllocator => unsafe {
            allocator::note_options(library, second, third as u32 as _)
        },
        Role::AllocateTensor => return wrap(allocator::allocate_tensor as _),
        Role::Annotation => return wrap(eager::annotation as _),
        Role::Execute => return wrap(eager::execute as _),
        // When a batch is refused, tf.data asks for the size of its null tensor, and the allocator
        // would crash before the error is raised.
        Role::SizeOf if second == 0 => {
            saved.integers[0] = 0;
            return (give as *const ()).addr();
        }
        Role::SizeOf | Role::RequestedSizeOf | Role::IdOf | Role::Stats | Role::ClearStats => {}
        Role::Uncarve => uncarve(second),
        // SAFETY: the C API takes these names as C strings.
        Role::NewOperation => unsafe {
            if let Some((op_type, name)) = text(second).zip(text(third)) {
                graph::new_operation(GraphId(first), op_type, name);
            }
        },
        // SAFETY: as above.
        Role::GraphToFunction => unsafe {
            text(second).into_iter().for_each(|name| graph::to_function(GraphId(first), name))
        },
        // SAFETY: the C API takes a C string, and then that many bytes.
        Role::SetText => unsafe {
            if CStr::from_ptr(second as _) == graph::PATH_ATTRIBUTE && third != 0 {
                str::from_utf8(memory::bytes(third, fourth))
                    .into_iter()
                    .for_each(graph::name_variable);
            }
        },
        // SAFETY: these are the arguments that TensorFlow passed.
        Role::SetShape => _ = unsafe { eager::note_shape(library, &arguments) },
        // SAFETY: these are the module and its buffers.
        Role::DumpPlan => unsafe { xla::note_plan(library, second, third) },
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

/// # Safety
/// `address` is null, or a C string that outlives the result.
unsafe fn text<'a>(address: usize) -> Option<&'a str> {
    // SAFETY: the caller's contract.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as _) }.to_str().ok())?
}
