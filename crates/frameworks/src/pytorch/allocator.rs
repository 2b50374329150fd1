//! The tensors that PyTorch makes, and those that its caching allocator hands out or refuses.

use std::cell::Cell;

use gpumem_ledger::{Allocator, Carving, Weight};
use gpumem_record::{Space, Tensor};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::AllocatorMarks;

use super::{TorchThread, scopes};
use crate::next_tensor;
use crate::tensorflow::allocator::{add, fail, uncarve};

const CUDA: u8 = 1;
/// A smaller tensor is not worth a walk over the Python frames to find its module.
const SCOPED_BYTES: u64 = 4096;
/// The allocator pads a block by at most this, or to twice its size.
const ROUNDING_BYTES: u64 = 512;

/// By `ScalarType`.
const DTYPES: [&str; 30] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "",
    "",
    "",
    "",
    "",
    "",
    "",
    "float8_e5m2",
    "float8_e4m3fn",
    "",
    "",
    "uint16",
    "uint32",
    "uint64",
];

gpumem_sys::thread_state! {
    struct Announcement {
        /// A tensor has been announced, and the device's allocator has not yet served one.
        is_open: Cell<bool>,
    }
}

/// `c10::Device`, as it is passed in a register.
#[derive(Clone, Copy)]
pub struct Device(pub usize);

impl Device {
    /// `None` unless it is a GPU.
    fn index(self) -> Option<u32> {
        let [kind, index, ..] = self.0.to_le_bytes();
        (kind == CUDA).then_some(index.into())
    }
}

pub(super) fn is_caching() -> bool {
    std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_none_or(|value| value == "0")
}

/// A tensor is about to be given memory, on whichever device.
#[inline]
pub fn announce(scalar_type: u8, shape: &[u64]) {
    AllocatorMarks::read_stacks();
    let dtype = DTYPES.get(usize::from(scalar_type)).and_then(|name| Tensor::dtype_named(name));
    next_tensor::set(dtype.map(|dtype| (dtype, shape)));
    Announcement::current().is_open.set(true);
    enter_scope(Tensor::bytes_of(dtype.unwrap_or(0), shape));
}

fn enter_scope(bytes: u64) {
    let own = TorchThread::current();
    own.has_made_tensor.set(true);
    own.scope.take();
    let inside = (bytes >= SCOPED_BYTES).then(ReentrancyGuard::enter_cancellable).flatten();
    if let Some(scope) = inside.and_then(|inside| scopes::of_tensor(&inside)) {
        own.scope.set(scope);
    }
}

/// It is called under the allocator's lock, before another thread can be given a block that was freed.
#[inline]
pub fn report_usage(address: usize, bytes: i64, device: Device) {
    match (device.index().map(Allocator::of_device), u64::try_from(bytes)) {
        (None, _) => {}
        (Some(_), Err(_)) => uncarve(address),
        (Some(allocator), Ok(bytes)) => {
            let padding_bytes = bytes.saturating_sub(claim_announcement(bytes));
            let padding_bytes = padding_bytes.try_into().unwrap_or(0);
            add(
                allocator,
                address,
                Weight::exact(bytes),
                Carving { padding_bytes, is_optional: false },
            );
        }
    }
}

pub fn report_failure(bytes: u64, device: Device) {
    if let Some(index) = device.index() {
        claim_announcement(bytes);
        // Under a limit of its own, it may never have asked the driver.
        AllocatorMarks::current().refused.set(Space::Device(index));
        fail(Some(Allocator::of_device(index)), bytes as usize);
    }
}

/// Returns what was asked for. A workspace, or a tensor that is resized, is not announced, and the last
/// announcement may then be that of a tensor on the CPU.
fn claim_announcement(bytes: u64) -> u64 {
    let is_announced = Announcement::current().is_open.take();
    let is_for_this =
        |&own: &u64| is_announced && own <= bytes && bytes - own <= own.max(ROUNDING_BYTES);
    next_tensor::bytes().filter(is_for_this).unwrap_or_else(|| {
        next_tensor::set(None);
        enter_scope(bytes);
        bytes
    })
}
