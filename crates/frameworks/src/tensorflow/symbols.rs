//! Every TensorFlow symbol that gpumem hooks or calls. A role with several names has moved between
//! namespaces from one release to the next.

use std::ffi::CStr;

use gpumem_sys::loader::c_name;

/// What a hooked function does. The comments give its arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `(allocator, alignment, bytes, attributes)`: takes a tensor from a slab.
    Carve,
    /// `(allocator, address)`
    Uncarve,
    /// `(allocator, address)`
    SizeOf,
    RequestedSizeOf,
    IdOf,
    /// `(result, allocator)`
    Stats,
    /// `(allocator)`
    ClearStats,
    /// `(process state, options, logical GPU, limit, peers)`
    ChooseAllocator,
    /// `(allocator, unique_ptr to the source of slabs, limit, name, settings)`
    ConstructAllocator,
    /// `(allocator, source of slabs, limit, options, name)`, and from 2.6 to 2.8 a double.
    ConstructOldAllocator,
    /// `(allocator, alignment, bytes)`: takes a tensor straight from the driver.
    AllocateTensor,
    /// `()`: returns where this thread's current op is noted.
    Annotation,
    /// `(op, results, count, status)`
    Execute,
    /// `(graph, type, name)`
    NewOperation,
    /// `(graph, name, ...)`
    GraphToFunction,
    SessionRun,
    /// `(persistent, ...)`
    OpenTape,
    ReopenTape,
    CloseTape,
    TakeGradient,
    /// `(op, attribute, text, length)`
    SetText,
    /// `(op, attribute, sides, rank, status)`
    SetShape,
    /// `(result, module, buffers, ...)`: XLA has planned a module's memory.
    DumpPlan,
}

impl Role {
    /// Whether the caller gives a place for the result, which then counts as the first argument.
    #[inline]
    pub fn has_indirect_result(self) -> bool {
        matches!(self, Self::Stats | Self::DumpPlan)
    }

    /// Which argument is the object that the function is a virtual method of.
    #[inline]
    pub fn object(self) -> Option<usize> {
        use Role::*;
        match self {
            Carve | Uncarve | SizeOf | RequestedSizeOf | IdOf | ClearStats | AllocateTensor
            | ChooseAllocator => Some(0),
            Stats => Some(1),
            _ => None,
        }
    }
}

/// Calls a macro with the table, so that the exports, [`HOOKS`] and [`ROLES`] cannot disagree.
#[macro_export]
macro_rules! with_tensorflow_hooks {
    ($then:ident) => {
        $then! {
            _ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE (Carve)
            _ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE (Carve)
            _ZN3tsl12BFCAllocator13DeallocateRawEPv (Uncarve)
            _ZN10tensorflow12BFCAllocator13DeallocateRawEPv (Uncarve)
            _ZNK3tsl12BFCAllocator13AllocatedSizeEPKv (SizeOf)
            _ZNK10tensorflow12BFCAllocator13AllocatedSizeEPKv (SizeOf)
            _ZNK3tsl12BFCAllocator13RequestedSizeEPKv (RequestedSizeOf)
            _ZNK10tensorflow12BFCAllocator13RequestedSizeEPKv (RequestedSizeOf)
            _ZNK3tsl12BFCAllocator12AllocationIdEPKv (IdOf)
            _ZNK10tensorflow12BFCAllocator12AllocationIdEPKv (IdOf)
            _ZN3tsl12BFCAllocator8GetStatsEv (Stats)
            _ZN10tensorflow12BFCAllocator8GetStatsEv (Stats)
            _ZN3tsl12BFCAllocator10ClearStatsEv (ClearStats)
            _ZN10tensorflow12BFCAllocator10ClearStatsEv (ClearStats)
            _ZN10tensorflow15GPUProcessState15GetGPUAllocatorERKNS_10GPUOptionsEN3tsl3gtl7IntTypeINS4_15TfDeviceId_tag_EiEEmRKSt6vectorIS8_SaIS8_EE (ChooseAllocator)
            _ZN10tensorflow15GPUProcessState15GetGPUAllocatorERKNS_10GPUOptionsENS_3gtl7IntTypeINS_15TfDeviceId_tag_EiEEmRKSt6vectorIS7_SaIS7_EE (ChooseAllocator)
            _ZN10tensorflow15GPUProcessState15GetGPUAllocatorERKNS_10GPUOptionsENS_3gtl7IntTypeINS_12TfGpuId_tag_EiEEm (ChooseAllocator)
            _ZN10tensorflow15GPUBFCAllocatorC1EPNS_12SubAllocatorEmRKNS_10GPUOptionsERKSsd (ConstructOldAllocator)
            _ZN10tensorflow15GPUBFCAllocatorC1EPNS_12SubAllocatorEmRKNS_10GPUOptionsERKSs (ConstructOldAllocator)
            _ZN10tensorflow15GPUBFCAllocatorC1EPNS_15GPUMemAllocatorEmRKNS_10GPUOptionsERKSs (ConstructOldAllocator)
            _ZN10tensorflow15GPUBFCAllocatorC1ESt10unique_ptrIN3tsl12SubAllocatorESt14default_deleteIS3_EEmRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKNS0_7OptionsE (ConstructAllocator)
            _ZN10tensorflow15GPUBFCAllocatorC1ESt10unique_ptrINS_12SubAllocatorESt14default_deleteIS2_EEmRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKNS0_7OptionsE (ConstructAllocator)
            _ZN15stream_executor27GpuCudaMallocAsyncAllocator11AllocateRawEmm (AllocateTensor)
            _ZN10tensorflow27GpuCudaMallocAsyncAllocator11AllocateRawEmm (AllocateTensor)
            _ZN10tensorflow22GPUcudaMallocAllocator11AllocateRawEmm (AllocateTensor)
            _ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv (Annotation)
            _ZN10tensorflow8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv (Annotation)
            TFE_Execute (Execute)
            TF_NewOperation (NewOperation)
            TF_GraphToFunctionWithControlOutputs (GraphToFunction)
            TF_SessionRun (SessionRun)
            TFE_OpSetAttrString (SetText)
            TFE_OpSetAttrShape (SetShape)
            _ZN3xla22DumpHloModuleIfEnabledB5cxx11ERKNS_9HloModuleERKNS_16BufferAssignmentESt17basic_string_viewIcSt11char_traitsIcEE (DumpPlan)
            _Z17TFE_Py_TapeSetNewP7_objectS0_ (OpenTape)
            _Z17TFE_Py_TapeSetAddP7_object (ReopenTape)
            _Z20TFE_Py_TapeSetRemoveP7_object (CloseTape)
            _Z19TFE_Py_TapeGradientP7_objectS0_S0_S0_S0_S0_P10TSL_Status (TakeGradient)
            _Z19TFE_Py_TapeGradientP7_objectS0_S0_S0_S0_S0_P9TF_Status (TakeGradient)
        }
    };
}

macro_rules! describe {
    ($($name:ident ($role:ident))*) => {
        pub const HOOKS: &[&CStr] = &[$(c_name(concat!(stringify!($name), "\0"))),*];
        pub const ROLES: &[Role] = &[$(Role::$role),*];
    };
}

with_tensorflow_hooks!(describe);

macro_rules! helpers {
    ($($helper:ident = $($name:literal)|*;)*) => {
        /// A function that gpumem looks up and does not hook.
        #[derive(Clone, Copy)]
        pub enum Helper { $($helper),* }

        /// The names of each [`Helper`], in its order.
        pub const HELPERS: &[&[&CStr]] = &[$(&[$($name),*]),*];
    };
}

helpers! {
    OptionsLength = c"_ZNK10tensorflow10GPUOptions12ByteSizeLongEv";
    Serialize = c"_ZNK6google8protobuf11MessageLite23SerializePartialToArrayEPvi";
    MakePlan = c"_ZN3xla12MakeHloProtoERKNS_9HloModuleERKNS_16BufferAssignmentENS_15HloProtoOptionsE";
    PlanLength = c"_ZNK3xla8HloProto12ByteSizeLongEv";
    DeletePlan = c"_ZN3xla8HloProtoD1Ev";
    OpName = c"TFE_OpGetName";
    InputCount = c"TFE_OpGetFlatInputCount";
    Input = c"TFE_OpGetFlatInput";
    HandleType = c"TFE_TensorHandleDataType";
    Resolve = c"TFE_TensorHandleResolve";
    TensorData = c"TF_TensorData";
    DeleteTensor = c"TF_DeleteTensor";
    StatusCode = c"TF_GetCode";
    // It is never called. It was removed in 2.4, as `no_retry_on_failure` became `retry_on_failure`.
    MarkOfNoRetry = c"_ZN10tensorflow11CanUseCudnnEv";
}

/// Up to 2.6 each thread's annotation is this thread-local variable. Both libraries define it, and
/// both use the copy in the first that is loaded.
pub const OLD_ANNOTATION: &CStr = c"_ZN10tensorflow27ScopedMemoryDebugAnnotation11annotation_E";
pub const OLD_LIBRARIES: [&CStr; 2] =
    [c"_pywrap_tensorflow_internal.so", c"libtensorflow_framework.so.2"];

pub fn names(role: Role) -> impl Iterator<Item = &'static CStr> {
    HOOKS.iter().zip(ROLES).filter(move |own| *own.1 == role).map(|own| *own.0)
}
