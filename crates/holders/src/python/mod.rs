//! CPython's objects, read from memory that the program goes on changing.
//!
//! Any pointer may be stale. So nothing counts as an object unless its type is one, every length is
//! bounded, and what cannot be read is left out.

mod collector;
mod containers;
mod frames;
mod layout;
mod links;
mod text;
mod types;
mod watch;

pub(crate) use frames::Frame;
pub use layout::Layout;
pub(crate) use links::Link;
pub(crate) use types::{Kind, Type, TypeId};
pub use watch::Watch;

use crate::memory::{Address, Memory, Reader, WORD};
use crate::{Map, Set};
use layout::OBJECT_TYPE;

/// A count from here up marks an object that is never freed.
const IMMORTAL: u32 = 1 << 29;

/// A CPython in some process.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    pub layout: &'static Layout,
    /// The address of `_PyRuntime`.
    pub runtime: Address,
}

#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub address: Address,
    pub type_id: TypeId,
    /// `None` if it is immortal.
    pub references: Option<u32>,
}

pub(crate) struct Heap<'a> {
    pub reader: Reader<'a>,
    pub layout: &'static Layout,
    runtime: Address,
    /// The main interpreter's state.
    state: Address,
    /// `sys.modules`.
    pub modules: Address,
    /// The type of types.
    metatype: Address,
    types: Vec<Type>,
    type_ids: Map<Address, Option<TypeId>>,
    running_frames: Set<Address>,
    next_deque_block: Address,
}

impl<'a> Heap<'a> {
    /// `None` unless the interpreter is running and is laid out as its version should be.
    pub fn open(memory: &'a dyn Memory, interpreter: Interpreter) -> Option<Self> {
        let Interpreter { layout, runtime } = interpreter;
        let mut heap = Self {
            reader: Reader::new(memory),
            layout,
            runtime,
            state: 0,
            modules: 0,
            metatype: 0,
            types: Vec::new(),
            type_ids: Map::default(),
            running_frames: Set::default(),
            next_deque_block: 0,
        };
        let main = heap.state_offset(layout.interpreters)? + WORD;
        heap.state = heap.reader.pointer(runtime + main)?;
        let modules = heap.state_offset(layout.modules)?;
        heap.modules = heap.reader.pointer(heap.state + modules)?;
        let dict_type = heap.reader.pointer(heap.modules + OBJECT_TYPE)?;
        heap.metatype = heap.reader.pointer(dict_type + OBJECT_TYPE)?;
        (heap.kind_at(heap.modules)? == Kind::Dict).then_some(heap)
    }

    fn state_offset(&mut self, of_layout: u64) -> Option<u64> {
        match self.layout.minor {
            ..13 => Some(of_layout),
            _ => self.reader.word(self.runtime + of_layout).filter(|&offset| offset < 1 << 20),
        }
    }

    /// The live object at an address. In a freed one, the allocator has put a pointer or a zero in
    /// place of the count.
    #[inline]
    pub fn object(&mut self, address: Address) -> Option<Object> {
        let count = self.reader.word(address)?;
        // From 3.14 the top 16 bits are flags.
        let count = if self.layout.minor >= 14 { count << 16 >> 16 } else { count };
        // 3.11 starts its static objects near a billion, and 3.12 may carry into the upper half.
        (1..1 << 33).contains(&count).then_some(())?;
        let type_address = self.reader.pointer(address + OBJECT_TYPE)?;
        let references = u32::try_from(count).ok().filter(|&count| count < IMMORTAL);
        Some(Object { address, type_id: self.type_id(type_address)?, references })
    }

    /// The same, for an object that may have been made since its page was read.
    #[inline]
    pub fn object_or_newer(&mut self, address: Address) -> Option<Object> {
        self.object(address).or_else(|| {
            self.reader.forget(address);
            self.object(address)
        })
    }

    pub fn kind_at(&mut self, address: Address) -> Option<Kind> {
        self.object(address).map(|object| self.type_of(object).kind)
    }

    #[inline]
    pub fn type_of(&self, object: Object) -> &Type {
        &self.types[object.type_id]
    }
}
