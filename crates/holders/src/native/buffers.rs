//! Where PyTorch's and JAX's objects keep the address of their data.

use super::rtti::Role;
use super::{Native, Owner, REFERENCES};
use crate::memory::{Address, Reader, WORD};
use crate::python::Link;

/// A `TensorImpl` has its storage, and a `StorageImpl` its data, right after the counts of references.
/// Those take one word or two.
const AFTER_COUNTS: [u64; 2] = [16, 24];
/// In an `AsyncValue`, the value follows a header. It has one word, and then its data or the owner of that.
const ASYNC_DATA: u64 = 72;

impl Native {
    /// The data of a `TensorImpl`.
    pub(super) fn torch_data(&mut self, reader: &mut Reader, tensor: Address) -> Option<Link> {
        let (offset, storage) = AFTER_COUNTS.into_iter().find_map(|offset| {
            let storage = reader.pointer(tensor + offset)?;
            (self.role(reader, storage)? == Role::Owner(Owner::Storage))
                .then_some((offset, storage))
        })?;
        let is_shared =
            reader.int(tensor + REFERENCES)? > 1 || reader.int(storage + REFERENCES)? > 1;
        Some(Link::Buffer { data: reader.word(storage + offset)?, is_shared })
    }

    /// The data of a `StorageImpl` that Python refers to. A word of counts is in no block.
    pub(super) fn storage_data(reader: &mut Reader, storage: Address, links: &mut Vec<Link>) {
        let words = AFTER_COUNTS.into_iter().filter_map(|offset| reader.word(storage + offset));
        links.extend(words.map(|data| Link::Buffer { data, is_shared: true }));
    }

    /// The data of a `PjRtRawBuffer`. Its other pointers are to objects with classes, or to code.
    pub(super) fn raw_data(&mut self, reader: &mut Reader, buffer: Address, links: &mut Vec<Link>) {
        let words = self.block_bytes(reader, buffer).unwrap_or(0) / WORD;
        links.extend((1..words).filter_map(|index| {
            let value = reader.pointer(buffer + index * WORD)?;
            self.role(reader, value).is_none().then_some(())?;
            let mut data = reader.pointer(value + ASYNC_DATA)?;
            // Device memory cannot be read, and has no class.
            if self.role(reader, data).is_some() {
                data = reader.pointer(data + WORD)?;
            }
            Some(Link::Buffer { data, is_shared: false })
        }));
    }
}
