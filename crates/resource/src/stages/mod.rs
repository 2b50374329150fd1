//! A call for device memory passes through `Tracked<Pooled<Limited<Driver>>>`. Each stage knows the
//! next only as a [`Resource`].

mod driver;
mod limited;
#[cfg(test)]
mod mock;
mod pooled;
mod tracked;

use gpumem_cuda::{OUT_OF_MEMORY, Rearrangement, Release, Request, Status};
use gpumem_ledger::{BlockKey, Change, DevicePtr, Lifetime, MemoryHandle, Placement};
use gpumem_record::Space;

pub use driver::{Driver, REFUSED};
pub use limited::{Limited, as_one_call};
pub use pooled::{Pooled, Pools};
pub use tracked::{Tracked, enter_in_ledger};

pub trait Resource {
    fn allocate(&self, request: &Request) -> Result<Served, Error>;

    fn release(&self, release: Release) -> Result<(), Error>;

    fn rearrange(&self, _: Rearrangement) -> Result<Option<Change>, Error> {
        Ok(None)
    }

    /// Makes the driver's pools in a space give back what they can.
    fn trim(&self, _: Space) {}

    /// Frees a stream-ordered block that has just been served, and that the program will not see.
    fn take_back(&self, _: &Request, _: &Allocation) {}
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Served {
    Memory(Allocation),
    /// A graph will allocate when it runs.
    GraphNode,
    /// It is empty, or a driver call inside this runtime call has been through the stages already.
    NothingNew,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub placement: Placement,
    pub space: Space,
    pub bytes: u64,
    /// What the driver's pool holds now, if the block is in one.
    pub pool_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    DriverIsFull,
    OverLimit,
    PoolIsFull,
    Other(Status),
    /// The release took place, and reports an error of earlier work.
    Earlier(Status),
}

impl Allocation {
    pub fn at(address: u64, lifetime: Lifetime, space: Space, bytes: u64) -> Self {
        let placement = Placement::Block(BlockKey::Address(DevicePtr(address)), lifetime);
        Self { placement, space, bytes, pool_bytes: None }
    }

    /// The address or handle that the program knows it by.
    pub fn name(&self) -> u64 {
        match self.placement {
            Placement::Block(
                BlockKey::Address(address)
                | BlockKey::Registration(address)
                | BlockKey::PoolSlab(address),
                _,
            ) => address.0,
            Placement::Block(BlockKey::Array(handle), _)
            | Placement::Physical(MemoryHandle(handle)) => handle,
        }
    }

    pub fn pool_reading(&self) -> Option<Change> {
        let Placement::Block(_, Lifetime::Pool(pool)) = self.placement else { return None };
        Some(Change::PoolRead(pool, self.pool_bytes?))
    }
}

impl Error {
    pub fn of(status: Status) -> Self {
        if status == OUT_OF_MEMORY { Self::DriverIsFull } else { Self::Other(status) }
    }

    pub fn is_shortage(self) -> bool {
        matches!(self, Self::DriverIsFull | Self::OverLimit | Self::PoolIsFull)
    }

    pub fn status(self) -> Status {
        match self {
            Self::DriverIsFull | Self::OverLimit | Self::PoolIsFull => OUT_OF_MEMORY,
            Self::Other(status) | Self::Earlier(status) => status,
        }
    }
}

fn has_released(outcome: Result<(), Error>) -> bool {
    matches!(outcome, Ok(()) | Err(Error::Earlier(_)))
}
