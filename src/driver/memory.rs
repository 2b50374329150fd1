//! The calls by which the pool takes, maps and gives back device memory.

use super::Status;
use super::functions::Argument::{self, Answer, Is};
use super::functions::{ask, call};

const HAS_VMM: u64 = 102;
const HAS_RDMA_WITH_VMM: u64 = 110;
const PINNED: u32 = 1;
pub const LOCATION_DEVICE: u32 = 1;
const READ_AND_WRITE: u32 = 3;

/// `CUmemAllocationProp`, and the size of page that goes with it.
#[repr(C)]
pub struct PageKind {
    kind: u32,
    handle_types: u32,
    location: [u32; 2],
    windows_only: u64,
    /// Compression, then whether network cards may reach it, as they may a plain allocation.
    flags: [u8; 8],
    pub bytes: u64,
}

fn address_of<T: ?Sized>(value: &T) -> Argument {
    Is(std::ptr::from_ref(value).expose_provenance() as u64)
}

impl PageKind {
    /// `None` for a device that cannot map pages.
    pub fn of(device: u32) -> Option<Self> {
        let has = |attribute| {
            ask!(cuDeviceGetAttribute, 0, Answer, Is(attribute), Is(device.into())) > Some(0)
        };
        has(HAS_VMM).then_some(())?;
        let flags = [0, has(HAS_RDMA_WITH_VMM).into(), 0, 0, 0, 0, 0, 0];
        let location = [LOCATION_DEVICE, device];
        let kind =
            Self { kind: PINNED, handle_types: 0, location, windows_only: 0, flags, bytes: 0 };
        let bytes = ask!(cuMemGetAllocationGranularity, 0, Answer, address_of(&kind), Is(0))?;
        (bytes.is_power_of_two() && bytes >= 4096).then_some(Self { bytes, ..kind })
    }

    pub fn reserve(&self, bytes: u64) -> Result<u64, Status> {
        call!(cuMemAddressReserve, 0, Answer, Is(bytes), Is(self.bytes), Is(0), Is(0))
    }

    pub fn create(&self) -> Result<u64, Status> {
        call!(cuMemCreate, 0, Answer, Is(self.bytes), address_of(self), Is(0))
    }

    pub fn map(&self, address: u64, handle: u64) -> Result<u64, Status> {
        call!(cuMemMap, 0, Is(address), Is(self.bytes), Is(0), Is(handle), Is(0))
    }

    pub fn unmap(&self, address: u64) -> Result<u64, Status> {
        call!(cuMemUnmap, 0, Is(address), Is(self.bytes))
    }
}

pub fn release(handle: u64) -> Result<u64, Status> {
    call!(cuMemRelease, 0, Is(handle))
}

/// Opens mapped pages to each device whose bit is set.
pub fn grant(address: u64, bytes: u64, devices: u64) -> Result<u64, Status> {
    let devices = (0..u64::BITS).filter(|device| devices >> device & 1 != 0);
    let list: Vec<_> = devices.map(|device| [LOCATION_DEVICE, device, READ_AND_WRITE]).collect();
    call!(cuMemSetAccess, 0, Is(address), Is(bytes), address_of(&list[..]), Is(list.len() as u64))
}

pub fn allocate(bytes: u64) -> Result<u64, Status> {
    call!(cuMemAlloc_v2, 0, Answer, Is(bytes))
}

pub fn free(address: u64) -> Result<u64, Status> {
    call!(cuMemFree_v2, 0, Is(address))
}
