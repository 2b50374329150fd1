//! Plain, managed, pinned and array allocations.

use crate::api::{Error, Out, Outcome, give};
use crate::pages::Pages;
use crate::state::{Block, Kind, Owner, State, state};

const PITCH_ALIGNMENT: u64 = 512;

#[repr(C)]
#[derive(Clone, Copy)]
struct ArrayDescriptor<const SIDES: usize> {
    sides: [u64; SIDES],
    format: u32,
    channels: u32,
}

impl<const SIDES: usize> ArrayDescriptor<SIDES> {
    fn bytes(&self, levels: u32) -> Outcome<u64> {
        let element_bytes = match self.format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => return Err(Error::InvalidValue),
        };
        let elements =
            |level: u32| self.sides.iter().map(|side| (side >> level).max(1)).product::<u64>();
        Ok((0..levels).map(elements).sum::<u64>() * element_bytes * u64::from(self.channels))
    }
}

impl State {
    /// Adds a block to the current context. `at` is the address of memory to register.
    fn add_block(&mut self, kind: fn(usize) -> Kind, bytes: u64, at: Option<u64>) -> Outcome<u64> {
        let (context, ordinal) = self.current()?;
        self.refuse_during_capture()?;
        if bytes == 0 || at.is_some_and(|address| self.blocks.contains_key(&address)) {
            return Err(Error::InvalidValue);
        }
        let kind = kind(ordinal);
        let pages = at.is_none().then(|| Pages::new(bytes)).transpose()?;
        let address = pages.as_ref().map(|pages| pages.start).or(at).unwrap_or_default();
        self.occupy(kind, bytes)?;
        self.count_allocation(kind, bytes);
        self.blocks.insert(address, Block { kind, bytes, owner: Owner::Context(context), pages });
        Ok(address)
    }
}

fn allocate(result: Out<u64>, kind: fn(usize) -> Kind, bytes: u64) -> Outcome {
    give(result, state().add_block(kind, bytes, None)?)
}

api! {
    fn cuMemAlloc_v2 @ 3020 (result: Out<u64>, bytes: u64) { allocate(result, Kind::Device, bytes) }
    // The form with 32-bit addresses, which no 64-bit program can use.
    fn cuMemAlloc() { Err(Error::NotSupported) }
    fn cuMemAllocManaged(result: Out<u64>, bytes: u64) { allocate(result, Kind::Managed, bytes) }
    fn cuMemHostAlloc | cuMemAllocHost_v2 @ 3020 (result: Out<u64>, bytes: u64) { allocate(result, |_| Kind::Pinned, bytes) }
    fn cuMemAllocPitch_v2 @ 3020 (result: Out<u64>, pitch: Out<u64>, width: u64, height: u64) {
        let row_bytes = width.next_multiple_of(PITCH_ALIGNMENT);
        give(pitch, row_bytes).and_then(|()| allocate(result, Kind::Device, row_bytes * height))
    }
    fn cuArrayCreate_v2 @ 3020 (result: Out<u64>, descriptor: &ArrayDescriptor<2>) {
        allocate(result, Kind::Device, descriptor.bytes(1)?)
    }
    fn cuArray3DCreate_v2 @ 3020 (result: Out<u64>, descriptor: &ArrayDescriptor<3>) {
        allocate(result, Kind::Device, descriptor.bytes(1)?)
    }
    fn cuMipmappedArrayCreate(result: Out<u64>, descriptor: &ArrayDescriptor<3>, levels: u32) {
        allocate(result, Kind::Device, descriptor.bytes(levels)?)
    }
    fn cuMemHostRegister | cuMemHostRegister_v2 @ 6050 (address: u64, bytes: u64) {
        state().add_block(|_| Kind::Pinned, bytes, Some(address)).map(drop)
    }
    fn cuMemFree_v2 @ 3020 | cuMemFreeHost | cuArrayDestroy | cuMipmappedArrayDestroy (address: u64) {
        if address == 0 {
            return Ok(());
        }
        let mut state = state();
        let waits = state.blocks.get(&address).is_some_and(|block| !matches!(block.owner, Owner::Pool(_)));
        let pages = state.release(address)?;
        if waits {
            state.finish_context(None);
        }
        drop(pages);
        Ok(())
    }
    fn cuMemHostUnregister(address: u64) {
        let mut state = state();
        state.blocks.get(&address).filter(|block| block.pages.is_none()).ok_or(Error::InvalidValue)?;
        state.release(address).map(drop)
    }
    fn cuMemGetInfo_v2 @ 3020 (free: Out<u64>, total: Out<u64>) {
        let mut state = state();
        let (_, ordinal) = state.current()?;
        give(free, state.free_bytes(ordinal)).and(give(total, state.device_bytes))
    }
}
