//! Reads the note that TensorFlow keeps, for its profiler, of the op that each thread is running.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_record::function_name;
use gpumem_stacks::RunningOp;
use gpumem_sys::loader::{self, Object};
use gpumem_sys::memory::{self, ThreadWords};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::ZeroedOption;

const MAX_NAME_BYTES: usize = 1024;
const MAX_RANK: usize = 16;

static RECOGNISED: AtomicBool = AtomicBool::new(false);

/// The layouts of `MemoryDebugAnnotation`, which differ in how they hold names.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Words 0 to 7: op, step, region, dtype, and a `std::function` that describes the shape.
    CStrings = 1,
    /// Words 0 to 9: the same, with a length before each of the two names.
    Views = 2,
    /// Words 0 to 4: op, step, region, dtype, and a pointer to the shape.
    Variable = 3,
}

#[derive(Clone, Copy)]
struct Annotation {
    words: ThreadWords,
    layout: Layout,
}

gpumem_sys::thread_state! {
    struct Annotations {
        /// Older releases have two copies of the annotation. The one that was found last is first.
        copies: [ZeroedOption<Annotation>; 2],
        has_been_used: Cell<bool>,
    }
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
        let _inside = ReentrancyGuard::enter();
        [Self::CStrings, Self::Views].into_iter().find(fits)
    }

    pub fn words(self) -> usize {
        self.function_word() + if self == Self::Variable { 1 } else { 4 }
    }

    fn function_word(self) -> usize {
        match self {
            Self::CStrings | Self::Variable => 4,
            Self::Views => 6,
        }
    }
}

/// Whether any annotation has had a known layout.
pub fn is_recognised() -> bool {
    RECOGNISED.load(Relaxed)
}

#[inline]
pub fn is_known(address: usize) -> bool {
    let copies = &Annotations::current().copies;
    copies.iter().any(|copy| copy.get().is_some_and(|copy| copy.words.address() == address))
}

/// True once in each thread.
#[inline]
pub fn is_first_use() -> bool {
    !Annotations::current().has_been_used.replace(true)
}

/// `words` are this thread's annotation.
pub fn remember(words: ThreadWords, layout: Layout) {
    RECOGNISED.store(true, Relaxed);
    let [first, second] = &Annotations::current().copies;
    first.get().into_iter().for_each(|older| second.set(older));
    first.set(Annotation { words, layout });
}

/// Of two copies, the one that is allocating a tensor comes first. The other may be stale.
pub(super) fn running_op(name: &mut Vec<u8>) -> Option<RunningOp> {
    let copies = &Annotations::current().copies;
    let order = if copies[1].get().is_some_and(Annotation::has_region) { [1, 0] } else { [0, 1] };
    let start = name.len();
    order.into_iter().map(RunningOp).find(|op| {
        let is_named = copies[op.0].get().and_then(|copy| copy.append_name(name)).is_some();
        if !is_named {
            name.truncate(start);
        }
        is_named
    })
}

pub(super) fn tensor_of(op: RunningOp, shape: &mut Vec<u64>) -> Option<u32> {
    let copy = Annotations::current().copies.get(op.0)?.get().filter(|copy| copy.has_region())?;
    let function = copy.layout.function_word();
    // The function's closure is a reference to the shape.
    append_shape(copy.words.get(function), shape)?;
    Some(copy.words.get(function - 1) as u32)
}

impl Annotation {
    fn append_name(self, text: &mut Vec<u8>) -> Option<()> {
        let (address, most) = match self.layout {
            Layout::CStrings | Layout::Variable => (self.words.get(0), MAX_NAME_BYTES),
            Layout::Views => (self.words.get(1), self.words.get(0).min(MAX_NAME_BYTES)),
        };
        let start = text.len();
        // The name is a kernel's, and an asynchronous kernel may be gone already.
        (address != 0 && memory::copy_text(address, most, text)).then_some(())?;
        let name = str::from_utf8(&text[start..])
            .ok()
            .filter(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic()))?;
        if let Some(own) = function_name(name) {
            let from = own.as_ptr().addr() - text.as_ptr().addr();
            text.truncate(from + own.len());
            text.drain(start..from);
        }
        Some(())
    }

    fn has_region(self) -> bool {
        self.words.get(self.layout.function_word() - 2) != 0
    }
}

/// Reads a `TensorShapeRep`. Its count of elements must be the product of its sides, which shows
/// that it is one.
fn append_shape(address: usize, shape: &mut Vec<u64>) -> Option<()> {
    let raw = memory::try_read::<24>(address)?;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let word = |at: u64| memory::try_read(at as usize).map(u64::from_le_bytes);
    let (rank, elements) = (usize::from(raw[14]), number(&raw[16..]));
    let start = shape.len();
    match raw[15] {
        0 => shape.extend(raw[..12].get(..2 * rank)?.chunks(2).map(number)),
        1 => shape.extend(raw[..12].get(..4 * rank)?.chunks(4).map(number)),
        2 if rank <= MAX_RANK => {
            // An `absl::InlinedVector`, whose lowest bit says that the sides are on the heap.
            let (vector, inline) = (number(&raw[..8]), number(&raw[..8]).wrapping_add(8));
            let sides = if word(vector)? & 1 == 0 { inline } else { word(inline)? };
            for side in 0..rank as u64 {
                shape.push(word(sides.wrapping_add(8 * side))?);
            }
        }
        _ => return None,
    }
    let product =
        shape[start..].iter().try_fold(1u64, |product, &side| product.checked_mul(side))?;
    (product == elements).then_some(())
}
