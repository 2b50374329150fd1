//! A framework's slabs on the host. It doubles them and may never touch them, so the limit counts
//! the tensors in them instead.

use std::collections::BTreeMap;

use gpumem_settings::OnLimit;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::own_heap;
use gpumem_sys::thread::ReentrancyGuard;

use super::Purpose;
use crate::limits::{on_limit, refuse_blindly};

static SLABS: Lock<Slabs> = Lock::new(Slabs::NONE);

struct Slabs {
    /// Each slab's size and each tensor's, by address.
    slabs: BTreeMap<usize, usize>,
    tensors: BTreeMap<usize, usize>,
    carved_bytes: u64,
    peak_carved_bytes: u64,
}

impl Slabs {
    const NONE: Self = Self {
        slabs: BTreeMap::new(),
        tensors: BTreeMap::new(),
        carved_bytes: 0,
        peak_carved_bytes: 0,
    };
}

fn with<T>(work: impl FnOnce(&mut Slabs) -> Option<T>) -> Option<T> {
    let _inside = ReentrancyGuard::enter()?;
    SLABS.with(work)?
}

pub(super) fn start_in_child(child: &Child) {
    SLABS.start_afresh(child, Slabs::NONE);
}

/// Returns whether the slab may be kept. Its tensors are then counted in its place.
#[cold]
pub fn add(address: usize, bytes: usize) -> bool {
    let is_listed =
        with(|own| own_heap::can_grow().then(|| own.slabs.insert(address, bytes))).is_some();
    if !is_listed && on_limit() == OnLimit::Warn {
        super::count(bytes as i64);
        return true;
    }
    is_listed || refuse_blindly::<()>().is_some()
}

/// Returns whether the block was a slab, and so was never counted.
#[cold]
pub fn remove(address: usize) -> bool {
    with(|own| own.slabs.remove(&address)).is_some()
}

/// Decides on a tensor that an allocator has just carved, from a slab that may not be the host's.
pub fn admit_tensor(address: usize, bytes: usize) -> bool {
    let reused_bytes = with(|own| {
        let (start, size) = own.slabs.range(..=address).next_back()?;
        (address - start < *size).then(|| own.peak_carved_bytes - own.carved_bytes)
    });
    let Some(reused_bytes) = reused_bytes else { return true };
    let Some(counted_bytes) = super::admit(bytes, Purpose::Tensor { reused_bytes }) else {
        return false;
    };
    let is_listed = with(|own| {
        own_heap::can_grow().then(|| own.tensors.insert(address, bytes))?;
        own.carved_bytes += bytes as u64;
        own.peak_carved_bytes = own.peak_carved_bytes.max(own.carved_bytes);
        Some(())
    });
    // One that cannot be listed could never be given back.
    let owed_bytes = is_listed.map_or(0, |()| bytes as i64) - counted_bytes;
    if owed_bytes != 0 {
        super::count(owed_bytes);
    }
    is_listed.is_some() || on_limit() == OnLimit::Warn || refuse_blindly::<()>().is_some()
}

pub fn release_tensor(address: usize) {
    let bytes =
        with(|own| own.tensors.remove(&address).inspect(|&bytes| own.carved_bytes -= bytes as u64));
    bytes.inspect(|&bytes| super::count(-(bytes as i64)));
}
