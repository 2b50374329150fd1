//! Modules, which cost device memory that no allocation call shows, and kernels, which do nothing.

use crate::api::{Out, give};
use crate::state::{Kind, state};

const GLOBAL_BYTES: usize = 1 << 20;
const ALIGNMENT: usize = 256;

api! {
    fn cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(result: Out<u64>) {
        let mut state = state();
        let (kind, bytes) = (Kind::Device(state.current()?.1), state.module_bytes);
        state.occupy(kind, bytes)?;
        give(result, state.new_handle())
    }
    fn cuModuleGetFunction(result: Out<u64>) { give(result, state().new_handle()) }
    // Each global is a little memory that the device does not count, and that is never freed.
    fn cuModuleGetGlobal_v2 @ 3020 (address: Out<u64>, bytes: Out<u64>) {
        let global = Vec::leak(vec![0u8; GLOBAL_BYTES + ALIGNMENT]);
        let (start, mut state) = (global.as_ptr().addr().next_multiple_of(ALIGNMENT) as u64, state());
        let kind = Kind::Device(state.current()?.1);
        state.globals.push((start..start + GLOBAL_BYTES as u64, kind));
        give(address, start).and(give(bytes, GLOBAL_BYTES as u64))
    }
    // Attribute 0 is the most threads in a block.
    fn cuFuncGetAttribute(result: Out<i32>, attribute: i32) { give(result, if attribute == 0 { 1024 } else { 0 }) }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(result: Out<i32>) {
        give(result, 2)
    }
    fn cuOccupancyMaxPotentialBlockSize(grid: Out<i32>, block: Out<i32>) { give(grid, 216).and(give(block, 1024)) }
    fn cuModuleUnload | cuFuncSetAttribute | cuFuncSetCacheConfig | cuLaunchKernel | cuLaunchKernelEx() { Ok(()) }
}
