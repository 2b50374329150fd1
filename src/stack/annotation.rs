//! Reads the note that TensorFlow keeps, for its profiler, of the op that each thread is running.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_record::Tensor;

use crate::sys::loader::{self, Object};
use crate::sys::memory;
use crate::sys::thread::Thread;

const MAX_NAME_BYTES: usize = 1024;
const MAX_RANK: usize = 16;
/// A thread's slot is the annotation's address, with its layout in these bits.
const LAYOUT_MASK: usize = 3;

static RECOGNISED: AtomicBool = AtomicBool::new(false);

/// The layouts of `MemoryDebugAnnotation`, which differ in how they hold names.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Words 0 to 7: op, step, region, dtype, and a `std::function` that describes the shape.
    CStrings = 1,
    /// Words 0 to 9: the same, with a length before each of the two names.
    Views = 2,
}

/// This thread's annotation while it names an op.
#[derive(Clone, Copy)]
pub struct Annotation<'a> {
    pub op: &'a str,
    address: usize,
    layout: Layout,
}

impl Layout {
    pub fn from_bits(bits: usize) -> Option<Self> {
        [Self::CStrings, Self::Views].into_iter().find(|&layout| layout as usize == bits)
    }

    /// An unused annotation is zeros up to its `std::function`, which ends in two code addresses.
    pub fn of_unused(address: usize) -> Option<Self> {
        let word = |index: usize| memory::try_read(address + 8 * index).map(usize::from_le_bytes);
        let is_code = |index| {
            word(index)
                .is_some_and(|at| at != 0 && !matches!(loader::object_at(at), Object::Absent))
        };
        let fits = |layout: &Self| {
            let function = layout.function_word();
            (0..function).chain([function + 1]).all(|index| word(index) == Some(0))
                && (function + 2..function + 4).all(is_code)
        };
        let _inside = crate::sys::thread::ReentrancyGuard::enter();
        [Self::CStrings, Self::Views].into_iter().find(fits)
    }

    fn function_word(self) -> usize {
        match self {
            Self::CStrings => 4,
            Self::Views => 6,
        }
    }
}

/// Whether any annotation has had a known layout.
pub fn is_recognised() -> bool {
    RECOGNISED.load(Relaxed)
}

#[inline]
pub fn is_known(thread: &Thread, address: usize) -> bool {
    thread.annotations.get().iter().any(|slot| slot & !LAYOUT_MASK == address)
}

/// Older releases have two copies of the annotation, so a thread has two slots.
///
/// # Safety
/// `address` is this thread's annotation, and has this layout.
pub unsafe fn remember(thread: &Thread, address: usize, layout: Layout) {
    RECOGNISED.store(true, Relaxed);
    thread.annotations.set([address | layout as usize, thread.annotations.get()[0]]);
}

impl<'a> Annotation<'a> {
    /// Of two copies, the one that is allocating a tensor comes first. The other may be stale.
    pub fn current(thread: &'a Thread) -> Option<Self> {
        let mut copies = thread.annotations.get().map(|slot| {
            Some(Self {
                op: "",
                address: slot & !LAYOUT_MASK,
                layout: Layout::from_bits(slot & LAYOUT_MASK)?,
            })
        });
        if copies[1].is_some_and(Self::has_region) {
            copies.reverse();
        }
        copies.into_iter().flatten().find_map(|found| {
            let (start, bytes) = match found.layout {
                Layout::CStrings => (found.word(0), MAX_NAME_BYTES),
                Layout::Views => (found.word(1), found.word(0).min(MAX_NAME_BYTES)),
            };
            // SAFETY: the name is a kernel's, which does not change while this thread is in a hook.
            // An asynchronous kernel may be gone already, so the kernel checks the pages first.
            let name = (start != 0).then(|| unsafe { memory::try_text(start, bytes) })??;
            let is_name = !name.is_empty() && name.iter().all(u8::is_ascii_graphic);
            Some(Self { op: str::from_utf8(name).ok().filter(|_| is_name)?, ..found })
        })
    }

    /// The tensor that the op is allocating, if it says so and that could take `bytes`.
    pub fn tensor(self, bytes: u64) -> Option<Tensor> {
        let function = self.layout.function_word();
        // The function's closure is a reference to the shape.
        let shape = self.has_region().then(|| read_shape(self.word(function)))??;
        let dtype = self.word(function - 1) as u32;
        Some(Tensor { bytes, dtype, shape }).filter(Tensor::is_plausible)
    }

    fn has_region(self) -> bool {
        self.word(self.layout.function_word() - 2) != 0
    }

    fn word(self, index: usize) -> usize {
        // SAFETY: the contract of `remember`, and every index used is inside the layout.
        unsafe { memory::read(self.address + 8 * index) }
    }
}

/// Reads a `TensorShapeRep`. Its count of elements must be the product of its sides, which shows
/// that it is one.
fn read_shape(address: usize) -> Option<Vec<u64>> {
    let raw = memory::try_read::<24>(address)?;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let word = |at: u64| memory::try_read(at as usize).map(u64::from_le_bytes);
    let (rank, elements) = (usize::from(raw[14]), number(&raw[16..]));
    let shape: Vec<u64> = match raw[15] {
        0 => raw[..12].get(..2 * rank)?.chunks(2).map(number).collect(),
        1 => raw[..12].get(..4 * rank)?.chunks(4).map(number).collect(),
        2 if rank <= MAX_RANK => {
            // An `absl::InlinedVector`, whose lowest bit says that the sides are on the heap.
            let (vector, inline) = (number(&raw[..8]), number(&raw[..8]).wrapping_add(8));
            let sides = if word(vector)? & 1 == 0 { inline } else { word(inline)? };
            (0..rank as u64)
                .map(|side| word(sides.wrapping_add(8 * side)))
                .collect::<Option<_>>()?
        }
        _ => return None,
    };
    let product = shape.iter().try_fold(1u64, |product, &side| product.checked_mul(side))?;
    (product == elements).then_some(shape)
}
