//! A pool of device memory. docs/pool.md says what it promises.
//!
//! [`layout`] places blocks, [`order`] says when a freed one may be used again, [`pages`] and
//! [`slabs`] put memory behind addresses, and [`growth_policy`] says when to take more of it. The driver
//! is a [`Device`], and all metadata is on the host.
#![forbid(unsafe_code)]

mod bins;
mod device;
mod growth_policy;
mod layout;
mod order;
mod pages;
mod pool;
mod slabs;

pub use device::{Device, Error, Handle, Lane};
pub use pool::{ALIGNMENT_BYTES, Backing, Patience, Pool};

type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;
