//! What the driver says about an address.

use crate::api::{Error, Out, Outcome, give};
use crate::state::{Block, Kind, Owner, State, state};

impl State {
    pub fn block_at(&self, address: u64) -> Option<(u64, &Block)> {
        let (&start, block) = self.blocks.range(..=address).next_back()?;
        (address - start < block.bytes).then_some((start, block))
    }

    pub fn kind_at(&self, address: u64) -> Option<Kind> {
        self.block_at(address).map(|(_, block)| block.kind).or_else(|| self.vmm.kind_at(address))
    }

    /// The start and length of a block, or of one mapping.
    fn range_at(&self, address: u64) -> Outcome<(u64, u64)> {
        let block = self.block_at(address).map(|(start, block)| (start, block.bytes));
        block.or_else(|| self.vmm.range_at(address)).ok_or(Error::InvalidValue)
    }

    fn owner_at(&self, address: u64) -> Option<Owner> {
        self.block_at(address).map(|(_, block)| block.owner)
    }
}

/// Stores a `CUpointer_attribute` at its own width.
///
/// # Safety
/// `place` is that wide.
unsafe fn describe(place: *mut u8, attribute: i32, address: u64) -> Outcome {
    let state = state();
    let global = || state.globals.iter().find(|own| own.0.contains(&address)).map(|own| own.1);
    let kind = state.kind_at(address).or_else(global).ok_or(Error::InvalidValue)?;
    let owner = state.owner_at(address);
    let (value, width) = match (attribute, kind, owner) {
        (1, _, Some(Owner::Context(context))) => (context, 8),
        (17, _, Some(Owner::Pool(pool))) => (pool, 8),
        (1 | 17, ..) => (0, 8),
        (2, ..) => (if kind == Kind::Pinned { 1 } else { 2 }, 4),
        (9, Kind::Device(ordinal) | Kind::Managed(ordinal), _) => (ordinal as u64, 4),
        (9, ..) => (0, 4),
        (10, ..) => (matches!(owner, Some(Owner::Context(_))).into(), 4),
        (11, ..) => (state.range_at(address)?.0, 8),
        (12, ..) => (state.range_at(address)?.1, 8),
        _ => return Err(Error::NotSupported),
    };
    // SAFETY: the caller's contract.
    unsafe { place.copy_from(value.to_le_bytes().as_ptr(), width) };
    Ok(())
}

api! {
    fn cuPointerGetAttribute(place: *mut u8, attribute: i32, address: u64) {
        // SAFETY: the caller gives a place of the attribute's type.
        unsafe { describe(place, attribute, address) }
    }
    fn cuPointerGetAttributes(count: u32, attributes: *const i32, places: *const *mut u8, address: u64) {
        // SAFETY: the caller gives that many attributes, and a place for each.
        (0..count as usize).try_for_each(|at| unsafe { describe(*places.add(at), *attributes.add(at), address) })
    }
    fn cuMemGetAddressRange_v2 @ 3020 (start: Out<u64>, bytes: Out<u64>, address: u64) {
        let range = state().range_at(address)?;
        let _ = (give(start, range.0), give(bytes, range.1));
        Ok(())
    }
    // An interior pointer silently gets its block's handle.
    fn cuIpcGetMemHandle(result: Out<[u64; 8]>, address: u64) {
        let state = state();
        matches!(state.owner_at(address), Some(Owner::Context(_))).then_some(()).ok_or(Error::InvalidValue)?;
        give(result, [state.range_at(address)?.0; 8])
    }
}
