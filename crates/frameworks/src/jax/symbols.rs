//! The functions of JAX's that gpumem hooks or calls. They are hidden from the dynamic linker, and are
//! found in the full symbol table as the program looks up the entry point of their library.

use std::ffi::CStr;

/// A function or a vtable.
#[derive(Clone, Copy, PartialEq)]
pub enum Symbol {
    /// `(result, executable, arguments, count, options, devices)`
    Execute,
    ExecutableTable,
    ExecutableName,
    ArrayTable,
    ArrayType,
    ArrayShape,
    /// `(result, client, space, bytes, ...)`: the CPU's client promises an output.
    PromiseOutput,
    ClientTable,
    /// `(result, allocator, bytes, alignment)`: the CPU's client allocates.
    AllocateOnHost,
    HostAllocatorTable,
    /// `(runner, task)`: the CPU's client starts a task.
    StartTask,
    RunnerTable,
    /// These are TensorFlow's too, and take the same arguments.
    Carve,
    Uncarve,
    SlabAllocatorTable,
    AllocateTensor,
    AsyncAllocatorTable,
    /// `(allocator, stream)`: fills the pool of the asynchronous allocator.
    Preallocate,
}

/// How the name of each [`Symbol`] begins and ends, in its order. Abseil's version may lie between.
pub const NAMES: [(&str, &str); 18] = [
    (
        "_ZN3xla4ifrt20PjRtLoadedExecutable7ExecuteEN4absl",
        "4SpanIN3tsl11RCReferenceINS0_5ArrayEEEEERKNS0_14ExecuteOptionsESt8optionalINS0_18RCReferenceWrapperINS0_10DeviceListEEEE",
    ),
    ("_ZTVN3xla4ifrt20PjRtLoadedExecutableE", ""),
    ("_ZNK3xla4ifrt20PjRtLoadedExecutable4nameEv", ""),
    ("_ZTVN3xla4ifrt9PjRtArrayE", ""),
    ("_ZNK3xla4ifrt9PjRtArray5dtypeEv", ""),
    ("_ZNK3xla4ifrt9PjRtArray5shapeEv", ""),
    ("_ZN3xla13PjRtCpuClient27AllocateRawBufferForExecuteEPNS_15PjRtMemorySpaceEmb", ""),
    ("_ZTVN3xla13PjRtCpuClientE", ""),
    ("_ZNK3xla12_GLOBAL__N_116AlignedAllocator8AllocateEmm", ""),
    ("_ZTVN3xla12_GLOBAL__N_116AlignedAllocatorE", ""),
    ("_ZN3xla25ThreadPoolAsyncWorkRunner7ExecuteEN4absl", "12AnyInvocableIFvvOEEE"),
    ("_ZTVN3xla25ThreadPoolAsyncWorkRunnerE", ""),
    ("_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE", ""),
    ("_ZN3tsl12BFCAllocator13DeallocateRawEPv", ""),
    ("_ZTVN3tsl12BFCAllocatorE", ""),
    ("_ZN15stream_executor27GpuCudaMallocAsyncAllocator11AllocateRawEmm", ""),
    ("_ZTVN15stream_executor27GpuCudaMallocAsyncAllocatorE", ""),
    ("_ZN15stream_executor27GpuCudaMallocAsyncAllocator29SetStreamAndPreallocateMemoryEPv", ""),
];

/// Functions and their vtables. Those of one group are hooked together or not at all.
pub type Group = &'static [(Symbol, Symbol)];

pub const DISPATCH: Group = &[(Symbol::Execute, Symbol::ExecutableTable)];
pub const HOST_QUEUE: Group = &[
    (Symbol::AllocateOnHost, Symbol::HostAllocatorTable),
    (Symbol::StartTask, Symbol::RunnerTable),
    (Symbol::PromiseOutput, Symbol::ClientTable),
];
pub const SLABS: Group =
    &[(Symbol::Uncarve, Symbol::SlabAllocatorTable), (Symbol::Carve, Symbol::SlabAllocatorTable)];
pub const ASYNC_TENSORS: Group = &[
    (Symbol::Preallocate, Symbol::AsyncAllocatorTable),
    (Symbol::AllocateTensor, Symbol::AsyncAllocatorTable),
];

/// What the program looks up in the CUDA plugin, and in jaxlib's extension module.
pub const PLUGIN_ENTRY: &CStr = c"GetPjrtApi";
pub const MODULE_ENTRIES: [&CStr; 2] = [c"PyInit__jax", c"PyInit_xla_extension"];
/// Newer modules are stubs, whose code is in a library that exports this.
pub const WRAPPED_ENTRY: &CStr = c"Wrapped_PyInit__jax";
pub const PLUGIN_FILE: &[u8] = b"xla_cuda_plugin";

/// The place in [`NAMES`] of a symbol's name.
pub fn index_of(name: &[u8]) -> Option<usize> {
    NAMES.iter().position(|(start, end)| match name.strip_prefix(start.as_bytes()) {
        Some(rest) => rest.ends_with(end.as_bytes()) && (rest.is_empty() || !end.is_empty()),
        None => false,
    })
}
