//! Hooks JAX's virtual functions, by pointing their entries in its vtables at gpumem's.

mod execute;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpumem_frameworks::jax::symbols::{self, Group, NAMES, Symbol};
use gpumem_frameworks::jax::{self, dispatch, host_queue};
use gpumem_frameworks::tensorflow::symbols::HOOKS;
use gpumem_record::FilePath;
use gpumem_sys::arch::{STUB_BYTES, SavedArguments};
use gpumem_sys::image::Image;
use gpumem_sys::loader::{self, Code};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{numbered_stubs, route_by_number, vtable};

use crate::tensorflow;

/// The address of each [`Symbol`], once its library has been hooked.
static FOUND: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];
/// Whether the plugin and the module have been looked at. A process has one of each.
static SEEN: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// A library's own symbols.
struct Found {
    image: Image,
    symbols: [Range<usize>; NAMES.len()],
    /// Those of TensorFlow's [`HOOKS`].
    shared: [usize; HOOKS.len()],
}

#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    numbered_stubs!(NAMES.len(), save_and_route)
}

#[unsafe(naked)]
unsafe extern "C" fn save_and_route() {
    route_by_number!(route)
}

#[inline]
pub fn is_entry_point(name: &CStr) -> bool {
    name == symbols::PLUGIN_ENTRY || symbols::MODULE_ENTRIES.contains(&name)
}

/// The program has found one of JAX's entry points, and has not yet run any of that library's code.
#[cold]
pub fn hook_library(entry: Code, name: &CStr) -> Option<()> {
    let (inside, is_plugin) = (ReentrancyGuard::enter()?, name == symbols::PLUGIN_ENTRY);
    let code = loader::linked_by(entry.get(), symbols::WRAPPED_ENTRY).filter(|_| !is_plugin);
    let image = Image::containing(code.unwrap_or(entry).get())?;
    let is_known =
        !is_plugin || FilePath(image.path.clone()).name().starts_with(symbols::PLUGIN_FILE);
    (is_known && !SEEN[usize::from(is_plugin)].swap(true, AcqRel)).then_some(())?;
    let found = Found::in_file_of(image);
    let is_hooked = if is_plugin { found.hook_allocators() } else { found.hook_calls() }.is_some();
    drop((found, inside));
    (!is_hooked).then(if is_plugin {
        jax::note_unknown_allocator
    } else {
        jax::note_unknown_dispatch
    })
}

fn found(symbol: Symbol) -> Option<Code> {
    Code::new(FOUND[symbol as usize].load(Acquire))
}

impl Found {
    fn in_file_of(image: Image) -> Self {
        let (mut symbols, mut shared) = ([const { 0..0 }; NAMES.len()], [0; HOOKS.len()]);
        vtable::visit_symbols(&image, |name, addresses| {
            if let Some(hook) = HOOKS.iter().position(|own| own.to_bytes() == name) {
                shared[hook] = addresses.start;
            }
            if let Some(index) = symbols::index_of(name) {
                symbols[index] = addresses;
            }
        });
        Self { image, symbols, shared }
    }

    fn hook_allocators(&self) -> Option<()> {
        tensorflow::LIBRARIES.add(&self.image, |library| {
            (0..).zip(self.shared).for_each(|(hook, address)| library.set_original(hook, address))
        })?;
        self.hook(symbols::ASYNC_TENSORS);
        self.hook(symbols::SLABS)
    }

    fn hook_calls(&self) -> Option<()> {
        use Symbol::{ArrayShape, ArrayTable, ArrayType, ExecutableName};
        [ExecutableName, ArrayTable, ArrayType, ArrayShape]
            .into_iter()
            .for_each(|own| self.keep(own));
        self.hook(symbols::DISPATCH)?;
        self.hook(symbols::HOST_QUEUE);
        Some(())
    }

    fn keep(&self, symbol: Symbol) {
        FOUND[symbol as usize].store(self.symbols[symbol as usize].start, Release);
    }

    fn hook(&self, group: Group) -> Option<()> {
        let entry = |&(function, table): &(Symbol, Symbol)| {
            let code = Code::new(self.symbols[function as usize].start)?;
            Some((function, vtable::find_entry(self.symbols[table as usize].clone(), code)?))
        };
        for (function, entry) in group.iter().map(entry).collect::<Option<Vec<_>>>()? {
            self.keep(function);
            let stub = Code::new((stubs as *const ()).addr() + function as usize * STUB_BYTES)?;
            // SAFETY: the stub keeps the arguments, and ends in the function that was there.
            unsafe { vtable::patch(&self.image, entry, stub) }?;
        }
        Some(())
    }
}

/// Returns the function to jump to. `index` is that of a [`Symbol`].
unsafe extern "C-unwind" fn route(
    saved: &mut SavedArguments,
    index: usize,
    caller: usize,
) -> usize {
    let is = |symbol: Symbol| index == symbol as usize;
    let arguments = saved.with_result();
    match () {
        _ if is(Symbol::Execute) => {
            saved.integers = arguments;
            return (execute::execute as *const ()).addr();
        }
        _ if is(Symbol::Preallocate) => {
            saved.integers[2] = FOUND[index].load(Acquire);
            return (preallocate as *const ()).addr();
        }
        _ if is(Symbol::PromiseOutput) => host_queue::promise(arguments[3] as u64),
        _ if is(Symbol::AllocateOnHost) => host_queue::allocate(arguments[2] as u64),
        _ if is(Symbol::StartTask) => host_queue::start_task(),
        _ => {
            if !is(Symbol::Uncarve) {
                dispatch::announce(saved.integers[2] as u64);
            }
            let hook = HOOKS.iter().position(|own| own.to_bytes() == NAMES[index].0.as_bytes());
            if let Some(hook) = hook {
                // SAFETY: this is that function, with its arguments.
                return unsafe { tensorflow::route(saved, hook, caller) };
            }
        }
    }
    FOUND[index].load(Acquire)
}

unsafe extern "C-unwind" fn preallocate(
    this: usize,
    stream: usize,
    original: unsafe extern "C-unwind" fn(usize, usize),
) {
    // SAFETY: these are the arguments that JAX passed.
    jax::preallocate(this, || unsafe { original(this, stream) });
}
