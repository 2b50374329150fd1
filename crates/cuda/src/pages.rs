//! The calls by which the pool takes, maps and gives back device memory.

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
};
use cudarc::driver::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemAllocationProp_st__bindgen_ty_1 as AllocationFlags, CUmemAllocationType, CUmemLocation,
    CUmemLocationType,
};
use gpumem_sys::cuda::*;

use crate::driver::ask;

/// The pages of one device.
#[derive(Clone, Copy)]
pub struct PageKind {
    device: u32,
    /// Network cards may reach them, as they may a plain allocation.
    allows_rdma: bool,
    pub bytes: u64,
}

fn location(device: u32) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device as i32 }
}

impl PageKind {
    /// `None` for a device that cannot map pages.
    pub fn of(device: u32) -> Option<Self> {
        let has = |attribute| {
            ask(|value| cuDeviceGetAttribute(value, attribute, device)).is_ok_and(|value| value > 0)
        };
        has(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED).then_some(())?;
        let allows_rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
        let kind = Self { device, allows_rdma, bytes: 0 };
        let smallest = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let bytes =
            ask(|bytes| cuMemGetAllocationGranularity(bytes, &kind.properties(), smallest)).ok()?;
        (bytes.is_power_of_two() && bytes >= 4096).then_some(Self { bytes, ..kind })
    }

    pub fn reserve(self, bytes: u64) -> Result<u64, Status> {
        ask(|start| cuMemAddressReserve(start, bytes, self.bytes, 0, 0))
    }

    pub fn create(self) -> Result<Handle, Status> {
        ask(|handle| cuMemCreate(handle, self.bytes, &self.properties(), 0))
    }

    pub fn map(self, address: u64, page: Handle) -> Outcome {
        cuMemMap(address, self.bytes, 0, page, 0)
    }

    pub fn unmap(self, address: u64) -> Outcome {
        cuMemUnmap(address, self.bytes)
    }

    fn properties(self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: location(self.device),
            win32HandleMetaData: std::ptr::null_mut(),
            allocFlags: AllocationFlags {
                compressionType: 0,
                gpuDirectRDMACapable: self.allows_rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        }
    }
}

pub fn release(page: Handle) -> Outcome {
    cuMemRelease(page)
}

/// The handle of the page that is mapped at an address, with no reference added.
pub fn page_at(address: u64) -> Result<Handle, Status> {
    let page = ask(|page| cuMemRetainAllocationHandle(page, address))?;
    release(page).map(|()| page)
}

/// Opens mapped pages to each device whose bit is set.
pub fn grant(address: u64, bytes: u64, devices: u64) -> Outcome {
    let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let devices = (0..u64::BITS).filter(|device| devices >> device & 1 != 0);
    let list = devices.map(|device| CUmemAccessDesc { location: location(device), flags });
    set_access(address, bytes, &Vec::from_iter(list))
}

pub fn allocate_slab(bytes: u64) -> Result<u64, Status> {
    ask(|address| cuMemAlloc_v2(address, bytes))
}

pub fn free_slab(address: u64) -> Outcome {
    cuMemFree_v2(address)
}
