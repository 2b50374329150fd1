//! gpumem's own pools of device memory: [`gpumem_pool`] joined to the driver, the cap and the
//! ledger. docs/pool.md has the rules.

pub mod blocks;
mod captures;
mod devices;
mod gates;
mod gpu;
mod intercepts;
mod lanes;
pub mod maintenance;
mod serve;
mod shown_pages;
mod source;
mod stage;
mod stream_cache;

use gpumem_settings::PoolMode;
use gpumem_sys::fork::Child;
use gpumem_tracker::config;

pub use devices::state;
pub(crate) use intercepts::intercept;
pub use serve::{PoolRequest, add_allocator};
pub(crate) use serve::{allocate, free_tensor};
pub(crate) use stage::DevicePools;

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

pub(crate) fn start_in_child(child: &Child) {
    gates::CAPTURES.start_in_child();
    gates::ENDINGS.start_in_child();
    devices::start_in_child(child);
    blocks::start_in_child(child);
    captures::start_in_child(child);
}
