//! A set of addresses, at about one bit for each 16 bytes of the memory that they lie in.

use crate::Map;
use crate::memory::Address;

/// No two objects are closer than this.
const CELL_BYTES: u64 = 16;
const REGION_WORDS: usize = 8;
const REGION_CELLS: u64 = 64 * REGION_WORDS as u64;

#[derive(Default)]
pub(crate) struct Visited(Map<u64, [u64; REGION_WORDS]>);

fn place(address: Address) -> (u64, usize, u64) {
    let cell = address / CELL_BYTES;
    (cell / REGION_CELLS, (cell % REGION_CELLS / 64) as usize, 1 << (cell % 64))
}

impl Visited {
    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        let (region, word, bit) = place(address);
        self.0.get(&region).is_some_and(|words| words[word] & bit != 0)
    }

    /// Returns whether it is new.
    #[inline]
    pub fn insert(&mut self, address: Address) -> bool {
        let (region, word, bit) = place(address);
        let word = &mut self.0.entry(region).or_default()[word];
        std::mem::replace(word, *word | bit) & bit == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.allocation_size()
    }
}
