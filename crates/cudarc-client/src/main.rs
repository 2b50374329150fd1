//! Keeps three buffers of 1 MiB, and frees a fourth.

use cudarc::driver::{CudaContext, DriverError};

#[inline(never)]
fn keep_buffers() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    drop(stream.alloc_zeros::<u8>(5 << 20)?);
    for _ in 0..3 {
        std::mem::forget(stream.alloc_zeros::<f32>(1 << 18)?);
    }
    Ok(())
}

fn main() -> Result<(), DriverError> {
    keep_buffers()
}
