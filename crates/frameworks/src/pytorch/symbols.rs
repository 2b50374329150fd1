//! Every PyTorch symbol that gpumem hooks. A role with several names has changed its signature from one
//! release to the next.

use std::ffi::CStr;

use gpumem_sys::loader::c_name;

/// What a hooked function does. The comments give its arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `(address, bytes, allocated, reserved, device)`. The bytes are negative for a free.
    ReportUsage,
    /// `(bytes, allocated, reserved, device)`
    ReportFailure,
    /// `(result, sides, rank, allocator, keys, scalar type, ...)`
    Empty,
    /// `(result, sides, rank, strides, rank, allocator, keys, scalar type)`
    EmptyStrided,
    /// `()`: numbers a node of the autograd graph, before its op runs.
    NumberNode,
    /// `(tensor, edge)`: makes a node the `grad_fn` of its op's result.
    AttachNode,
    /// `backward` or `grad` begins.
    Backward,
    /// `(engine, task, node, inputs, queue)`
    EvaluateNode,
}

/// Calls a macro with the table, so that the exports, [`HOOKS`] and [`ROLES`] cannot disagree.
#[macro_export]
macro_rules! with_pytorch_hooks {
    ($then:ident) => {
        $then! {
            _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE (ReportUsage)
            _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE (ReportFailure)
            _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE (Empty)
            _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeENS1_8optionalINS1_12MemoryFormatEEE (Empty)
            _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE (EmptyStrided)
            _ZN2at15sequence_number17get_and_incrementEv (NumberNode)
            _ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE (AttachNode)
            _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b (Backward)
            _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_ (Backward)
            _ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE (EvaluateNode)
        }
    };
}

macro_rules! describe {
    ($($name:ident ($role:ident))*) => {
        pub const HOOKS: &[&CStr] = &[$(c_name(concat!(stringify!($name), "\0"))),*];
        pub const ROLES: &[Role] = &[$(Role::$role),*];
    };
}

with_pytorch_hooks!(describe);

pub fn has_role(name: &[u8], role: Role) -> bool {
    HOOKS.iter().zip(ROLES).any(|(own, &its)| its == role && own.to_bytes() == name)
}
