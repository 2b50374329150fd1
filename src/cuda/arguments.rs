//! Turns the registers of a hooked CUDA call into its arguments. Only here does an integer become a
//! place to write to.

use std::mem::offset_of;

use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
};
use cudarc::driver::sys::{CUgraphNodeType, CUmemAllocationProp, CUmemPoolProps};
use gpumem_cuda::streams::Stream;
use gpumem_cuda::{
    Arguments, Attribute, Figure, GraphCall, Hook, Intercept, Operation, Query, Rearrangement,
    Release, Request, RequestKind, array_bytes, driver, pool_space_at, space_at,
};
use gpumem_ledger::{BlockKey, Context, DevicePtr, MemoryHandle, Pool, Released};
use gpumem_sys::memory::{self, Place};
use gpumem_sys::nvml;

/// `cudaDeviceProp::totalGlobalMem`, from CUDA 10 on.
const TOTAL_IN_PROPERTIES: u64 = 288;

/// `None` for `cuGetProcAddress`.
///
/// # Safety
/// The arguments are valid for the function that `hook` names, for as long as the result lives.
#[inline(always)]
pub unsafe fn decode<'a>(
    hook: &Hook,
    raw: [u64; 6],
    attribute: &'a dyn Fn(usize) -> Option<Attribute<'a>>,
) -> Option<Arguments<'a>> {
    use Operation::*;
    let [first, second, third, fourth, fifth, sixth] = raw;
    let word_at = |address, offset| driver::peek(address, offset).map(u32::from_ne_bytes);
    // SAFETY: the caller's contract. Each use below is of an argument that the function stores a word through.
    let field = |address: u64, offset: u64| unsafe {
        Place::new(if address == 0 { 0 } else { address.wrapping_add(offset) })
    };
    let place = |address| field(address, 0);
    let stream = |handle| Stream::new(handle, hook.is_per_thread());
    let space = |properties: u64, offset: usize| space_at(properties.wrapping_add(offset as u64));
    let allocate = |kind| Arguments::Allocate(Request::new(kind, place(first)));
    let release = |released| Arguments::Release(Release::Other(released));
    let (rearrange, intercept) = (Arguments::Rearrange, Arguments::Intercept);
    let ask = |about, total, [free, used, reserved]: [Place<'a, u64>; 3]| {
        Arguments::Query(Query { about, total, free, used, reserved })
    };
    // SAFETY: the handle is used only once NVML has accepted it.
    let card = || Figure::Nvml(unsafe { nvml::Device::new(first as usize) });
    let none = Place::NULL;
    Some(match hook.operation {
        Allocate => allocate(RequestKind::Plain { bytes: second }),
        AllocateManaged => allocate(RequestKind::Managed { bytes: second }),
        AllocatePinned => allocate(RequestKind::Pinned { bytes: second }),
        AllocatePitched => allocate(RequestKind::Pitched {
            pitch: place(second),
            width_bytes: third,
            rows: fourth,
        }),
        AllocateAsync => {
            allocate(RequestKind::Ordered { bytes: second, pool: None, stream: stream(third) })
        }
        AllocateFromPool => allocate(RequestKind::Ordered {
            bytes: second,
            pool: Some(Pool(third)),
            stream: stream(fourth),
        }),
        Register => Arguments::Allocate(Request::new(
            RequestKind::Registration { address: DevicePtr(first), bytes: second },
            none,
        )),
        CreateArray => allocate(RequestKind::Array { bytes: array_bytes(second, None) }),
        CreateArray3d => allocate(RequestKind::Array { bytes: array_bytes(second, Some(1)) }),
        CreateMipmappedArray => {
            allocate(RequestKind::Array { bytes: array_bytes(second, Some(third as u32)) })
        }
        CreatePhysical => allocate(RequestKind::Physical {
            bytes: second,
            space: space(third, offset_of!(CUmemAllocationProp, location)),
        }),

        Free => Arguments::Release(Release::Plain(DevicePtr(first))),
        FreeAsync => Arguments::Release(Release::Ordered(DevicePtr(first), stream(second))),
        FreePinned => release(Released::Block(BlockKey::Address(DevicePtr(first)))),
        Unregister => release(Released::Block(BlockKey::Registration(DevicePtr(first)))),
        DestroyArray => release(Released::Block(BlockKey::Array(first))),
        ReleasePhysical => release(Released::Handle(MemoryHandle(first))),
        Unmap => release(Released::Mappings { start: DevicePtr(first), bytes: second }),

        Map => rearrange(Rearrangement::Map {
            start: DevicePtr(first),
            bytes: second,
            handle: MemoryHandle(fourth),
        }),
        RetainPhysical => rearrange(Rearrangement::RetainHandle {
            result: place(first),
            address: DevicePtr(second),
        }),
        CreatePool => rearrange(Rearrangement::CreatePool {
            result: place(first),
            space: word_at(second, offset_of!(CUmemPoolProps, allocType)).and_then(|kind| {
                pool_space_at(
                    second.wrapping_add(offset_of!(CUmemPoolProps, location) as u64),
                    kind,
                )
            }),
        }),
        FindPool => rearrange(Rearrangement::FindPool {
            result: place(first),
            space: pool_space_at(second, third as u32),
        }),
        TrimPool => rearrange(Rearrangement::TrimPool { pool: Pool(first), kept_bytes: second }),
        DestroyPool => rearrange(Rearrangement::DestroyPool(Pool(first))),
        DestroyContext => rearrange(Rearrangement::DestroyContext(Context(first))),
        RetainPrimaryContext => rearrange(Rearrangement::RetainPrimaryContext {
            result: place(first),
            device: second as u32,
        }),
        ReleasePrimaryContext => {
            rearrange(Rearrangement::ReleasePrimaryContext { device: first as u32 })
        }
        ResetPrimaryContext => {
            rearrange(Rearrangement::ResetPrimaryContext { device: Some(first as u32) })
        }
        ResetCurrentDevice => rearrange(Rearrangement::ResetPrimaryContext { device: None }),

        AddGraphMemory => Arguments::Graph(GraphCall::AddNode { allocates: true }),
        AddGraphNode => {
            let parameters =
                if hook.base_name().len() == hook.name.count_bytes() { fifth } else { sixth };
            let kind = word_at(parameters, 0);
            let allocates = kind == Some(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32);
            Arguments::Graph(GraphCall::AddNode { allocates })
        }
        LaunchGraph => Arguments::Graph(GraphCall::Launch { graph: first, stream: stream(second) }),
        TrimGraphs => Arguments::Graph(GraphCall::Trim),

        AskFreeAndTotal => {
            ask(Figure::FreeOnCurrentDevice, place(second), [place(first), none, none])
        }
        AskTotal => ask(Figure::TotalOf { device: second as u32 }, place(first), [none; 3]),
        AskProperties => ask(
            Figure::TotalOf { device: second as u32 },
            field(first, TOTAL_IN_PROPERTIES),
            [none; 3],
        ),
        // The structs are `nvmlMemory_t` and `nvmlMemory_v2_t`.
        AskNvml => ask(card(), place(second), [field(second, 8), field(second, 16), none]),
        AskNvmlV2 => {
            ask(card(), field(second, 8), [24, 32, 16].map(|offset| field(second, offset)))
        }

        Synchronize => intercept(Intercept::Synchronize),
        BeginCapture => intercept(Intercept::BeginCapture(stream(first))),
        EndCapture => intercept(Intercept::EndCapture(stream(first))),
        DestroyStream => intercept(Intercept::DestroyStream(stream(first))),
        TakeUnseen => intercept(Intercept::TakeUnseen),
        EnablePeer => intercept(Intercept::EnablePeer(Context(first))),
        SetPoolAccess => intercept(Intercept::SetPoolAccess {
            pool: Pool(first),
            list: second,
            count: third as usize,
        }),
        SetPoolAttribute => intercept(Intercept::SetPoolAttribute {
            pool: Pool(first),
            attribute: second as u32,
            value: third,
        }),
        // Only the attributes that are words are changed.
        AskPoolAttribute => intercept(Intercept::AskPoolAttribute {
            pool: Pool(first),
            attribute: second as u32,
            result: place(third),
        }),
        AskRange => intercept(Intercept::AskRange {
            start: place(first),
            bytes: place(second),
            address: third,
        }),
        AskPointer => intercept(Intercept::AskPointer { address: third, count: 1, attribute }),
        AskPointers => intercept(Intercept::AskPointer {
            address: fourth,
            count: first as u32 as usize,
            attribute,
        }),
        Export => intercept(Intercept::Export { address: second }),

        GetProcAddress => return None,
    })
}

/// One of the questions of `cuPointerGetAttribute` or `cuPointerGetAttributes`.
///
/// # Safety
/// As for [`decode`].
pub unsafe fn attribute<'a>(
    hook: &Hook,
    [first, second, third, ..]: [u64; 6],
    index: usize,
) -> Option<Attribute<'a>> {
    const CONTEXT: u32 = CU_POINTER_ATTRIBUTE_CONTEXT as u32;
    const CAN_BE_EXPORTED: u32 = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE as u32;
    const RANGE_START: u32 = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32;
    const RANGE_BYTES: u32 = CU_POINTER_ATTRIBUTE_RANGE_SIZE as u32;
    const POOL: u32 = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE as u32;
    // SAFETY: the caller's contract. The two arrays list the attributes and their places, and each
    // place has its attribute's width.
    unsafe {
        let (attribute, place) = match hook.operation {
            Operation::AskPointer => (second as u32, first),
            Operation::AskPointers if index < first as u32 as usize => (
                memory::read(second as usize + 4 * index),
                memory::read(third as usize + 8 * index),
            ),
            _ => return None,
        };
        Some(match attribute {
            CONTEXT => Attribute::Context(Place::new(place)),
            CAN_BE_EXPORTED => Attribute::CanBeExported(Place::new(place)),
            RANGE_START => Attribute::RangeStart(Place::new(place)),
            RANGE_BYTES => Attribute::RangeBytes(Place::new(place)),
            POOL => Attribute::Pool(Place::new(place)),
            _ => return None,
        })
    }
}
