//! A request for memory, and what it would take from the driver.

use std::cell::OnceCell;
use std::mem::offset_of;

use cudarc::driver::sys::{CUmemLocation, CUmemLocationType};
use gpumem_ledger::{DevicePtr, Pool};
use gpumem_record::Space;
use gpumem_sys::memory::Place;

use crate::streams::Stream;
use crate::{driver, known};

/// The driver pads each row to at most this.
const PITCH_BYTES: u64 = 512;
/// CUDA 13's type of location for a part of a device. The first byte of its id is the device.
const IN_LOCALITY_DOMAIN: u32 = 6;
/// CUDA 13's type of allocation for a managed pool.
const MANAGED: u32 = 2;

pub struct Request<'a> {
    pub kind: RequestKind<'a>,
    /// Where the address or handle goes.
    pub result: Place<'a, u64>,
    demand: OnceCell<Option<Demand>>,
}

/// What is optional here was to be read through a pointer, and could not be.
#[derive(Clone, Copy)]
pub enum RequestKind<'a> {
    Plain {
        bytes: u64,
    },
    Managed {
        bytes: u64,
    },
    Pinned {
        bytes: u64,
    },
    Pitched {
        pitch: Place<'a, u64>,
        width_bytes: u64,
        rows: u64,
    },
    /// Without a pool, it is the device's current one.
    Ordered {
        bytes: u64,
        pool: Option<Pool>,
        stream: Stream,
    },
    Registration {
        address: DevicePtr,
        bytes: u64,
    },
    Array {
        bytes: Option<u64>,
    },
    Physical {
        bytes: u64,
        space: Option<Space>,
    },
}

/// What a request will take if it succeeds.
#[derive(Clone, Copy)]
pub struct Demand {
    pub space: Space,
    pub bytes: u64,
    pub pool: Option<Pool>,
}

impl<'a> Request<'a> {
    pub fn new(kind: RequestKind<'a>, result: Place<'a, u64>) -> Self {
        Self { kind, result, demand: OnceCell::new() }
    }

    /// Working it out takes calls to the driver, so that is done only when it is wanted.
    pub fn demand(&self) -> Option<Demand> {
        *self.demand.get_or_init(|| self.kind.demand())
    }

    /// Whether it only adds a node to a graph.
    pub fn is_captured(&self) -> bool {
        matches!(self.kind, RequestKind::Ordered { stream, .. } if stream.is_capturing() == Some(true))
    }
}

impl RequestKind<'_> {
    fn demand(self) -> Option<Demand> {
        let device = || Space::Device(driver::current_device());
        let (space, bytes, pool) = match self {
            Self::Plain { bytes } => (device(), bytes, None),
            Self::Managed { bytes } => (Space::Managed(driver::current_device()), bytes, None),
            Self::Pinned { bytes } | Self::Registration { bytes, .. } => {
                (Space::Pinned, bytes, None)
            }
            Self::Pitched { width_bytes, rows, .. } => (
                device(),
                width_bytes.checked_next_multiple_of(PITCH_BYTES)?.checked_mul(rows)?,
                None,
            ),
            Self::Array { bytes } => (device(), bytes?, None),
            Self::Physical { bytes, space } => (space?, bytes, None),
            Self::Ordered { bytes, pool: Some(pool), .. } => {
                let owner =
                    || driver::owner_of_default_pool(pool).map_or_else(device, Space::Device);
                (known::space_of(pool).unwrap_or_else(owner), bytes, Some(pool))
            }
            Self::Ordered { bytes, pool: None, stream } => {
                let device = stream.device().unwrap_or_else(driver::current_device);
                let pool = driver::current_pool(device).unwrap_or(Pool(device.into()));
                (Space::Device(device), bytes, Some(pool))
            }
        };
        Some(Demand { space, bytes, pool })
    }
}

/// The space that the `CUmemLocation` at an address names.
pub fn space_at(address: u64) -> Option<Space> {
    const ON_DEVICE: u32 = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32;
    let field = |offset| driver::peek(address, offset);
    let id = || field(offset_of!(CUmemLocation, id));
    Some(match u32::from_ne_bytes(field(offset_of!(CUmemLocation, type_))?) {
        ON_DEVICE => Space::Device(u32::from_ne_bytes(id()?)),
        IN_LOCALITY_DOMAIN => Space::Device(id()?[0].into()),
        _ => Space::Pinned,
    })
}

/// The space of a pool that has the location at an address, and this `CUmemAllocationType`.
pub fn pool_space_at(address: u64, allocation_type: u32) -> Option<Space> {
    Some(match (space_at(address)?, allocation_type) {
        (Space::Device(device), MANAGED) => Space::Managed(device),
        (_, MANAGED) => Space::Managed(driver::current_device()),
        (space, _) => space,
    })
}
