//! One call to a hooked CUDA function, with its arguments in their own types.

use std::cell::Cell;

use gpumem_ledger::{BlockKey, Context, DevicePtr, MemoryHandle, Pool, Released};
use gpumem_record::Space;
use gpumem_sys::memory::Place;
use gpumem_sys::nvml;

use crate::streams::Stream;
use crate::{Hook, Request, Status};

gpumem_sys::thread_state! {
    /// The hooked calls that this thread is in.
    pub struct CudaCalls {
        pub in_runtime: Cell<bool>,
        pub in_driver: Cell<bool>,
        pub in_intercept: Cell<bool>,
        /// The last address that the driver was seen to give this thread.
        pub last_from_driver: Cell<u64>,
    }
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub hook: &'static Hook,
    /// Calls the hidden function, with the arguments as they came.
    pub original: &'a dyn Fn() -> Status,
}

pub enum Arguments<'a> {
    Allocate(Request<'a>),
    Release(Release),
    Rearrange(Rearrangement<'a>),
    Query(Query<'a>),
    Intercept(Intercept<'a>),
    Graph(GraphCall),
}

/// A call that bears on the memory that the driver keeps for graphs' allocation nodes.
#[derive(Clone, Copy)]
pub enum GraphCall {
    AddNode {
        allocates: bool,
    },
    /// An upload takes memory as a launch does.
    Launch {
        graph: u64,
        stream: Stream,
    },
    Trim,
}

#[derive(Clone, Copy)]
pub enum Release {
    /// `cuMemFree`, which waits for the device.
    Plain(DevicePtr),
    Ordered(DevicePtr, Stream),
    Other(Released),
}

/// A call that changes who holds memory, or where, and names no block to take or give back.
#[derive(Clone, Copy)]
pub enum Rearrangement<'a> {
    Map {
        start: DevicePtr,
        bytes: u64,
        handle: MemoryHandle,
    },
    RetainHandle {
        result: Place<'a, u64>,
        address: DevicePtr,
    },
    CreatePool {
        result: Place<'a, u64>,
        space: Option<Space>,
    },
    /// The driver names one of its own pools.
    FindPool {
        result: Place<'a, u64>,
        space: Option<Space>,
    },
    TrimPool {
        pool: Pool,
        kept_bytes: u64,
    },
    DestroyPool(Pool),
    DestroyContext(Context),
    RetainPrimaryContext {
        result: Place<'a, u64>,
        device: u32,
    },
    ReleasePrimaryContext {
        device: u32,
    },
    /// Without a device, it is the current one.
    ResetPrimaryContext {
        device: Option<u32>,
    },
}

/// A question about a device's size. A figure that it does not ask for has a null place.
pub struct Query<'a> {
    pub about: Figure,
    pub total: Place<'a, u64>,
    pub free: Place<'a, u64>,
    pub used: Place<'a, u64>,
    /// What the driver keeps for itself.
    pub reserved: Place<'a, u64>,
}

#[derive(Clone, Copy)]
pub enum Figure {
    FreeOnCurrentDevice,
    TotalOf { device: u32 },
    Nvml(nvml::Device),
}

/// A call that allocates nothing, but that gpumem's pool must know of or answer.
pub enum Intercept<'a> {
    Synchronize,
    BeginCapture(Stream),
    EndCapture(Stream),
    DestroyStream(Stream),
    /// It takes device memory, and does not say how much.
    TakeUnseen,
    EnablePeer(Context),
    /// `list` is the address of `count` entries of `CUmemAccessDesc`.
    SetPoolAccess {
        pool: Pool,
        list: u64,
        count: usize,
    },
    /// `value` is the address of the attribute's value.
    SetPoolAttribute {
        pool: Pool,
        attribute: u32,
        value: u64,
    },
    AskPoolAttribute {
        pool: Pool,
        attribute: u32,
        result: Place<'a, u64>,
    },
    AskRange {
        start: Place<'a, u64>,
        bytes: Place<'a, u64>,
        address: u64,
    },
    /// `attribute` gives each of `count` questions, once the driver has accepted the call.
    AskPointer {
        address: u64,
        count: usize,
        attribute: &'a dyn Fn(usize) -> Option<Attribute<'a>>,
    },
    Export {
        address: u64,
    },
}

/// The attributes of a pointer that differ for a block of gpumem's pool.
pub enum Attribute<'a> {
    Context(Place<'a, u64>),
    /// It is an int to some callers and a bool to others.
    CanBeExported(Place<'a, u8>),
    RangeStart(Place<'a, u64>),
    RangeBytes(Place<'a, u64>),
    Pool(Place<'a, u64>),
}

impl CudaCalls {
    /// What the driver allocates on the host for its own needs is not the program's.
    #[inline]
    pub fn any() -> bool {
        Self::current().in_driver.get() || Self::current().in_runtime.get()
    }
}

impl Call<'_> {
    pub fn forward(self) -> Result<(), Status> {
        match (self.original)() {
            crate::SUCCESS => Ok(()),
            status => Err(status),
        }
    }
}

impl Release {
    pub fn named(self) -> Released {
        match self {
            Self::Plain(address) | Self::Ordered(address, _) => {
                Released::Block(BlockKey::Address(address))
            }
            Self::Other(released) => released,
        }
    }
}

impl Rearrangement<'_> {
    pub fn may_end_context(self) -> bool {
        matches!(
            self,
            Self::DestroyContext(_)
                | Self::ReleasePrimaryContext { .. }
                | Self::ResetPrimaryContext { .. }
        )
    }
}
