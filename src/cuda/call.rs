//! One call to a hooked CUDA function: the only door to its arguments and to the original.

use gpumem_record::Space;

use super::{Hook, Operation, SUCCESS, Status};
use crate::driver::memory::LOCATION_DEVICE;
use crate::sys::loader::{self, Code};
use crate::sys::{kernel, memory};

type Original = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> Status;

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
/// Where properties have their location, and the type of location that is a device.
const LOCATION_TYPE: usize = 8;
const LOCATION_ID: usize = 12;

pub struct Call {
    pub hook: &'static Hook,
    pub arguments: [u64; 6],
    original: Original,
}

/// Proof that the original succeeded, and so that its pointer arguments were good.
#[derive(Clone, Copy)]
pub struct Succeeded<'a>(&'a Call);

impl Call {
    /// # Safety
    /// `original` is the function that `hook` names, and the arguments are valid for it.
    pub unsafe fn new(hook: &'static Hook, original: Code, arguments: [u64; 6]) -> Self {
        // SAFETY: arguments beyond a function's own are left unread in their registers.
        Self { hook, arguments, original: unsafe { loader::as_function(original) } }
    }

    pub fn forward(&self) -> Status {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the contract of `new`.
        unsafe { (self.original)(a, b, c, d, e, f) }
    }

    /// Forwards the call, and runs `then` if it succeeds.
    pub fn forward_then(&self, then: impl FnOnce(Succeeded)) -> Status {
        let status = self.forward();
        if status == SUCCESS {
            then(Succeeded(self));
        }
        status
    }

    /// Reads from what an argument points to, before the original has vouched for the pointer.
    pub(super) fn peek<const BYTES: usize>(
        &self,
        argument: usize,
        offset: usize,
    ) -> Option<[u8; BYTES]> {
        let errno = kernel::errno();
        let bytes = memory::try_read((self.arguments[argument] as usize).checked_add(offset)?);
        kernel::set_errno(errno);
        bytes
    }

    /// The space that a `CUmemAllocationProp` or a `CUmemPoolProps` names.
    pub(super) fn location(&self, argument: usize) -> Option<Space> {
        let field = |offset| self.peek(argument, offset).map(u32::from_le_bytes);
        Some(if field(LOCATION_TYPE)? == LOCATION_DEVICE {
            Space::Device(field(LOCATION_ID)?)
        } else {
            Space::Pinned
        })
    }

    /// Gives a call that was never forwarded a null result, if it has a place for one.
    pub(super) fn clear_result(&self) {
        if self.hook.operation != Operation::Register && self.peek::<8>(0, 0).is_some() {
            Succeeded(self).write(0, 0, 0);
        }
    }

    /// Stores a result as the original would have, unless its place is null.
    pub(super) fn give(&self, argument: usize, value: u64) {
        Succeeded(self).write(argument, 0, value);
    }

    /// Repeats a `cuGetProcAddress` call for the version and stream rule that give `form`.
    pub fn look_up(&self, form: &Hook) -> Option<Code> {
        let (mut found, mut outcome) = (0usize, 0u64);
        let flags = if form.is_per_thread() { PER_THREAD_DEFAULT_STREAM } else { 0 };
        let [result, outcome] =
            [(&raw mut found).expose_provenance(), (&raw mut outcome).expose_provenance()];
        let arguments =
            [self.arguments[0], result as u64, form.since.into(), flags, outcome as u64, 0];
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

    /// Replaces a figure that the call stored.
    pub(super) fn write(self, argument: usize, offset: usize, value: u64) {
        if let address @ 1.. = self.0.arguments[argument] {
            // SAFETY: the contract of `Call::new`, for an argument that the operation writes through.
            unsafe { self.write_at(address + offset as u64, value) };
        }
    }

    /// Replaces what the call stored at one of the places that it was given.
    ///
    /// # Safety
    /// `place` is null, or the program gave it to this call as the place for a `T`.
    pub(super) unsafe fn write_at<T>(self, place: u64, value: T) {
        if place != 0 {
            // SAFETY: the caller's contract.
            unsafe { (place as *mut T).write_unaligned(value) };
        }
    }

    /// What the call stored through its first argument.
    pub(super) fn result(self) -> u64 {
        self.read(0, 0)
    }
}
