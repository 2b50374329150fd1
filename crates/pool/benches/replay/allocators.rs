//! The two allocators that a trace is replayed on. Neither has real memory behind it.

use std::path::Path;
use std::sync::Mutex;

use gpumem_pool::{Backing, Device, Error, Handle, Lane, Pool};
use libloading::Library;

pub const PAGE_BYTES: u64 = 2 << 20;
const LANE: Lane = Lane(1);

pub trait Allocator {
    fn allocate(&mut self, bytes: u64) -> Option<u64>;
    fn free(&mut self, address: u64);
}

/// A device that only counts. Its one lane has no event, like TensorFlow's.
#[derive(Default)]
pub struct Counter {
    free_bytes: u64,
    next_address: u64,
    /// Calls that take, map or give back memory.
    pub calls: u64,
    pub waits: u64,
}

impl Counter {
    fn count<T>(&mut self, result: T) -> Result<T, Error> {
        self.calls += 1;
        Ok(result)
    }
}

impl Device for Counter {
    fn room_bytes(&mut self) -> u64 {
        self.free_bytes
    }

    fn reserve(&mut self, bytes: u64) -> Result<u64, Error> {
        self.next_address += bytes;
        self.count(self.next_address - bytes)
    }

    fn create(&mut self) -> Result<Handle, Error> {
        self.free_bytes = self.free_bytes.checked_sub(PAGE_BYTES).ok_or(Error::OutOfMemory)?;
        self.count(Handle(0))
    }

    fn release(&mut self, _: Handle) -> Result<(), Error> {
        self.free_bytes += PAGE_BYTES;
        self.count(())
    }

    fn map(&mut self, _: u64, _: Handle) -> Result<(), Error> {
        self.count(())
    }

    fn unmap(&mut self, _: u64) -> Result<(), Error> {
        self.count(())
    }

    fn grant(&mut self, _: u64, _: u64) -> Result<(), Error> {
        self.count(())
    }

    fn take_slab(&mut self, _: u64) -> Result<u64, Error> {
        Err(Error::Fault)
    }

    fn free_slab(&mut self, _: u64, _: u64) -> Result<(), Error> {
        Err(Error::Fault)
    }

    fn is_done(&mut self, _: Lane) -> bool {
        false
    }

    fn follow(&mut self, _: Lane, _: Lane) -> bool {
        false
    }

    fn wait(&mut self, _: Lane) -> Result<(), Error> {
        self.waits += 1;
        Ok(())
    }
}

/// The pool is behind a lock, as it is in the preload and as TensorFlow's allocator is.
pub struct Ours {
    pub pool: Mutex<Pool>,
    pub device: Counter,
}

impl Ours {
    pub fn new(device_bytes: u64) -> Self {
        let pool = Pool::new(Backing::Pages { page_bytes: PAGE_BYTES, device_bytes });
        Self {
            pool: pool.into(),
            device: Counter { free_bytes: device_bytes, ..Counter::default() },
        }
    }
}

impl Allocator for Ours {
    fn allocate(&mut self, bytes: u64) -> Option<u64> {
        self.pool.lock().unwrap().allocate(&mut self.device, bytes, LANE).ok()
    }

    fn free(&mut self, address: u64) {
        self.pool.lock().unwrap().free(address, LANE);
    }
}

/// The functions of benches/pool/bfc.cpp.
#[derive(Clone, Copy)]
pub struct TensorFlow {
    open: extern "C" fn(u64) -> usize,
    allocate: extern "C" fn(usize, u64) -> u64,
    free: extern "C" fn(usize, u64),
    close: extern "C" fn(usize),
}

pub struct Theirs(TensorFlow, usize);

impl TensorFlow {
    pub fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the library is ours, has these functions, and is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Self {
                open: *library.get("bfc_open")?,
                allocate: *library.get("bfc_allocate")?,
                free: *library.get("bfc_free")?,
                close: *library.get("bfc_close")?,
            })
        }
    }

    pub fn with_slab(self, bytes: u64) -> Theirs {
        Theirs(self, (self.open)(bytes))
    }
}

impl Allocator for Theirs {
    fn allocate(&mut self, bytes: u64) -> Option<u64> {
        Some((self.0.allocate)(self.1, bytes)).filter(|&address| address != 0)
    }

    fn free(&mut self, address: u64) {
        (self.0.free)(self.1, address)
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        (self.0.close)(self.1)
    }
}
