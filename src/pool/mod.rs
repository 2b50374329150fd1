//! gpumem's own pools of device memory: [`gpumem_pool`] joined to the driver, the cap and the
//! ledger. docs/pool.md has the rules.

pub mod blocks;
pub mod captures;
mod devices;
pub mod gates;
mod gpu;
mod lanes;
pub mod maintenance;
mod serve;

use gpumem_settings::PoolMode;
pub use lanes::forget_handles;
pub use serve::{Request, add_allocator, allocate, free_now, free_ordered, free_tensor};

use crate::config;

/// Devices beyond these are left to the driver.
const MAX_DEVICES: usize = u64::BITS as usize;

#[inline]
pub fn mode() -> PoolMode {
    config::get().map_or(PoolMode::Off, |config| config.settings.pool)
}

#[inline]
pub fn is_on() -> bool {
    mode() != PoolMode::Off
}

pub fn headroom_bytes() -> u64 {
    config::get().map_or(0, |config| config.settings.pool_headroom_bytes)
}

/// # Safety
/// As for [`crate::sys::lock::Lock::start_afresh`].
pub unsafe fn start_in_child() {
    gates::CAPTURES.start_in_child();
    gates::ENDINGS.start_in_child();
    // SAFETY: the caller's contract.
    unsafe {
        devices::start_in_child();
        blocks::start_in_child();
        captures::start_in_child();
    }
}
