//! What the pool needs of a driver. Any call may fail, and then has changed nothing.

/// A queue of work, such as a stream. A block that was freed on a lane may be used on that lane at
/// once, and elsewhere only after the work that came before the free. The caller numbers lanes
/// densely, from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(pub u32);

impl Lane {
    /// Holds the free blocks that no work can touch any more.
    pub(crate) const READY: Self = Self(0);
}

/// A page of physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    OutOfMemory,
    /// There is idle memory, but the work that may touch it cannot be waited for just now.
    Busy,
    /// The driver failed for another reason.
    Fault,
}

pub trait Device {
    /// How much more physical memory the pool may take.
    fn room_bytes(&mut self) -> u64;

    /// Reserves addresses, aligned to a page.
    fn reserve(&mut self, bytes: u64) -> Result<u64, Error>;
    fn create(&mut self) -> Result<Handle, Error>;
    fn release(&mut self, page: Handle) -> Result<(), Error>;
    fn map(&mut self, address: u64, page: Handle) -> Result<(), Error>;
    fn unmap(&mut self, address: u64) -> Result<(), Error>;
    /// Opens mapped pages to the device and its peers.
    fn grant(&mut self, address: u64, bytes: u64) -> Result<(), Error>;

    fn take_slab(&mut self, bytes: u64) -> Result<u64, Error>;
    fn free_slab(&mut self, address: u64, bytes: u64) -> Result<(), Error>;

    /// Whether the work before a lane's last free is done. It does not block.
    fn is_done(&mut self, lane: Lane) -> bool;
    /// Makes `follower` wait for that work on the device, if it can. From then on, the work counts
    /// as the follower's own.
    fn follow(&mut self, follower: Lane, lane: Lane) -> bool;
    /// Blocks until that work is done.
    fn wait(&mut self, lane: Lane) -> Result<(), Error>;
}
