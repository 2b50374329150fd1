//! One call to a hooked CUDA function: the only door to its arguments and to the original.

use super::{Hook, SUCCESS, Status};
use crate::sys::loader::{self, Code};
use crate::sys::memory;

type Original = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> Status;

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub struct Call {
    pub hook: &'static Hook,
    pub arguments: [u64; 5],
    original: Original,
}

/// Proof that the original succeeded, and so that its pointer arguments were good.
#[derive(Clone, Copy)]
pub struct Succeeded<'a>(&'a Call);

impl Call {
    /// # Safety
    /// `original` is the function that `hook` names, and the arguments are valid for it.
    pub unsafe fn new(hook: &'static Hook, original: Code, arguments: [u64; 5]) -> Self {
        // SAFETY: arguments beyond a function's own are left unread in their registers.
        Self { hook, arguments, original: unsafe { loader::as_function(original) } }
    }

    pub fn forward(&self) -> Status {
        let [a, b, c, d, e] = self.arguments;
        // SAFETY: the contract of `new`.
        unsafe { (self.original)(a, b, c, d, e) }
    }

    /// Forwards the call, and runs `then` if it succeeds.
    pub fn forward_then(&self, then: impl FnOnce(Succeeded)) -> Status {
        let status = self.forward();
        if status == SUCCESS {
            then(Succeeded(self));
        }
        status
    }

    /// Repeats a `cuGetProcAddress` call for the version and stream rule that give `form`.
    pub fn look_up(&self, form: &Hook) -> Option<Code> {
        let (mut found, mut outcome) = (0usize, 0u64);
        let flags = if form.is_per_thread() { PER_THREAD_DEFAULT_STREAM } else { 0 };
        let [result, outcome] =
            [(&raw mut found).expose_provenance(), (&raw mut outcome).expose_provenance()];
        let arguments =
            [self.arguments[0], result as u64, form.since.into(), flags, outcome as u64];
        (Self { arguments, ..*self }.forward() == SUCCESS).then(|| Code::new(found))?
    }
}

impl Succeeded<'_> {
    /// Reads an integer `offset` bytes into what an argument points to. [`super::Operation`] says
    /// which arguments are pointers.
    pub(super) fn read<T: Copy + Default + Into<u64>>(self, argument: usize, offset: usize) -> T {
        match self.0.arguments[argument] as usize {
            0 => T::default(),
            // SAFETY: the original has just read or written this place.
            address => unsafe { memory::read(address + offset) },
        }
    }

    /// What the call stored through its first argument.
    pub(super) fn result(self) -> u64 {
        self.read(0, 0)
    }
}
