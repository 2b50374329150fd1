//! This thread's Python frames and the interpreter's objects, for a framework's hooks.

use std::cell::RefCell;

use gpumem_holders::{Address, Interpreter, Layout, Memory};
use gpumem_record::PythonFrameId;
use gpumem_stacks::python::cached_user_line;
use gpumem_sys::python::Frame;
use gpumem_sys::snoop::Snoop;
use gpumem_sys::thread::ReentrancyGuard;

use crate::{Tracker, buffers};

/// This process's memory, as a search reads it.
pub struct Reader(pub Snoop);

impl Memory for Reader {
    fn read(&self, address: Address, buffer: &mut [u8]) -> bool {
        self.0.read(address as usize, buffer)
    }
}

/// Shows `visit` the frames, innermost first, until it says no. It must not panic.
#[inline]
pub fn walk(inside: &ReentrancyGuard, visit: impl FnMut(Frame) -> bool) {
    let visit = RefCell::new(visit);
    let walk = |python: &gpumem_sys::python::Interpreter| python.walk_own(&mut *visit.borrow_mut());
    let quickly = |python: &_| {
        walk(python);
        Some(())
    };
    buffers::with_interpreter(inside, quickly, |own| own.modules.interpreter().map_or((), walk));
}

#[inline]
pub fn user_line(inside: &ReentrancyGuard) -> Option<PythonFrameId> {
    buffers::with_interpreter(inside, cached_user_line, |own| own.modules.user_line())?
}

impl Tracker {
    /// `None` if its objects are laid out in a way that is not known.
    pub fn searchable_interpreter(&self) -> Option<Interpreter> {
        let runtime = self.modules.interpreters_image()?.export(c"_PyRuntime")?.start as u64;
        Some(Interpreter { layout: Layout::of(self.modules.python_version.as_ref()?)?, runtime })
    }
}
