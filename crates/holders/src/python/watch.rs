//! Tells when a container outgrows its storage. The line that is running then stores into it.

use super::containers::{DICT_KEYS, LIST_CAPACITY, LIST_ITEMS, SET_LENGTH, SET_TABLE};
use super::layout::{LENGTH, OBJECT_TYPE};
use super::{Heap, Kind, Object};
use crate::memory::{Address, Memory, WORD};

/// Storage for fewer items comes from pymalloc, and no hook sees it go.
const FEWEST_LIST_ITEMS: u64 = 65;
const FEWEST_HASHED_ITEMS: u64 = 32;

/// A list, dict or set, as a search saw it.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    container: Address,
    type_address: Address,
    kind: Kind,
    length: u64,
}

impl Heap<'_> {
    pub fn watch(&mut self, object: Object) -> Option<Watch> {
        let (kind, type_address) = (self.type_of(object).kind, self.type_of(object).address);
        matches!(kind, Kind::List | Kind::Dict | Kind::Set).then_some(())?;
        Some(Watch { container: object.address, type_address, kind, length: self.length(object)? })
    }
}

impl Watch {
    fn word(&self, memory: &dyn Memory, offset: u64) -> Option<u64> {
        let mut bytes = [0; WORD as usize];
        memory.read(self.container + offset, &mut bytes).then(|| u64::from_le_bytes(bytes))
    }

    /// The address of its storage and its length, unless it has shrunk or is being freed.
    fn state(&self, memory: &dyn Memory) -> Option<(Address, u64)> {
        let (storage, length) = match self.kind {
            Kind::List => (LIST_ITEMS, LENGTH),
            Kind::Dict => (DICT_KEYS, LENGTH),
            _ => (SET_TABLE, SET_LENGTH),
        };
        self.word(memory, 0).filter(|count| (1..1 << 32).contains(count))?;
        self.word(memory, OBJECT_TYPE).filter(|&own| own == self.type_address)?;
        let length = self.word(memory, length).filter(|&length| length >= self.length)?;
        Some((self.word(memory, storage)?, length))
    }

    /// False once it has shrunk or been freed.
    pub fn is_there(&self, memory: &dyn Memory) -> bool {
        self.state(memory).is_some()
    }

    /// The heap block that holds its items now, if they are in one.
    pub fn storage(&self, memory: &dyn Memory) -> Option<Address> {
        let fewest = if self.kind == Kind::List { FEWEST_LIST_ITEMS } else { FEWEST_HASHED_ITEMS };
        self.state(memory).filter(|&(_, length)| length >= fewest).map(|(storage, _)| storage)
    }

    /// Whether the container is growing, asked by the thread that is about to free its `storage` or
    /// to reallocate it to `new_bytes`. A list reallocates, and the others have moved already.
    pub fn is_growing(
        &self,
        memory: &dyn Memory,
        storage: Address,
        new_bytes: Option<u64>,
    ) -> bool {
        let capacity = || self.word(memory, LIST_CAPACITY).unwrap_or(u64::MAX);
        self.state(memory).is_some_and(|(now, _)| match (self.kind, new_bytes) {
            (Kind::List, Some(bytes)) => now == storage && bytes / WORD > capacity(),
            (Kind::Dict | Kind::Set, None) => now != storage,
            _ => false,
        })
    }
}
