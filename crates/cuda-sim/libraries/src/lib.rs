//! Stand-ins for cuBLAS, cuDNN and NVIDIA's other libraries. They compute nothing, but each handle takes a
//! workspace from the driver, behind the framework's back, as the real ones do.

use cuda_sim_client::{Status, constant, driver, export, give};

const CUBLAS_WORKSPACE_BYTES: u64 = 8 << 20;
const CUDNN_WORKSPACE_BYTES: u64 = 4 << 20;
const ALLOCATION_FAILED: Status = 3;
/// By `cudnnBackendAttributeType_t`.
const TYPE_INT64: u32 = 3;
const TYPE_DESCRIPTOR: u32 = 15;
/// By `cudnnBackendAttributeName_t`.
const KNOB_LISTS: [u32; 2] = [302, 1302];

/// A handle is the address of its workspace.
fn create(handle: &mut u64, bytes: u64) -> Status {
    // SAFETY: the arguments are those that the driver documents.
    if unsafe { driver!(c"cuMemAlloc", &raw mut *handle, bytes) } == 0 {
        0
    } else {
        ALLOCATION_FAILED
    }
}

export! {
    fn cublasCreate_v2(handle: &mut u64) { create(handle, CUBLAS_WORKSPACE_BYTES) }
    fn cublasDestroy_v2(handle: u64) { driver!(c"cuMemFree", handle) }
    fn cudnnCreate(handle: &mut u64) { create(handle, CUDNN_WORKSPACE_BYTES) }
    fn cudnnDestroy(handle: u64) { driver!(c"cuMemFree", handle) }

    fn cublasGetVersion_v2(_handle: u64, result: Option<&mut i32>) { give(result, 120_901) }
    fn cublasGetProperty(part: usize, result: Option<&mut i32>) { give(result, [12, 9, 1][part % 3]) }
    fn cudnnGetProperty(part: usize, result: Option<&mut i32>) { give(result, [9, 99, 0][part % 3]) }
    fn cublasGetStream_v2(_handle: u64, result: Option<&mut u64>) { give(result, 0) }
    fn cublasGetPointerMode_v2(_handle: u64, result: Option<&mut i32>) { give(result, 0) }
    fn cublasGetMathMode(_handle: u64, result: Option<&mut i32>) { give(result, 0) }

    // There is one engine, which has no knobs, and every number is zero.
    fn cudnnBackendCreateDescriptor(_kind: u32, result: Option<&mut u64>) { give(result, 1) }
    fn cudnnBackendGetAttribute(_of: u64, name: u32, kind: u32, room: i64, count: Option<&mut i64>, list: *mut i64) {
        if kind == TYPE_INT64 && room > 0 && !list.is_null() {
            list.write(0);
        }
        give(count, (matches!(kind, TYPE_DESCRIPTOR | TYPE_INT64) && !KNOB_LISTS.contains(&name)).into())
    }

    // PyTorch compiles a few kernels as it runs. Each is a byte.
    fn nvrtcVersion(major: Option<&mut i32>, minor: Option<&mut i32>) { give(major, 13) | give(minor, 2) }
    fn nvrtcGetCUBINSize(_program: u64, result: Option<&mut u64>) { give(result, 1) }

    fn cublasLtCreate(result: Option<&mut u64>) { give(result, 1) }
    fn cublasLtMatmulDescCreate(result: Option<&mut u64>) { give(result, 1) }
    fn cublasLtMatrixLayoutCreate(result: Option<&mut u64>) { give(result, 1) }
    fn cublasLtMatmulPreferenceCreate(result: Option<&mut u64>) { give(result, 1) }
    fn cublasLtMatmulAlgoGetHeuristic(
        _handle: u64, _operation: u64, _a: u64, _b: u64, _c: u64, _d: u64, _preference: u64, _wanted: i32,
        first: Option<&mut [u64; 12]>, count: Option<&mut i32>,
    ) {
        give(first, [0; 12]) | give(count, 1)
    }
}

constant!(c"simulated cuBLAS error".as_ptr().addr() => cublasGetStatusString);
constant!(120_901 => cublasLtGetVersion);
constant!(99_900 => cudnnGetVersion);
constant!(0 => cublasSetStream_v2 cublasSetPointerMode_v2 cublasSetMathMode cublasSetWorkspace_v2 cublasSgemm_v2
    cublasSgemv_v2 cublasSgemmEx cublasGemmEx cublasSgemmStridedBatched cublasGemmStridedBatchedEx
    cublasLtDestroy cublasLtMatmul cublasLtMatmulDescDestroy cublasLtMatmulDescSetAttribute
    cublasLtMatmulDescGetAttribute cublasLtMatrixLayoutGetAttribute cublasLtMatrixLayoutDestroy cublasLtMatrixLayoutSetAttribute
    cublasLtMatmulPreferenceDestroy cublasLtMatmulPreferenceSetAttribute cudnnSetStream
    cudnnBackendSetAttribute cudnnBackendFinalize cudnnBackendExecute cudnnBackendDestroyDescriptor
    cudnnCreateTensorDescriptor cudnnSetTensorNdDescriptor cudnnSetTensor4dDescriptor cudnnDestroyTensorDescriptor
    cudnnCreatePoolingDescriptor cudnnSetPoolingNdDescriptor cudnnDestroyPoolingDescriptor
    cudnnPoolingForward cudnnPoolingBackward);
// PyTorch refers to these as it loads, and to the rest of their libraries only when it uses them.
constant!(0 => cuFileReadAsync cuFileWriteAsync nvshmem_init nvshmem_selected_device_transport
    nvshmemi_device_only_state nvshmemi_get_device_state_ptrs);
constant!(0 => cublasSetSmCountTarget cublasSdot_v2 cublasDgemm_v2 nvrtcCreateProgram nvrtcCompileProgram nvrtcGetCUBIN
    nvrtcDestroyProgram);
