//! What the user asked of TensorFlow's GPU allocator. `GPUOptions` is read in protobuf's wire
//! format, whose field numbers stay the same from one release to the next.

use prost::Message;

/// What the user asked of the GPU allocator that TensorFlow is about to make.
#[derive(Clone, Copy)]
pub struct GpuOptions {
    /// Its limit is the user's choice, and not TensorFlow's default.
    pub limit_is_users: bool,
    pub chooses_allocator: bool,
    /// Freed tensors wait for kernels that TensorFlow tracks by itself.
    pub is_timestamped: bool,
    pub may_retry: bool,
}

#[derive(Message)]
struct Wire {
    #[prost(double, tag = 1)]
    per_process_gpu_memory_fraction: f64,
    #[prost(message, tag = 9)]
    experimental: Option<Experimental>,
}

#[derive(Message)]
struct Experimental {
    #[prost(message, repeated, tag = 1)]
    virtual_devices: Vec<VirtualDevices>,
    #[prost(bool, tag = 5)]
    timestamped_allocator: bool,
    #[prost(bool, tag = 11)]
    use_cuda_malloc_async: bool,
    #[prost(bool, tag = 12)]
    disallow_retry_on_allocation_failure: bool,
    #[prost(int32, tag = 15)]
    num_virtual_devices_per_gpu: i32,
    #[prost(int32, tag = 16)]
    gpu_system_memory_size_in_mb: i32,
}

#[derive(Message)]
struct VirtualDevices {
    #[prost(float, repeated, tag = 1)]
    memory_limit_mb: Vec<f32>,
}

/// `number` is that of the logical GPU.
pub fn decode(message: &[u8], number: usize) -> Option<GpuOptions> {
    let options = Wire::decode(message).ok()?;
    let more = options.experimental.unwrap_or_default();
    // A card with no limits listed is one logical GPU.
    let mut has_limit = more.virtual_devices.iter().flat_map(|card| {
        std::iter::repeat_n(!card.memory_limit_mb.is_empty(), card.memory_limit_mb.len().max(1))
    });
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    Some(GpuOptions {
        limit_is_users: has_limit.nth(number) == Some(true)
            || options.per_process_gpu_memory_fraction > 0.0
            || more.num_virtual_devices_per_gpu > 1
            || more.gpu_system_memory_size_in_mb > 0
            || is_set("TF_DEVICE_MIN_SYS_MEMORY_IN_MB"),
        chooses_allocator: more.use_cuda_malloc_async || is_set("TF_GPU_ALLOCATOR"),
        is_timestamped: more.timestamped_allocator,
        may_retry: !more.disallow_retry_on_allocation_failure,
    })
}
