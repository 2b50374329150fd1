//! The one way in which a search reads memory, and a cache of pages over it.

pub type Address = u64;

pub(crate) const WORD: u64 = 8;
const PAGE_BYTES: u64 = 4096;
const CACHED_PAGES: usize = 2048;
/// No object lies below this, and small numbers do.
const LOWEST_ADDRESS: Address = 1 << 16;
const HIGHEST_ADDRESS: Address = 1 << 47;

/// The memory of a process, which may change or be unmapped at any time.
pub trait Memory {
    /// Fills all of `buffer`, or returns false. No address may make it fault.
    fn read(&self, address: Address, buffer: &mut [u8]) -> bool;
}

struct Page {
    number: u64,
    is_readable: bool,
    bytes: [u8; PAGE_BYTES as usize],
}

/// Each page is as it was at some moment of the search, so two pages need not agree.
pub(crate) struct Reader<'a> {
    memory: &'a dyn Memory,
    pages: Vec<Option<Box<Page>>>,
}

pub(crate) fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(WORD) && (LOWEST_ADDRESS..HIGHEST_ADDRESS).contains(&word)
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, pages: (0..CACHED_PAGES).map(|_| None).collect() }
    }

    /// From `address` to the end of its page.
    #[inline]
    fn rest_of_page(&mut self, address: Address) -> Option<&[u8]> {
        (LOWEST_ADDRESS..HIGHEST_ADDRESS).contains(&address).then_some(())?;
        let number = address / PAGE_BYTES;
        let page = self.pages[number as usize % CACHED_PAGES].get_or_insert_with(|| {
            Box::new(Page { number: 0, is_readable: false, bytes: [0; PAGE_BYTES as usize] })
        });
        if page.number != number {
            page.number = number;
            page.is_readable = self.memory.read(number * PAGE_BYTES, &mut page.bytes);
        }
        page.is_readable.then(|| &page.bytes[(address % PAGE_BYTES) as usize..])
    }

    /// Has the page of `address` read again when it is next needed.
    pub fn forget(&mut self, address: Address) {
        if let Some(page) = &mut self.pages[(address / PAGE_BYTES) as usize % CACHED_PAGES] {
            page.number = 0;
        }
    }

    /// A field that does not cross a page, as no aligned one does.
    #[inline]
    pub fn field<const N: usize>(&mut self, address: Address) -> Option<[u8; N]> {
        self.rest_of_page(address)?.first_chunk().copied()
    }

    #[inline]
    pub fn word(&mut self, address: Address) -> Option<u64> {
        self.field(address).map(u64::from_le_bytes)
    }

    pub fn int(&mut self, address: Address) -> Option<u32> {
        self.field(address).map(u32::from_le_bytes)
    }

    pub fn byte(&mut self, address: Address) -> Option<u8> {
        self.field(address).map(u8::from_le_bytes)
    }

    /// The word at `address`, if it could point to something.
    #[inline]
    pub fn pointer(&mut self, address: Address) -> Option<Address> {
        self.word(address).filter(|&word| is_pointer(word))
    }

    pub fn bytes(&mut self, address: Address, count: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        while bytes.len() < count {
            let rest = self.rest_of_page(address + bytes.len() as u64)?;
            bytes.extend(&rest[..rest.len().min(count - bytes.len())]);
        }
        Some(bytes)
    }

    /// A C string, cut to `most_bytes`.
    pub fn c_string(&mut self, address: Address, most_bytes: u64) -> Option<String> {
        self.byte(address)?;
        let bytes = (address..address + most_bytes).map_while(|at| self.byte(at));
        Some(String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))).into())
    }

    /// Words as they are now, which leaves the cache alone.
    pub fn fresh_words(&self, address: Address, count: u64) -> Option<Vec<u64>> {
        let mut bytes = vec![0; (count * WORD) as usize];
        (is_pointer(address) && self.memory.read(address, &mut bytes))
            .then(|| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
