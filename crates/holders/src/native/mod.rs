//! From a Python object to the native memory that it owns.
//!
//! Native memory has no declared pointers, so any word may be one. A word is followed only to the
//! start of an allocation, never into a class that merely refers to things, and only a few times in
//! a row through memory of no known class. A tensor's data is taken from its buffer alone.

mod buffers;
mod rtti;
mod trail;

use crate::memory::{Address, Reader, WORD, is_pointer};
use crate::python::{Heap, Link};
use crate::step::Step;
use rtti::{Classes, Role};
pub(crate) use trail::{Owner, Trail};

/// The count in a buffer or a handle.
const REFERENCES: u64 = 8;
const BUFFER_DATA: u64 = 16;
/// A `Tensor` is 16 bytes of shape, a count of elements, and then the pointer to its buffer.
const TENSOR_BYTES: u64 = 32;
const TENSOR_DTYPE_BEFORE: u64 = 11;
const TENSOR_SHAPE_FORM_BEFORE: u64 = 9;
const MAX_DTYPE: u8 = 64;
const MAX_SHAPE_FORM: u8 = 2;
const MAX_ELEMENTS: u64 = 1 << 40;
/// The elements of string, resource and variant tensors point to more memory.
const POINTING_DTYPES: [u8; 3] = [7, 20, 21];
/// A `TensorHandle` has its `Tensor` within this many bytes.
const HANDLE_BYTES: u64 = 1024;
const SHARED_OBJECT: u64 = 16;

/// glibc keeps a block's size in the word before it, with flags in the low bits.
const CHUNK_FOLLOWS_USED: u64 = 1;
const CHUNK_IS_MAPPED: u64 = 2;
const CHUNK_ALIGNMENT: u64 = 16;
const MAX_CHUNK_BYTES: u64 = 1 << 36;
const MAX_SCANNED_BYTES: u64 = 16 << 20;
/// A larger block of no known class is read only if the word after its pointer gives its extent, as
/// in C++'s containers. Otherwise it is plain data, with whatever was there before.
const SMALL_BLOCK_BYTES: u64 = 2048;

struct Tensor {
    data: Address,
    dtype: u8,
    /// To its buffer.
    references: u32,
}

pub(crate) struct Native {
    classes: Classes,
    /// Otherwise the size of a block is not known, and only eager tensors are followed.
    heap_is_glibcs: bool,
}

impl Native {
    pub fn new(heap_is_glibcs: bool) -> Self {
        Self { classes: Classes::default(), heap_is_glibcs }
    }

    fn role(&mut self, reader: &mut Reader, object: Address) -> Option<Role> {
        self.classes.of(reader, object).map(|class| class.role)
    }

    /// The data of the tensor behind a field of an `EagerTensor`, if that field is its handle.
    pub fn eager_data(&mut self, reader: &mut Reader, handle: Address) -> Option<Link> {
        match self.role(reader, handle)? {
            Role::Owner(Owner::Handle) => {}
            Role::Owner(Owner::TorchTensor) => return self.torch_data(reader, handle),
            _ => return None,
        }
        let mut places = (3..HANDLE_BYTES / WORD).map(|index| handle + index * WORD);
        let (place, tensor) =
            places.find_map(|place| Some((place, self.tensor(reader, place)?)))?;
        // The handle has a second `Tensor` on the same buffer, so that no op writes into it.
        let own_references = 1 + u32::from(reader.word(place + TENSOR_BYTES) == reader.word(place));
        let is_shared = tensor.references > own_references || reader.int(handle + REFERENCES)? > 1;
        Some(Link::Buffer { data: tensor.data, is_shared })
    }

    /// The `Tensor` whose buffer pointer is at `place`, if there is one.
    fn tensor(&mut self, reader: &mut Reader, place: Address) -> Option<Tensor> {
        let buffer = reader.pointer(place)?;
        let dtype = reader.byte(place - TENSOR_DTYPE_BEFORE)?;
        let is_tensor = (1..MAX_DTYPE).contains(&dtype)
            && reader.byte(place - TENSOR_SHAPE_FORM_BEFORE)? <= MAX_SHAPE_FORM
            && reader.word(place - WORD)? < MAX_ELEMENTS
            && self.role(reader, buffer)? == Role::Buffer;
        is_tensor.then_some(())?;
        let references = reader.int(buffer + REFERENCES).filter(|&count| count > 0)?;
        Some(Tensor { data: reader.word(buffer + BUFFER_DATA)?, dtype, references })
    }

    /// The allocation that a pointer leads to and the trail in it, if it is to be entered.
    pub fn admit(
        &mut self,
        reader: &mut Reader,
        to: Address,
        step: Step,
    ) -> Option<(Address, Trail)> {
        let Step::Native(trail) = step else {
            return self.block_bytes(reader, to).map(|_| (to, Trail::at(Owner::Elements)));
        };
        let class = self.classes.of(reader, to);
        let start = to - class.map_or(0, |class| class.offset).min(to);
        let bytes = self.block_bytes(reader, start)?;
        let role = match class.map(|class| class.role) {
            Some(Role::SharedPointer) => self.role(reader, to + SHARED_OBJECT),
            role => role,
        };
        let trail = match role {
            Some(Role::Hub | Role::Buffer) => return None,
            Some(Role::Owner(owner)) => trail.enter(owner)?,
            _ => {
                let is_extent = |words: &u32| u64::from(*words) * WORD <= bytes;
                let words = trail.words.filter(is_extent).filter(|_| class.is_none());
                let words = if bytes <= SMALL_BLOCK_BYTES { None } else { words.or(Some(0)) };
                Trail { words, ..trail.onward()? }
            }
        };
        Some((start, trail))
    }

    /// The size of the block in use that starts at an address.
    fn block_bytes(&self, reader: &mut Reader, start: Address) -> Option<u64> {
        (self.heap_is_glibcs && start.is_multiple_of(CHUNK_ALIGNMENT)).then_some(())?;
        let size_of = |header: u64| {
            Some(header & !7).filter(|size| size % CHUNK_ALIGNMENT == 0 && *size < MAX_CHUNK_BYTES)
        };
        let header = reader.word(start.checked_sub(WORD)?)?;
        let size = size_of(header).filter(|&size| size >= 2 * CHUNK_ALIGNMENT)?;
        if header & CHUNK_IS_MAPPED != 0 {
            return (start - 2 * WORD + size).is_multiple_of(4096).then_some(size - 2 * WORD);
        }
        let next = reader.word(start - WORD + size)?;
        (next & CHUNK_FOLLOWS_USED != 0 && size_of(next)? > 0).then_some(size - WORD)
    }

    /// Adds what an admitted allocation points to.
    pub fn links(
        &mut self,
        heap: &mut Heap,
        start: Address,
        trail: Trail,
        links: &mut Vec<Link>,
    ) -> Option<()> {
        let reader = &mut heap.reader;
        match trail.owner {
            Owner::TorchTensor | Owner::SavedTensor => links.extend(self.torch_data(reader, start)),
            Owner::Storage => {
                Self::storage_data(reader, start, links);
                return Some(());
            }
            Owner::RawBuffer => {
                self.raw_data(reader, start, links);
                return Some(());
            }
            _ => {}
        }
        let bytes = self.block_bytes(reader, start)?;
        let end = start
            + trail.words.map_or(bytes, |words| u64::from(words) * WORD).min(MAX_SCANNED_BYTES);
        for place in (start..end).step_by(WORD as usize) {
            let to = heap.reader.word(place)?;
            if !is_pointer(to) || (start..start + bytes).contains(&to) {
                continue;
            }
            let tensor = trail.may_reach_tensors().then(|| self.tensor(&mut heap.reader, place));
            match tensor.flatten() {
                Some(Tensor { data, dtype, references }) => {
                    links.push(Link::Buffer { data, is_shared: references > 1 });
                    let points = POINTING_DTYPES.contains(&dtype) && is_pointer(data);
                    links.extend(points.then_some(Link::Object(data, Step::TensorElements)));
                }
                _ if trail.may_reach_objects() && heap.object(to).is_some() => {
                    links.push(Link::Object(to, Step::Hidden));
                }
                _ => {
                    // A vector has its end next, and a hash table or a deque its number of slots.
                    let next = heap.reader.word(place + WORD).unwrap_or(0);
                    let words = if next > to { (next - to) / WORD } else { next };
                    links.push(Link::Object(
                        to,
                        Step::Native(Trail { words: words.try_into().ok(), ..trail }),
                    ));
                }
            }
        }
        Some(())
    }
}
