//! Every hooked CUDA name.

use std::ffi::CStr;

use gpumem_sys::loader::c_name;

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Driver,
    Runtime,
    Nvml,
}

/// What a function does. The comments give the arguments that gpumem reads.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Operation {
    /// `(result, bytes)`
    Allocate,
    AllocateManaged,
    AllocatePinned,
    /// `(result, pitch result, width, height)`
    AllocatePitched,
    /// `(result, bytes, stream)`
    AllocateAsync,
    /// `(result, bytes, pool, stream)`
    AllocateFromPool,
    /// `(address)`
    Free,
    FreePinned,
    /// `(address, stream)`
    FreeAsync,
    /// `(address, bytes)`
    Register,
    Unregister,
    /// `(result, descriptor)`
    CreateArray,
    CreateArray3d,
    /// `(result, descriptor, levels)`
    CreateMipmappedArray,
    DestroyArray,
    /// `(result, bytes, properties)`
    CreatePhysical,
    ReleasePhysical,
    /// `(address, bytes, offset, handle)`
    Map,
    Unmap,
    /// `(result, address)`
    RetainPhysical,
    /// `(result, properties)`
    CreatePool,
    /// `(result, location, allocation type)`
    FindPool,
    /// `(pool)`
    TrimPool,
    DestroyPool,
    /// `(context)`
    DestroyContext,
    /// `(result, device)`
    RetainPrimaryContext,
    /// `(device)`
    ReleasePrimaryContext,
    ResetPrimaryContext,
    ResetCurrentDevice,
    AddGraphMemory,
    /// The parameters are the fifth argument, and from the second form on the sixth.
    AddGraphNode,
    /// `(graph, stream)`
    LaunchGraph,
    /// `(device)`
    TrimGraphs,
    /// `(name, result, version, flags)`
    GetProcAddress,
    /// `(free result, total result)`
    AskFreeAndTotal,
    /// `(result, device)`
    AskTotal,
    AskProperties,
    /// `(device, result)`
    AskNvml,
    AskNvmlV2,

    // The rest matter only to gpumem's pool.
    Synchronize,
    /// `(stream)`
    BeginCapture,
    EndCapture,
    DestroyStream,
    /// Takes device memory, and does not say how much.
    TakeUnseen,
    /// `(peer's context)`
    EnablePeer,
    /// `(pool, list, count)`
    SetPoolAccess,
    /// `(pool, attribute, value)`
    SetPoolAttribute,
    AskPoolAttribute,
    /// `(start result, bytes result, address)`
    AskRange,
    /// `(result, attribute, address)`
    AskPointer,
    /// `(count, attributes, results, address)`
    AskPointers,
    /// `(result, address)`
    Export,
}

pub struct Hook {
    pub name: &'static CStr,
    pub layer: Layer,
    /// The first CUDA version for which `cuGetProcAddress` returns this form.
    pub since: u32,
    pub operation: Operation,
}

/// Calls a macro with the table, so that the exports and [`HOOKS`] cannot disagree.
#[macro_export]
macro_rules! with_table {
    ($then:ident) => {
        $then! {
            cuMemAlloc_v2 (Driver, 3020, Allocate)
            cuMemAllocManaged (Driver, 6000, AllocateManaged)
            cuMemAllocPitch_v2 (Driver, 3020, AllocatePitched)
            cuMemAllocHost_v2 (Driver, 3020, AllocatePinned)
            cuMemHostAlloc (Driver, 2020, AllocatePinned)
            cuMemAllocAsync (Driver, 11020, AllocateAsync)
            cuMemAllocAsync_ptsz (Driver, 11020, AllocateAsync)
            cuMemAllocFromPoolAsync (Driver, 11020, AllocateFromPool)
            cuMemAllocFromPoolAsync_ptsz (Driver, 11020, AllocateFromPool)
            cuMemFree_v2 (Driver, 3020, Free)
            cuMemFreeHost (Driver, 2000, FreePinned)
            cuMemFreeAsync (Driver, 11020, FreeAsync)
            cuMemFreeAsync_ptsz (Driver, 11020, FreeAsync)
            cuMemHostRegister (Driver, 4000, Register)
            cuMemHostRegister_v2 (Driver, 6050, Register)
            cuMemHostUnregister (Driver, 4000, Unregister)
            cuArrayCreate_v2 (Driver, 3020, CreateArray)
            cuArray3DCreate_v2 (Driver, 3020, CreateArray3d)
            cuMipmappedArrayCreate (Driver, 5000, CreateMipmappedArray)
            cuArrayDestroy (Driver, 2000, DestroyArray)
            cuMipmappedArrayDestroy (Driver, 5000, DestroyArray)
            cuMemCreate (Driver, 10020, CreatePhysical)
            cuMemRelease (Driver, 10020, ReleasePhysical)
            cuMemMap (Driver, 10020, Map)
            cuMemUnmap (Driver, 10020, Unmap)
            cuMemRetainAllocationHandle (Driver, 11000, RetainPhysical)
            cuMemPoolCreate (Driver, 11020, CreatePool)
            cuMemGetDefaultMemPool (Driver, 13000, FindPool)
            cuMemGetMemPool (Driver, 13000, FindPool)
            cuMemPoolTrimTo (Driver, 11020, TrimPool)
            cuMemPoolDestroy (Driver, 11020, DestroyPool)
            cuCtxDestroy (Driver, 2000, DestroyContext)
            cuCtxDestroy_v2 (Driver, 4000, DestroyContext)
            cuDevicePrimaryCtxRetain (Driver, 7000, RetainPrimaryContext)
            cuDevicePrimaryCtxRelease (Driver, 7000, ReleasePrimaryContext)
            cuDevicePrimaryCtxRelease_v2 (Driver, 11000, ReleasePrimaryContext)
            cuDevicePrimaryCtxReset (Driver, 7000, ResetPrimaryContext)
            cuDevicePrimaryCtxReset_v2 (Driver, 11000, ResetPrimaryContext)
            cuGraphAddMemAllocNode (Driver, 11040, AddGraphMemory)
            cuGraphAddNode (Driver, 12020, AddGraphNode)
            cuGraphAddNode_v2 (Driver, 12030, AddGraphNode)
            cuGraphAddNode_v3 (Driver, 13040, AddGraphNode)
            cuGraphLaunch (Driver, 10000, LaunchGraph)
            cuGraphLaunch_ptsz (Driver, 10000, LaunchGraph)
            cuGraphUpload (Driver, 11010, LaunchGraph)
            cuGraphUpload_ptsz (Driver, 11010, LaunchGraph)
            cuDeviceGraphMemTrim (Driver, 11040, TrimGraphs)
            cuGetProcAddress (Driver, 11030, GetProcAddress)
            cuGetProcAddress_v2 (Driver, 12000, GetProcAddress)
            cuMemGetInfo_v2 (Driver, 3020, AskFreeAndTotal)
            cuDeviceTotalMem_v2 (Driver, 3020, AskTotal)

            cuCtxSynchronize (Driver, 2000, Synchronize)
            cuCtxSynchronize_v2 (Driver, 13000, Synchronize)
            cuEventSynchronize (Driver, 2000, Synchronize)
            cuStreamSynchronize (Driver, 2000, Synchronize)
            cuStreamSynchronize_ptsz (Driver, 7000, Synchronize)
            cuStreamBeginCapture (Driver, 10000, BeginCapture)
            cuStreamBeginCapture_ptsz (Driver, 10000, BeginCapture)
            cuStreamBeginCapture_v2 (Driver, 10010, BeginCapture)
            cuStreamBeginCapture_v2_ptsz (Driver, 10010, BeginCapture)
            cuStreamBeginCaptureToGraph (Driver, 12030, BeginCapture)
            cuStreamBeginCaptureToGraph_ptsz (Driver, 12030, BeginCapture)
            cuStreamBeginCaptureToCig (Driver, 13010, BeginCapture)
            cuStreamBeginCaptureToCig_ptsz (Driver, 13010, BeginCapture)
            cuStreamBeginRecaptureToGraph (Driver, 13030, BeginCapture)
            cuStreamBeginRecaptureToGraph_ptsz (Driver, 13030, BeginCapture)
            cuStreamEndCaptureToCig (Driver, 13010, EndCapture)
            cuStreamEndCaptureToCig_ptsz (Driver, 13010, EndCapture)
            cuStreamEndCapture (Driver, 10000, EndCapture)
            cuStreamEndCapture_ptsz (Driver, 10000, EndCapture)
            cuStreamDestroy (Driver, 2000, DestroyStream)
            cuStreamDestroy_v2 (Driver, 4000, DestroyStream)
            cuModuleLoad (Driver, 2000, TakeUnseen)
            cuModuleLoadData (Driver, 2000, TakeUnseen)
            cuModuleLoadDataEx (Driver, 2010, TakeUnseen)
            cuModuleLoadFatBinary (Driver, 2000, TakeUnseen)
            cuGraphInstantiateWithFlags (Driver, 11040, TakeUnseen)
            cuGraphInstantiateWithParams (Driver, 12000, TakeUnseen)
            cuGraphInstantiateWithParams_ptsz (Driver, 12000, TakeUnseen)
            cuModuleGetFunction (Driver, 2000, TakeUnseen)
            cuCtxCreate_v2 (Driver, 3020, TakeUnseen)
            cuCtxCreate_v3 (Driver, 11040, TakeUnseen)
            cuCtxCreate_v4 (Driver, 12050, TakeUnseen)
            cuCtxEnablePeerAccess (Driver, 4000, EnablePeer)
            cuMemPoolSetAccess (Driver, 11020, SetPoolAccess)
            cuMemPoolSetAttribute (Driver, 11020, SetPoolAttribute)
            cuMemPoolGetAttribute (Driver, 11020, AskPoolAttribute)
            cuMemGetAddressRange_v2 (Driver, 3020, AskRange)
            cuPointerGetAttribute (Driver, 4000, AskPointer)
            cuPointerGetAttributes (Driver, 7000, AskPointers)
            cuIpcGetMemHandle (Driver, 4010, Export)

            cudaMalloc (Runtime, 0, Allocate)
            cudaMallocManaged (Runtime, 0, AllocateManaged)
            cudaMallocPitch (Runtime, 0, AllocatePitched)
            cudaMallocHost (Runtime, 0, AllocatePinned)
            cudaHostAlloc (Runtime, 0, AllocatePinned)
            cudaMallocAsync (Runtime, 0, AllocateAsync)
            cudaMallocAsync_ptsz (Runtime, 0, AllocateAsync)
            cudaMallocFromPoolAsync (Runtime, 0, AllocateFromPool)
            cudaMallocFromPoolAsync_ptsz (Runtime, 0, AllocateFromPool)
            cudaFree (Runtime, 0, Free)
            cudaFreeHost (Runtime, 0, FreePinned)
            cudaFreeAsync (Runtime, 0, FreeAsync)
            cudaFreeAsync_ptsz (Runtime, 0, FreeAsync)
            cudaDeviceReset (Runtime, 0, ResetCurrentDevice)
            cudaMemGetInfo (Runtime, 0, AskFreeAndTotal)
            cudaGetDeviceProperties (Runtime, 0, AskProperties)
            cudaGetDeviceProperties_v2 (Runtime, 0, AskProperties)

            nvmlDeviceGetMemoryInfo (Nvml, 0, AskNvml)
            nvmlDeviceGetMemoryInfo_v2 (Nvml, 0, AskNvmlV2)
        }
    };
}

macro_rules! describe {
    ($($name:ident ($layer:ident, $since:literal, $operation:ident))*) => {
        pub static HOOKS: &[Hook] = &[$(Hook {
            name: c_name(concat!(stringify!($name), "\0")),
            layer: Layer::$layer,
            since: $since,
            operation: Operation::$operation,
        }),*];
    };
}

with_table!(describe);

impl Hook {
    pub fn named(name: &CStr) -> Option<&'static Self> {
        matches!(name.to_bytes(), [b'c', b'u', ..] | [b'n', b'v', ..])
            .then(|| HOOKS.iter().find(|hook| hook.name == name))?
    }

    /// Whether it only asks about memory, and so matters only under a limit or with the pool.
    pub fn is_query(&self) -> bool {
        use Operation::*;
        matches!(self.operation, AskFreeAndTotal | AskTotal | AskProperties | AskNvml | AskNvmlV2)
    }

    pub fn is_for_pool(&self) -> bool {
        self.operation >= Operation::Synchronize
    }

    pub fn index(&self) -> usize {
        (std::ptr::from_ref(self).addr() - HOOKS.as_ptr().addr()) / size_of::<Self>()
    }

    /// The name without its suffixes, as `cuGetProcAddress` takes it.
    pub fn base_name(&self) -> &'static str {
        self.name.to_str().ok().and_then(|name| name.split('_').next()).unwrap_or_default()
    }

    /// Whether stream 0 means the calling thread's own stream.
    pub fn is_per_thread(&self) -> bool {
        self.name.to_bytes().ends_with(b"_ptsz")
    }
}
