//! The items of lists, tuples, dicts, sets, deques and arrays of objects.
//!
//! A container is read a slice at a time. Its header is read again for each slice of a large one,
//! since a container that grows moves its items.

use super::layout::LENGTH;
use super::{Heap, Kind, Link, Object};
use crate::memory::{Address, WORD};
use crate::step::Step;

const SLICE_ITEMS: u64 = 16_384;
/// A container with more items than this is not read through the cache.
const SMALL_ITEMS: u64 = 64;
const MAX_ITEMS: u64 = 1 << 32;
const TRIES: usize = 4;

pub(super) const LIST_ITEMS: u64 = 24;
pub(super) const LIST_CAPACITY: u64 = 32;
pub(super) const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
pub(super) const SET_LENGTH: u64 = 24;
const SET_MASK: u64 = 32;
pub(super) const SET_TABLE: u64 = 40;
const DEQUE_FIRST_BLOCK: u64 = 24;
const DEQUE_FIRST_INDEX: u64 = 40;
const DEQUE_BLOCK_ITEMS: u64 = 64;

const ARRAY_DATA: u64 = 16;
const ARRAY_RANK: u64 = 24;
const ARRAY_SHAPE: u64 = 32;
const ARRAY_BASE: u64 = 48;
const ARRAY_DTYPE: u64 = 56;
const ARRAY_FLAGS: u64 = 64;
const ARRAY_OWNS_DATA: u32 = 4;
const DTYPE_KIND: u64 = 24;
const MAX_RANK: u32 = 64;

/// Entries of equal size, side by side.
#[derive(Clone, Copy)]
struct Table {
    /// The allocation that they lie in.
    storage: Address,
    first: Address,
    count: u64,
    entry_words: u64,
}

impl Heap<'_> {
    pub fn length(&mut self, object: Object) -> Option<u64> {
        let length = match self.type_of(object).kind {
            Kind::List | Kind::Tuple | Kind::Dict | Kind::Deque => {
                self.reader.word(object.address + LENGTH)
            }
            Kind::Set => self.reader.word(object.address + SET_LENGTH),
            Kind::Array => self.table(object).map(|table| table.count),
            _ => None,
        };
        length.filter(|&length| length < MAX_ITEMS)
    }

    fn table(&mut self, object: Object) -> Option<Table> {
        let (at, reader) = (object.address, &mut self.reader);
        let plain = |first, count, entry_words| Table { storage: first, first, count, entry_words };
        let table = match self.types[object.type_id].kind {
            Kind::List => plain(reader.pointer(at + LIST_ITEMS)?, reader.word(at + LENGTH)?, 1),
            Kind::Tuple => plain(at + self.layout.tuple_items, reader.word(at + LENGTH)?, 1),
            Kind::Set => {
                let count = reader.word(at + SET_MASK)?.checked_add(1)?;
                plain(reader.pointer(at + SET_TABLE)?, count, 2)
            }
            Kind::Dict => {
                let keys = reader.pointer(at + DICT_KEYS)?;
                self.dict_entries(keys)?
            }
            Kind::Array => {
                let dtype = reader.pointer(at + ARRAY_DTYPE)?;
                let owns_data = reader.int(at + ARRAY_FLAGS)? & ARRAY_OWNS_DATA != 0;
                (owns_data && reader.byte(dtype + DTYPE_KIND)? == b'O').then_some(())?;
                let (rank, shape) = (reader.int(at + ARRAY_RANK)?, reader.word(at + ARRAY_SHAPE)?);
                let mut sides = 0..u64::from(rank.min(MAX_RANK));
                let count = sides.try_fold(1u64, |count, side| {
                    count.checked_mul(reader.word(shape.wrapping_add(side * WORD))?)
                })?;
                plain(reader.pointer(at + ARRAY_DATA)?, count, 1)
            }
            _ => return None,
        };
        (table.count < MAX_ITEMS).then_some(table)
    }

    /// Each entry ends with its key and its value.
    fn dict_entries(&mut self, keys: Address) -> Option<Table> {
        let (indices, index_bytes, count, entry_words) = if self.layout.minor >= 11 {
            let [_, log2_index_bytes, kind] = self.reader.field(keys + 8)?;
            let index_bytes = 1u64.checked_shl(log2_index_bytes.into())?;
            (32, index_bytes, self.reader.word(keys + 24)?, if kind == 0 { 3 } else { 2 })
        } else {
            let size = self.reader.word(keys + 8)?;
            let width = [0xff, 0xffff].iter().filter(|&&most| size > most).count();
            (40, size.checked_mul(1 << width)?, self.reader.word(keys + 32)?, 3)
        };
        (count <= index_bytes && index_bytes < MAX_ITEMS * WORD).then_some(())?;
        Some(Table { storage: keys, first: keys + indices + index_bytes, count, entry_words })
    }

    /// Adds a slice of a container's items from `start` on, and returns where the next begins. The
    /// keys of a namespace are attributes.
    pub(super) fn items(
        &mut self,
        object: Object,
        is_namespace: bool,
        start: u64,
        links: &mut Vec<Link>,
    ) -> Option<u64> {
        let kind = self.type_of(object).kind;
        if kind == Kind::Deque {
            return self.deque_items(object, start, links);
        }
        let is_large = kind != Kind::Array && self.length(object) > Some(SMALL_ITEMS);
        let mut table = match is_large {
            true => (0..TRIES).find_map(|_| self.fresh_table(object))?,
            false => self.table(object)?,
        };
        if kind == Kind::Dict
            && let Some(values) = self.reader.pointer(object.address + DICT_VALUES)
        {
            links.push(Link::Storage(values));
            self.split_items(table.storage, values + self.layout.dict_values, is_namespace, links);
            return None;
        }
        if table.count <= SMALL_ITEMS {
            links.extend((kind != Kind::Tuple).then_some(Link::Storage(table.storage)));
            let mut entry = [0; 3];
            for index in start..table.count {
                let (at, entry) = (table.entry(index), &mut entry[..table.entry_words as usize]);
                for (offset, word) in (0..).zip(entry.iter_mut()) {
                    *word = self.reader.word(at + offset * WORD)?;
                }
                add_entry(kind, is_namespace, index, entry, links);
            }
            return None;
        }
        let words = (0..TRIES).find_map(|_| {
            table = self.fresh_table(object)?;
            let count = table.count.saturating_sub(start).min(SLICE_ITEMS);
            let words = self.reader.fresh_words(table.entry(start), count * table.entry_words)?;
            (self.fresh_table(object)?.storage == table.storage).then_some(words)
        })?;
        links.extend((kind != Kind::Tuple && start == 0).then_some(Link::Storage(table.storage)));
        for (index, entry) in (start..).zip(words.chunks(table.entry_words as usize)) {
            add_entry(kind, is_namespace, index, entry, links);
        }
        Some(start + SLICE_ITEMS).filter(|&next| next < table.count)
    }

    fn fresh_table(&mut self, object: Object) -> Option<Table> {
        self.reader.forget(object.address);
        self.reader.forget(object.address + SET_TABLE);
        if self.type_of(object).kind == Kind::Dict {
            let keys = self.reader.pointer(object.address + DICT_KEYS)?;
            self.reader.forget(keys);
        }
        self.object(object.address).filter(|now| now.type_id == object.type_id)?;
        self.table(object)
    }

    /// The instances of a class share one table of keys, and each has an array of values.
    pub(super) fn split_items(
        &mut self,
        keys: Address,
        values: Address,
        is_namespace: bool,
        links: &mut Vec<Link>,
    ) -> Option<()> {
        let table = self.dict_entries(keys)?;
        // From 3.13 an array made before the class's last new attribute is shorter than the table.
        let most = match self.layout.minor {
            ..13 => SLICE_ITEMS,
            _ => self.reader.byte(values - self.layout.dict_values)?.into(),
        };
        for index in 0..table.count.min(most) {
            let key = self.reader.word(table.entry(index + 1) - 2 * WORD)?;
            if let Some(value) = self.reader.pointer(values + index * WORD) {
                let step = if is_namespace { Step::Attribute(key) } else { Step::Value(key) };
                links.push(Link::Object(value, step));
            }
        }
        Some(())
    }

    /// A deque is a chain of blocks, each with a link at either end. A later slice goes on from the
    /// block at which the last one ended.
    fn deque_items(&mut self, object: Object, start: u64, links: &mut Vec<Link>) -> Option<u64> {
        let (mut block, mut skipped) = (self.next_deque_block, 0);
        if start == 0 {
            self.reader.forget(object.address);
            block = self.reader.pointer(object.address + DEQUE_FIRST_BLOCK)?;
            skipped = self.reader.word(object.address + DEQUE_FIRST_INDEX)? % DEQUE_BLOCK_ITEMS;
        }
        let (length, mut index) = (self.length(object)?, start);
        while index < length.min(start + SLICE_ITEMS) {
            let words = self.reader.fresh_words(block, DEQUE_BLOCK_ITEMS + 2)?;
            let (&next, items) = words[1 + skipped as usize..].split_last()?;
            links.push(Link::Storage(block));
            for &item in items.iter().take((length - index) as usize) {
                links.push(Link::Object(item, Step::Index(index)));
                index += 1;
            }
            (block, skipped) = (next, 0);
        }
        self.next_deque_block = block;
        Some(index).filter(|&next| next < length)
    }

    /// A view keeps the whole of what it is a view of.
    pub(super) fn array_data(&mut self, array: Address, links: &mut Vec<Link>) -> Option<()> {
        let data = self.reader.word(array + ARRAY_DATA)?;
        if self.reader.int(array + ARRAY_FLAGS)? & ARRAY_OWNS_DATA != 0 {
            links.push(Link::Storage(data));
        }
        let base = self.reader.pointer(array + ARRAY_BASE)?;
        links.push(Link::Object(base, Step::Hidden));
        // An owner that is opaque, such as a capsule, is there to keep the data.
        let base = self.object(base)?;
        let is_opaque =
            self.type_of(base).kind == Kind::Other && self.type_of(base).name != "memoryview";
        links.extend(is_opaque.then_some(Link::Buffer { data, is_shared: true }));
        Some(())
    }

    /// The value of a string key, among the first entries of a dict.
    pub fn look_up(&mut self, dict: Address, name: &str) -> Option<Address> {
        let dict = self.object(dict).filter(|&own| self.type_of(own).kind == Kind::Dict)?;
        let table = self.table(dict)?;
        (1..=table.count.min(SMALL_ITEMS)).find_map(|next| {
            let key = self.reader.pointer(table.entry(next) - 2 * WORD)?;
            let is_name = self.reader.word(key + LENGTH)? == name.len() as u64
                && self.string(key, name.len() as u64)? == name;
            self.reader.pointer(table.entry(next) - WORD).filter(|_| is_name)
        })
    }

    pub fn tuple_item(&mut self, tuple: Address, index: u64) -> Option<Address> {
        (index < self.reader.word(tuple + LENGTH)?.min(MAX_ITEMS)).then_some(())?;
        self.reader.pointer(tuple + self.layout.tuple_items + index * WORD)
    }
}

impl Table {
    fn entry(self, index: u64) -> Address {
        self.first + index * self.entry_words * WORD
    }
}

#[inline]
fn add_entry(kind: Kind, is_namespace: bool, index: u64, entry: &[u64], links: &mut Vec<Link>) {
    match (kind, entry) {
        (Kind::Set, &[element @ (1..), _]) => links.push(Link::Object(element, Step::Element)),
        (Kind::Dict, &[.., key, value @ (1..)]) if is_namespace => {
            links.push(Link::Object(value, Step::Attribute(key)));
        }
        (Kind::Dict, &[.., key, value @ (1..)]) => {
            links.extend([Link::Object(value, Step::Value(key)), Link::Object(key, Step::Element)]);
        }
        (_, &[item @ (1..)]) => links.push(Link::Object(item, Step::Index(index))),
        _ => {}
    }
}
