//! The C side of TensorFlow's eager ops. Each wrapper gets the arguments that TensorFlow passed.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use gpumem_frameworks::tensorflow::annotation::{self, Layout};
use gpumem_frameworks::tensorflow::execute::{self, EagerOp};
use gpumem_frameworks::tensorflow::graph;
use gpumem_frameworks::tensorflow::symbols::{Helper, OLD_ANNOTATION, OLD_LIBRARIES};
use gpumem_ledger::Handle;
use gpumem_sys::loader;
use gpumem_sys::memory::{self, ThreadWords};
use gpumem_sys::python::Paused;
use gpumem_sys::thread::ReentrancyGuard;

use super::Library;

type Execute = unsafe extern "C-unwind" fn(usize, *mut usize, *mut c_int, usize);

/// A call to `TFE_Execute` of this library.
struct Execution<'a> {
    op: usize,
    results: *mut usize,
    count: *mut c_int,
    /// The caller's status, which running the op overwrites anyway.
    status: usize,
    library: &'a Library,
    original: Execute,
}

/// Wraps the getter of the thread's annotation. Hooks cannot call the getter, which may allocate.
pub unsafe extern "C-unwind" fn annotation(
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    library: &Library,
    original: unsafe extern "C-unwind" fn() -> usize,
) -> usize {
    // SAFETY: it takes no argument.
    let address = unsafe { original() };
    let known = || Layout::from_bits(library.annotation_layout.load(Relaxed));
    if !annotation::is_known(address)
        && let Some(layout) = known().or_else(|| Layout::of_unused(address))
    {
        library.annotation_layout.store(layout as usize, Relaxed);
        // SAFETY: the annotation lives as long as this thread.
        annotation::remember(unsafe { ThreadWords::new(address, layout.words()) }, layout);
    }
    address
}

/// Up to 2.6 there is no getter. C++ calls the variable's initialiser before each use, if anything
/// defines one, and TensorFlow does not.
#[unsafe(export_name = "_ZTHN10tensorflow27ScopedMemoryDebugAnnotation11annotation_E")]
extern "C" fn before_old_annotation() {
    if annotation::is_first_use()
        && let Some(_inside) = ReentrancyGuard::enter()
        && let Some(address) =
            OLD_LIBRARIES.iter().find_map(|own| loader::in_library(own, OLD_ANNOTATION))
    {
        let layout = Layout::Variable;
        // SAFETY: the loader gave this thread's copy, which lives as long as the thread.
        annotation::remember(unsafe { ThreadWords::new(address.get(), layout.words()) }, layout);
    }
}

pub unsafe extern "C-unwind" fn execute(
    op: usize,
    results: *mut usize,
    count: *mut c_int,
    status: usize,
    library: &Library,
    original: Execute,
) {
    // SAFETY: the thread's frames are kept only while it is in this call.
    let paused = unsafe { Paused::new() };
    execute::execute(Execution { op, results, count, status, library, original }, &paused);
}

/// # Safety
/// These are the arguments of this library's `TFE_OpSetAttrShape`.
pub unsafe fn note_shape(library: &Library, arguments: &[usize; 6]) -> Option<()> {
    let [op, attribute, sides, rank, status, _] = *arguments;
    // An unknown rank is negative.
    let rank = usize::try_from(rank as c_int).ok()?;
    // SAFETY: the caller's contract. The attribute and the op's name are C strings, and there are
    // `rank` sides. Setting the attribute overwrites the status.
    let shape = unsafe {
        (CStr::from_ptr(attribute as _) == graph::SHAPE_ATTRIBUTE).then_some(())?;
        let name_of: unsafe extern "C" fn(usize, usize) -> *const c_char =
            library.helper(Helper::OpName)?;
        let name = Some(name_of(op, status)).filter(|own| !own.is_null())?;
        (CStr::from_ptr(name) == graph::VARIABLE_OP).then_some(())?;
        if rank == 0 { &[] } else { std::slice::from_raw_parts(sides as *const u64, rank) }
    };
    graph::new_variable(shape);
    Some(())
}

impl Execution<'_> {
    /// # Safety
    /// The arguments are those that c_api.h lists. Any beyond a function's own are left unread.
    #[inline]
    unsafe fn call(&self, helper: Helper, [a, b, c]: [usize; 3]) -> Option<usize> {
        // SAFETY: the caller's contract.
        unsafe {
            Some(self
                .library
                .helper::<unsafe extern "C" fn(usize, usize, usize) -> usize>(helper)?(
                a, b, c
            ))
        }
    }
}

impl EagerOp for Execution<'_> {
    #[inline]
    fn name(&self) -> Option<&CStr> {
        // SAFETY: the op and status are TensorFlow's, and the name lives until the op runs.
        unsafe {
            let name =
                self.call(Helper::OpName, [self.op, self.status, 0]).filter(|&at| at != 0)?;
            Some(CStr::from_ptr(name as _))
        }
    }

    fn input_count(&self) -> Option<usize> {
        // SAFETY: the op and status are TensorFlow's.
        (unsafe { self.call(Helper::InputCount, [self.op, self.status, 0]) }? as c_int)
            .try_into()
            .ok()
    }

    fn input(&self, index: usize) -> Option<Handle> {
        (index < self.input_count()?).then_some(())?;
        // SAFETY: as above, and the op has this input.
        unsafe { self.call(Helper::Input, [self.op, index, self.status]) }
            .filter(|&at| at != 0)
            .map(Handle)
    }

    fn input_type(&self, index: usize) -> Option<c_int> {
        // SAFETY: the handle is one of the op's.
        unsafe { self.call(Helper::HandleType, [self.input(index)?.0, 0, 0]) }
            .map(|dtype| dtype as c_int)
    }

    fn first_word(&self, index: usize) -> Option<i64> {
        // SAFETY: as above, and the tensor is deleted once.
        unsafe {
            let tensor = self
                .call(Helper::Resolve, [self.input(index)?.0, self.status, 0])
                .filter(|&at| at != 0)?;
            let word = self.call(Helper::TensorData, [tensor, 0, 0]).and_then(memory::try_read);
            self.call(Helper::DeleteTensor, [tensor, 0, 0]);
            word.map(i64::from_ne_bytes)
        }
    }

    #[inline]
    fn run(&mut self) {
        // SAFETY: these are the arguments that TensorFlow passed.
        unsafe { (self.original)(self.op, self.results, self.count, self.status) }
    }

    fn has_succeeded(&self) -> bool {
        // SAFETY: the status is TensorFlow's.
        unsafe { self.call(Helper::StatusCode, [self.status, 0, 0]) }.map(|code| code as c_int)
            == Some(0)
    }

    fn first_result(&self) -> Option<Handle> {
        // SAFETY: the caller has room for this many results.
        unsafe { (*self.count > 0).then(|| Handle(*self.results)) }
    }
}
