//! The C++ side of TensorFlow's allocators. Each wrapper gets the arguments that TensorFlow passed.

use gpumem_frameworks::tensorflow::adopt::{self, NewAllocator, SlabSource};
use gpumem_frameworks::tensorflow::allocator::{self, SlabAllocator};
use gpumem_frameworks::tensorflow::pooled::{Client, Stats};
use gpumem_frameworks::tensorflow::symbols::{Helper, Role};
use gpumem_ledger::Allocator;
use gpumem_sys::loader::{self, Code};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{arch, memory};

use super::Library;

/// `AllocatorStats` is at most 16 words in the releases tried. The fifth is the limit.
const STATS_WORDS: usize = 128;
const STATS_LIMIT: usize = 4;
/// How the mangled names of `SubAllocator::Alloc` and `Free` end. Before 2.5 the first does not say
/// how much it gave.
const TAKE: [&[u8]; 2] = [b"5AllocEmmPm", b"5AllocEmm"];
const GIVE: &[u8] = b"4FreeEPvm";
/// Both are among this many first entries of the vtable, the second right after the first.
const SEARCHED_SLOTS: usize = 4;

type AllocateRaw = unsafe extern "C-unwind" fn(usize, usize, usize, &Attributes) -> usize;

/// `AllocationAttributes`, as far as gpumem reads it.
#[repr(C)]
pub struct Attributes {
    /// `retry_on_failure`, or up to 2.3 its opposite.
    retry_flag: u8,
}

impl Attributes {
    /// False for scratch space that the caller can do without.
    #[inline]
    fn is_needed(&self, library: &Library) -> bool {
        (self.retry_flag != 0) != library.has(Helper::MarkOfNoRetry)
    }
}

/// A call to `AllocateRaw` of a `BFCAllocator` of this library.
struct Carving<'a> {
    this: usize,
    alignment: usize,
    bytes: usize,
    attributes: &'a Attributes,
    library: &'a Library,
    original: AllocateRaw,
}

/// A `SubAllocator` that nothing else is using.
struct SubAllocator {
    this: usize,
    take: unsafe extern "C-unwind" fn(usize, usize, usize, &mut usize) -> usize,
    give: unsafe extern "C-unwind" fn(usize, usize, usize),
}

pub unsafe extern "C-unwind" fn carve(
    this: usize,
    alignment: usize,
    bytes: usize,
    attributes: &Attributes,
    library: &Library,
    original: AllocateRaw,
) -> usize {
    let call = Carving { this, alignment, bytes, attributes, library, original };
    allocator::carve(&call, bytes, attributes.is_needed(library))
}

pub unsafe extern "C-unwind" fn carve_pooled(
    client: &Client,
    alignment: usize,
    bytes: usize,
    attributes: &Attributes,
    library: &Library,
    original: AllocateRaw,
) -> usize {
    client.carve(alignment, bytes, attributes.is_needed(library)).unwrap_or_else(|| {
        // SAFETY: these are the arguments that TensorFlow passed.
        unsafe { carve(client.this, alignment, bytes, attributes, library, original) }
    })
}

/// Wraps `BFCAllocator::GetStats`, which returns through its first argument.
pub unsafe extern "C-unwind" fn pooled_stats(
    stats: *mut Stats,
    client: &Client,
    _: usize,
    _: usize,
    _: &Library,
    original: Code,
) -> *mut Stats {
    // SAFETY: these are the arguments that TensorFlow passed, and the call fills the struct.
    unsafe {
        arch::call_with_result(original, stats, client.this, 0usize, 0usize);
        client.complete(&mut *stats);
    }
    stats
}

pub unsafe extern "C-unwind" fn allocate_tensor(
    this: usize,
    alignment: usize,
    bytes: usize,
    _: usize,
    _: &Library,
    original: unsafe extern "C-unwind" fn(usize, usize, usize) -> usize,
) -> usize {
    // SAFETY: these are the arguments that TensorFlow passed.
    allocator::allocate_tensor(bytes, || unsafe { original(this, alignment, bytes) })
}

/// Wraps the constructor of `GPUBFCAllocator`. A release that takes no double leaves it unread.
pub unsafe extern "C-unwind" fn construct<const HAS_UNIQUE_PTR: bool>(
    this: usize,
    source: usize,
    limit_bytes: u64,
    fourth: usize,
    fifth: usize,
    original: unsafe extern "C-unwind" fn(usize, usize, u64, usize, usize, f64),
    fraction: f64,
) {
    // SAFETY: these are the arguments that TensorFlow passed. The call empties any `unique_ptr`, and
    // leaves an allocator that owns the source. Nothing uses either yet.
    unsafe {
        let sub_allocator = if HAS_UNIQUE_PTR { memory::read(source) } else { source };
        original(this, source, limit_bytes, fourth, fifth, fraction);
        let allocator = NewAllocator { this, class: memory::read(this), limit_bytes };
        adopt::constructed(allocator, || SubAllocator::new(sub_allocator));
    }
}

/// # Safety
/// `options` is a `GPUOptions` of this library.
pub unsafe fn note_options(library: &Library, options: usize, number: usize) {
    // SAFETY: the caller's contract, and the buffer is as long as the message says.
    let serialize = || unsafe {
        let length =
            library.helper::<unsafe extern "C" fn(usize) -> usize>(Helper::OptionsLength)?(options);
        let write = library
            .helper::<unsafe extern "C" fn(usize, *mut u8, i32) -> bool>(Helper::Serialize)?;
        let mut message = vec![0u8; length];
        write(options, message.as_mut_ptr(), length.try_into().ok()?).then_some(message)
    };
    adopt::note_options(serialize, number);
}

impl SlabAllocator for Carving<'_> {
    fn id(&self) -> Allocator {
        Allocator(self.this)
    }

    fn allocate(&self) -> usize {
        // SAFETY: these are the arguments that TensorFlow passed.
        unsafe { (self.original)(self.this, self.alignment, self.bytes, self.attributes) }
    }

    fn size_of(&self, address: usize) -> Option<usize> {
        // SAFETY: this is the method's signature. It only looks the address up.
        unsafe {
            Some(self
                .library
                .hooked::<unsafe extern "C" fn(usize, usize) -> usize>(Role::SizeOf)?(
                self.this, address,
            ))
        }
    }

    fn release(&self, address: usize) -> Option<()> {
        // SAFETY: as above.
        unsafe {
            self.library.hooked::<unsafe extern "C-unwind" fn(usize, usize)>(Role::Uncarve)?(
                self.this, address,
            )
        };
        Some(())
    }

    fn limit_bytes(&self) -> Option<u64> {
        let mut stats = [0u64; STATS_WORDS];
        let ask = self.library.code_of(Role::Stats)?;
        // SAFETY: the method takes no argument. Its result fits the buffer, and needs no destructor.
        unsafe { arch::call_with_result(ask, &raw mut stats, self.this, 0usize, 0usize) };
        Some(stats[STATS_LIMIT])
    }
}

impl SubAllocator {
    /// # Safety
    /// `this` is one.
    unsafe fn new(this: usize) -> Option<Self> {
        let _inside = ReentrancyGuard::enter()?;
        // SAFETY: the caller's contract. Each function is known by its name, which gives its type.
        (0..SEARCHED_SLOTS).find_map(|at| unsafe {
            let slot = |index: usize| memory::read::<*const usize>(this).add(index).read();
            let take = TAKE.into_iter().find_map(|ending| loader::named(slot(at), ending))?;
            let take = loader::as_function(take);
            Some(Self { this, take, give: loader::as_function(loader::named(slot(at + 1), GIVE)?) })
        })
    }
}

impl SlabSource for SubAllocator {
    fn take(&self, bytes: usize) -> Option<(usize, usize)> {
        let mut given_bytes = bytes;
        // SAFETY: the contract of `new`.
        let address = unsafe { (self.take)(self.this, bytes, bytes, &mut given_bytes) };
        (address != 0).then_some((address, given_bytes))
    }

    fn give(&self, (address, bytes): (usize, usize)) {
        // SAFETY: the contract of `new`.
        unsafe { (self.give)(self.this, address, bytes) }
    }
}
