//! Virtual memory management. Physical memory lives until its last handle and mapping are gone.

use std::collections::{BTreeMap, HashMap};

use crate::api::{Error, Out, Outcome, give};
use crate::pages::Pages;
use crate::state::{Kind, State, state};

pub const GRANULARITY: u64 = 2 << 20;

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[repr(C)]
pub struct Properties {
    types: [u32; 2],
    location_type: u32,
    location: i32,
}

struct Physical {
    kind: Kind,
    bytes: u64,
    handles: u32,
    mappings: u32,
}

#[derive(Default)]
pub struct Vmm {
    physical: HashMap<u64, Physical>,
    /// Each mapping's length and handle.
    mapped: BTreeMap<u64, (u64, u64)>,
    reserved: HashMap<u64, Pages>,
}

impl Properties {
    pub fn kind(&self, state: &State) -> Outcome<Kind> {
        if self.location_type == 1 {
            state.ordinal(self.location).map(Kind::Device)
        } else {
            Ok(Kind::Pinned)
        }
    }
}

impl Vmm {
    pub fn kind_at(&self, address: u64) -> Option<Kind> {
        Some(self.physical[&self.handle_at(address)?].kind)
    }

    fn handle_at(&self, address: u64) -> Option<u64> {
        let (start, &(bytes, handle)) = self.mapped.range(..=address).next_back()?;
        (address - start < bytes).then_some(handle)
    }
}

impl State {
    /// Changes the references to physical memory, and frees it if none is left.
    fn refer(&mut self, handle: u64, handles: i32, mappings: i32) -> Outcome {
        let physical = self.vmm.physical.get_mut(&handle).ok_or(Error::InvalidHandle)?;
        physical.handles =
            physical.handles.checked_add_signed(handles).ok_or(Error::InvalidHandle)?;
        physical.mappings = physical.mappings.wrapping_add_signed(mappings);
        if let Physical { kind, bytes, handles: 0, mappings: 0 } = *physical {
            self.vmm.physical.remove(&handle);
            self.vacate(kind, bytes);
            self.count_release(kind, bytes);
        }
        Ok(())
    }
}

fn whole_granules(bytes: u64) -> Outcome {
    if bytes > 0 && bytes.is_multiple_of(GRANULARITY) { Ok(()) } else { Err(Error::InvalidValue) }
}

api! {
    fn cuMemGetAllocationGranularity(result: Out<u64>) { give(result, GRANULARITY) }
    fn cuMemSetAccess() { Ok(()) }
    fn cuMemAddressReserve(result: Out<u64>, bytes: u64) {
        whole_granules(bytes)?;
        let pages = Pages::new(bytes + GRANULARITY)?;
        let start = pages.start.next_multiple_of(GRANULARITY);
        state().vmm.reserved.insert(start, pages);
        give(result, start)
    }
    fn cuMemAddressFree(start: u64) { state().vmm.reserved.remove(&start).map(drop).ok_or(Error::InvalidValue) }
    fn cuMemCreate(result: Out<u64>, bytes: u64, properties: &Properties) {
        whole_granules(bytes)?;
        let mut state = state();
        let (handle, kind) = (state.new_handle(), properties.kind(&state)?);
        state.occupy(kind, bytes)?;
        state.count_allocation(kind, bytes);
        state.vmm.physical.insert(handle, Physical { kind, bytes, handles: 1, mappings: 0 });
        give(result, handle)
    }
    fn cuMemRelease(handle: u64) { state().refer(handle, -1, 0) }
    fn cuMemRetainAllocationHandle(result: Out<u64>, address: u64) {
        let mut state = state();
        let handle = state.vmm.handle_at(address).ok_or(Error::InvalidValue)?;
        state.refer(handle, 1, 0).and(give(result, handle))
    }
    fn cuMemMap(start: u64, bytes: u64, offset: u64, handle: u64) {
        whole_granules(bytes)?;
        let mut state = state();
        let vmm = &state.vmm;
        let is_reserved = vmm.reserved.values().any(|pages| pages.contains(start) && pages.contains(start + bytes - 1));
        let is_free = vmm.handle_at(start).is_none() && vmm.mapped.range(start..start + bytes).next().is_none();
        if offset != 0 || !is_reserved || !is_free {
            return Err(Error::InvalidValue);
        }
        state.refer(handle, 0, 1)?;
        state.vmm.mapped.insert(start, (bytes, handle));
        Ok(())
    }
    fn cuMemUnmap(start: u64, bytes: u64) {
        let mut state = state();
        let inside: Vec<_> = state.vmm.mapped.range(start..start + bytes).map(|(&at, &mapping)| (at, mapping)).collect();
        // Only whole mappings can be unmapped.
        if inside.iter().map(|(_, (bytes, _))| bytes).sum::<u64>() != bytes {
            return Err(Error::InvalidValue);
        }
        inside.into_iter().try_for_each(|(at, (_, handle))| {
            state.vmm.mapped.remove(&at);
            state.refer(handle, 0, -1)
        })
    }
}
