//! Virtual memory management. Physical memory lives until its last handle and mapping are gone.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::api::{Error, Out, Outcome, give};
use crate::pages::{self, Pages};
use crate::state::{Kind, State, state};
use crate::work::{Touch, flag};

pub const GRANULARITY: u64 = 2 << 20;
const PINNED: u32 = 1;
const ON_DEVICE: u32 = 1;
const ON_HOST: u32 = 2;
const IN_LOCALITY_DOMAIN: u32 = 6;

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[repr(C)]
pub struct Properties {
    types: [u32; 2],
    location: Location,
}

/// `CUmemLocation`.
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    location_type: u32,
    location: i32,
    flags: u32,
}

struct Mapping {
    bytes: u64,
    handle: u64,
    /// The devices that may use it.
    users: Vec<usize>,
}

struct Physical {
    kind: Kind,
    offset: u64,
    bytes: u64,
    handles: u32,
    mappings: u32,
}

#[derive(Default)]
pub struct Vmm {
    physical: HashMap<u64, Physical>,
    mapped: BTreeMap<u64, Mapping>,
    next_offset: u64,
    reserved: HashMap<u64, Pages>,
}

impl Properties {
    pub fn kind(&self, state: &State) -> Outcome<Kind> {
        self.location.kind(self.types[0], state)
    }
}

impl Location {
    /// `allocation_type` is a `CUmemAllocationType`.
    pub fn kind(&self, allocation_type: u32, state: &State) -> Outcome<Kind> {
        let on_device = if allocation_type == PINNED { Kind::Device } else { Kind::Managed };
        match self.kind {
            ON_DEVICE => state.ordinal(self.id).map(on_device),
            // The second byte is the domain.
            IN_LOCALITY_DOMAIN => state.ordinal(self.id & 0xff).map(on_device),
            _ => Ok(Kind::Pinned),
        }
    }
}

impl Access {
    /// # Safety
    /// The list has that many entries.
    pub unsafe fn devices(list: *const Self, count: usize) -> Vec<usize> {
        // SAFETY: the caller's contract.
        let list = unsafe { std::slice::from_raw_parts(list, count) };
        list.iter().filter(|entry| entry.flags != 0).map(|entry| entry.location as usize).collect()
    }
}

impl Vmm {
    pub fn kind_at(&self, address: u64) -> Option<Kind> {
        Some(self.physical[&self.handle_at(address)?].kind)
    }

    pub fn range_at(&self, address: u64) -> Option<(u64, u64)> {
        let (&start, mapping) = self.mapped.range(..=address).next_back()?;
        (address - start < mapping.bytes).then_some((start, mapping.bytes))
    }

    /// The mappings under a range, if it is reserved. `by` is a device that must have access.
    pub fn touches(&self, mut range: Range<u64>, writes: bool, by: Option<usize>) -> Vec<Touch> {
        let mut touches: Vec<Touch> = Vec::new();
        while !range.is_empty() && self.reservation(range.start, 1).is_ok() {
            let is_open = |(start, _): &(u64, u64)| {
                let users = &self.mapped[start].users;
                by.map_or(!users.is_empty(), |device| users.contains(&device))
            };
            let Some((start, bytes)) = self.range_at(range.start).filter(is_open) else {
                flag(format_args!("{:#x} is used with no mapping or no access", range.start))
            };
            let addresses = range.start..range.end.min(start + bytes);
            // No address has the top bit.
            let shift = (self.physical[&self.mapped[&start].handle].offset | 1 << 63) - start;
            let physical = addresses.start + shift..addresses.end + shift;
            range.start = addresses.end;
            match touches.last_mut().filter(|last| last.physical.end == physical.start) {
                Some(last) => {
                    (last.addresses.end, last.physical.end) = (addresses.end, physical.end)
                }
                None => touches.push(Touch { addresses, physical, writes }),
            }
        }
        touches
    }

    fn handle_at(&self, address: u64) -> Option<u64> {
        Some(self.mapped[&self.range_at(address)?.0].handle)
    }

    fn reservation(&self, start: u64, bytes: u64) -> Outcome<&Pages> {
        let holds = |pages: &&Pages| pages.contains(start) && pages.contains(start + bytes - 1);
        self.reserved.values().find(holds).ok_or(Error::InvalidValue)
    }

    /// The starts of the mappings that make up exactly this range.
    fn whole_mappings(&self, start: u64, bytes: u64) -> Outcome<Vec<u64>> {
        let inside = self.mapped.range(start..start + bytes);
        let is_whole = inside.clone().map(|(_, mapping)| mapping.bytes).sum::<u64>() == bytes;
        is_whole.then(|| inside.map(|(&at, _)| at).collect()).ok_or(Error::InvalidValue)
    }
}

impl State {
    /// Changes the references to physical memory, and frees it if none is left.
    fn refer(&mut self, handle: u64, handles: i32, mappings: i32) -> Outcome {
        let physical = self.vmm.physical.get_mut(&handle).ok_or(Error::InvalidHandle)?;
        physical.handles =
            physical.handles.checked_add_signed(handles).ok_or(Error::InvalidHandle)?;
        physical.mappings = physical.mappings.wrapping_add_signed(mappings);
        if let Physical { kind, offset, bytes, handles: 0, mappings: 0 } = *physical {
            pages::discard(offset, bytes);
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
    fn cuMemSetAccess(start: u64, bytes: u64, list: *const Access, count: usize) {
        // SAFETY: the caller gives that many entries.
        let (mut state, devices) = (state(), unsafe { Access::devices(list, count) });
        state.refuse_during_capture()?;
        state.vmm.whole_mappings(start, bytes)?;
        state.vmm.mapped.range_mut(start..start + bytes).for_each(|(_, mapping)| mapping.users.extend(&devices));
        Ok(())
    }
    fn cuMemAddressReserve(result: Out<u64>, bytes: u64) {
        whole_granules(bytes)?;
        let pages = Pages::reserve(bytes + GRANULARITY)?;
        let start = pages.start.next_multiple_of(GRANULARITY);
        state().vmm.reserved.insert(start, pages);
        give(result, start)
    }
    fn cuMemAddressFree(start: u64) { state().vmm.reserved.remove(&start).map(drop).ok_or(Error::InvalidValue) }
    fn cuMemCreate(result: Out<u64>, bytes: u64, properties: &Properties) {
        whole_granules(bytes)?;
        let mut state = state();
        let (handle, kind) = (state.new_handle(), properties.kind(&state)?);
        state.refuse_during_capture()?;
        state.occupy(kind, bytes)?;
        state.count_allocation(kind, bytes);
        let offset = state.vmm.next_offset;
        state.vmm.next_offset += bytes;
        state.vmm.physical.insert(handle, Physical { kind, offset, bytes, handles: 1, mappings: 0 });
        give(result, handle)
    }
    fn cuMemRelease(handle: u64) { state().refer(handle, -1, 0) }
    fn cuMemRetainAllocationHandle(result: Out<u64>, address: u64) {
        let mut state = state();
        let handle = state.vmm.handle_at(address).ok_or(Error::InvalidValue)?;
        state.refer(handle, 1, 0).and(give(result, handle))
    }
    fn cuMemGetAllocationPropertiesFromHandle(result: Out<Properties>, handle: u64) {
        let (location_type, location) = match state().vmm.physical.get(&handle).ok_or(Error::InvalidHandle)?.kind {
            Kind::Device(ordinal) | Kind::Managed(ordinal) => (ON_DEVICE, ordinal as i32),
            Kind::Pinned => (ON_HOST, 0),
        };
        give(result, Properties { types: [PINNED, 0], location: Location { kind: location_type, id: location } })
    }
    fn cuMemMap(start: u64, bytes: u64, offset: u64, handle: u64) {
        whole_granules(bytes)?;
        let mut state = state();
        let vmm = &state.vmm;
        let physical = vmm.physical.get(&handle).ok_or(Error::InvalidHandle)?;
        let is_free = vmm.handle_at(start).is_none() && vmm.mapped.range(start..start + bytes).next().is_none();
        if offset != 0 || !is_free || bytes > physical.bytes {
            return Err(Error::InvalidValue);
        }
        vmm.reservation(start, bytes)?.map(start, bytes, Some(physical.offset));
        state.vmm.mapped.insert(start, Mapping { bytes, handle, users: Vec::new() });
        state.refer(handle, 0, 1)
    }
    fn cuMemUnmap(start: u64, bytes: u64) {
        let mut state = state();
        state.refuse_during_capture()?;
        let starts = state.vmm.whole_mappings(start, bytes)?;
        state.work.check_unused(start..start + bytes);
        state.vmm.reservation(start, bytes)?.map(start, bytes, None);
        starts.into_iter().try_for_each(|at| {
            let mapping = state.vmm.mapped.remove(&at).ok_or(Error::InvalidValue)?;
            state.refer(mapping.handle, 0, -1)
        })
    }
}
