//! What an object refers to, and what memory it owns.

use super::layout::LENGTH;
use super::types::{DictPlace, TYPE_DICT};
use super::{Heap, Kind, Object};
use crate::memory::{Address, WORD};
use crate::step::{Field, Step};

/// How far before an object its managed dict lies and, in 3.11, its array of values.
const MANAGED_DICT: u64 = 24;
const MANAGED_VALUES: u64 = 32;
const INLINE_VALUES_ARE_VALID: u64 = 3;
const CDATA_BUFFER: u64 = 16;
const CDATA_OWNS_BUFFER: u64 = 24;

#[derive(Clone, Copy)]
pub(crate) enum Link {
    /// What should be an object or, if the step is a native one, an allocation.
    Object(Address, Step),
    /// The start of an allocation that the object owns.
    Storage(Address),
    /// Some address in a tensor or an array, which keeps all of its block.
    Buffer { data: Address, is_shared: bool },
    /// A field that points to something other than a Python object.
    Native(Address),
}

impl Heap<'_> {
    /// Adds an object's links from item `start` on. A large container comes a slice at a time, and
    /// this returns where the next begins.
    pub fn links(
        &mut self,
        object: Object,
        is_namespace: bool,
        start: u64,
        links: &mut Vec<Link>,
    ) -> Option<u64> {
        if start == 0 {
            self.attributes(object, links);
            self.fields(object, links);
            self.contents(object, links);
        }
        self.items(object, is_namespace, start, links)
    }

    fn contents(&mut self, object: Object, links: &mut Vec<Link>) -> Option<()> {
        let (at, kind) = (object.address, self.type_of(object).kind);
        match kind {
            Kind::Array => self.array_data(at, links)?,
            Kind::Frame => self.frame_links(at, links)?,
            Kind::Generator | Kind::Coroutine | Kind::AsyncGenerator => {
                self.generator_links(at, links)?
            }
            Kind::CData if self.reader.int(at + CDATA_OWNS_BUFFER)? != 0 => {
                links.push(Link::Storage(self.reader.pointer(at + CDATA_BUFFER)?));
            }
            _ => {}
        }
        Some(())
    }

    /// The dict of a module, a class or an instance, if it has been made.
    pub fn namespace(&mut self, object: Object) -> Option<Address> {
        let (at, own) = (object.address, &self.types[object.type_id]);
        let place = match own.dict {
            _ if own.kind == Kind::Class => at + TYPE_DICT,
            DictPlace::None => return None,
            DictPlace::Managed { .. } => at - MANAGED_DICT,
            DictPlace::Offset(offset @ 0..) => at + offset as u64,
            DictPlace::Offset(offset) => {
                let items = (self.reader.word(at + LENGTH)? as i64).unsigned_abs() % (1 << 32);
                let end = at + (own.basic_bytes + items * own.item_bytes).next_multiple_of(WORD);
                end.wrapping_add_signed(offset)
            }
        };
        self.reader.pointer(place)
    }

    fn attributes(&mut self, object: Object, links: &mut Vec<Link>) -> Option<()> {
        if let Some(dict) = self.namespace(object) {
            links.push(Link::Object(dict, Step::Namespace));
            return Some(());
        }
        let (at, own) = (object.address, &self.types[object.type_id]);
        let DictPlace::Managed { has_inline_values } = own.dict else { return None };
        let keys = self.reader.pointer(own.address + self.layout.cached_keys)?;
        let values = match self.layout.minor {
            11 => self.reader.pointer(at - MANAGED_VALUES)?,
            12 => {
                self.reader.word(at - MANAGED_DICT).filter(|own| own % WORD == 7)?.checked_add(1)?
            }
            _ => {
                let header = Some(at + own.basic_bytes).filter(|_| has_inline_values)?;
                self.reader.byte(header + INLINE_VALUES_ARE_VALID).filter(|&valid| valid != 0)?;
                header + self.layout.dict_values
            }
        };
        crate::memory::is_pointer(values).then_some(())?;
        links.extend((!has_inline_values).then_some(Link::Storage(values)));
        self.split_items(keys, values, true, links)
    }

    fn fields(&mut self, object: Object, links: &mut Vec<Link>) {
        let (at, own) = (object.address, &self.types[object.type_id]);
        let (kind, unknown_count) = (own.kind, own.unknown_offsets.len());
        for &(offset, step) in &own.fields {
            links.extend(self.reader.pointer(at + offset).map(|to| Link::Object(to, step)));
        }
        if own.is_heap_type {
            links.push(Link::Object(own.address, Step::Field(Field::Class)));
        }
        for index in 0..unknown_count {
            let offset = self.type_of(object).unknown_offsets[index];
            let Some(to) = self.reader.pointer(at + offset) else { continue };
            match self.object(to) {
                Some(threads) if kind == Kind::ThreadLocal && self.is_dict_of_dicts(threads) => {
                    let first = links.len();
                    self.items(threads, false, 0, links);
                    for link in &mut links[first..] {
                        if let Link::Object(_, step @ Step::Value(_)) = link {
                            *step = Step::Namespace;
                        }
                    }
                }
                Some(_) => links.push(Link::Object(to, Step::Hidden)),
                None => links.push(Link::Native(to)),
            }
        }
    }

    /// A `threading.local` has a dict of attributes for each thread, all in one dict.
    fn is_dict_of_dicts(&mut self, object: Object) -> bool {
        let mut links = Vec::new();
        self.type_of(object).kind == Kind::Dict && {
            self.items(object, false, 0, &mut links);
            links.iter().all(|link| match *link {
                Link::Object(to, Step::Value(_)) => self.kind_at(to) == Some(Kind::Dict),
                _ => true,
            })
        }
    }
}
