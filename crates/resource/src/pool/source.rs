//! The driver as the upstream of a pool: its pages, or its slabs on a device that cannot map pages.

use gpumem_cuda::pages::{self, PageKind};
use gpumem_cuda::{NOT_SUPPORTED, Release, Request, RequestKind};
use gpumem_ledger::{BlockKey, Context, DevicePtr, Lifetime, MemoryHandle, Placement, Released};
use gpumem_record::Space;

use crate::stages::{Allocation, Error, Resource, Served};

#[derive(Clone, Copy)]
pub struct Source {
    pub device: u32,
    pub pages: Option<PageKind>,
    /// The current context, which slabs will end with.
    pub context: Option<Context>,
}

impl Resource for Source {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        let Self { device, context, .. } = *self;
        let space = Space::Device(device);
        let outcome = match (request.kind, self.pages) {
            (RequestKind::Physical { bytes, .. }, Some(kind)) => {
                kind.create().map(|handle| Allocation {
                    placement: Placement::Physical(MemoryHandle(handle)),
                    space,
                    bytes,
                    pool_bytes: None,
                })
            }
            (RequestKind::Plain { bytes }, _) => pages::allocate_slab(bytes).map(|address| {
                let placement = Placement::Block(
                    BlockKey::PoolSlab(DevicePtr(address)),
                    Lifetime::Context { context, device },
                );
                Allocation { placement, space, bytes, pool_bytes: None }
            }),
            _ => Err(NOT_SUPPORTED),
        };
        outcome.map(Served::Memory).map_err(Error::of)
    }

    fn release(&self, release: Release) -> Result<(), Error> {
        let outcome = match release {
            Release::Other(Released::Block(BlockKey::PoolSlab(address))) => {
                pages::free_slab(address.0)
            }
            Release::Other(Released::Handle(page)) => pages::release(page.0),
            _ => Err(NOT_SUPPORTED),
        };
        outcome.map_err(Error::of)
    }
}
