//! Contexts, each of which costs device memory and takes its blocks with it.

use std::cell::Cell;

use crate::api::{Error, Out, Outcome, give};
use crate::state::{Kind, Owner, State, state};

thread_local! {
    static CURRENT: Cell<u64> = const { Cell::new(0) };
    /// The context under the current one. No client here pushes deeper.
    static PUSHED_OVER: Cell<u64> = const { Cell::new(0) };
}

impl State {
    /// The calling thread's context and its device.
    pub fn current(&self) -> Outcome<(u64, usize)> {
        let context = CURRENT.get();
        Ok((context, *self.contexts.get(&context).ok_or(Error::InvalidContext)?))
    }

    fn begin_context(&mut self, context: u64, ordinal: usize) -> Outcome {
        if !self.contexts.contains_key(&context) {
            self.occupy(Kind::Device(ordinal), self.context_bytes)?;
            self.contexts.insert(context, ordinal);
        }
        Ok(())
    }

    fn end_context(&mut self, context: u64) -> Outcome {
        let ordinal = self.contexts.remove(&context).ok_or(Error::InvalidContext)?;
        self.finish_context(Some(context));
        self.events.retain(|_, event| event.context != context);
        self.vacate(Kind::Device(ordinal), self.context_bytes);
        let owned = self.blocks.iter().filter(|(_, block)| block.owner == Owner::Context(context));
        let addresses: Vec<_> = owned.map(|(&address, _)| address).collect();
        addresses.into_iter().try_for_each(|address| self.release(address).map(drop))
    }
}

api! {
    fn cuCtxGetCurrent(result: Out<u64>) { give(result, CURRENT.get()) }
    fn cuCtxGetDevice(result: Out<i32>) { give(result, state().current()?.1 as i32) }
    fn cuCtxSetCurrent(context: u64) {
        CURRENT.set(context);
        Ok(())
    }
    fn cuCtxPushCurrent_v2(context: u64) {
        PUSHED_OVER.set(CURRENT.replace(context));
        Ok(())
    }
    fn cuCtxPopCurrent_v2(result: Out<u64>) {
        give(result, CURRENT.replace(PUSHED_OVER.take())).or(Ok(()))
    }
    fn cuCtxCreate_v2 @ 3020 (result: Out<u64>, _flags: u32, device: i32) {
        let mut state = state();
        let (context, ordinal) = (state.new_handle(), state.ordinal(device)?);
        state.begin_context(context, ordinal)?;
        CURRENT.set(context);
        give(result, context)
    }
    fn cuCtxDestroy | cuCtxDestroy_v2 @ 4000 (context: u64) { state().end_context(context) }
    fn cuDevicePrimaryCtxRetain(result: Out<u64>, device: i32) {
        let mut state = state();
        let ordinal = state.ordinal(device)?;
        let context = state.devices[ordinal].primary_context;
        state.begin_context(context, ordinal)?;
        state.devices[ordinal].primary_retains += 1;
        give(result, context)
    }
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 @ 11000 (device: i32) {
        let mut state = state();
        let ordinal = state.ordinal(device)?;
        let device = &mut state.devices[ordinal];
        device.primary_retains = device.primary_retains.checked_sub(1).ok_or(Error::InvalidContext)?;
        let (context, retains) = (device.primary_context, device.primary_retains);
        if retains == 0 { state.end_context(context).or(Ok(())) } else { Ok(()) }
    }
    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 @ 11000 (device: i32) {
        let mut state = state();
        let context = state.devices[state.ordinal(device)?].primary_context;
        state.end_context(context).or(Ok(()))
    }
    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let state = state();
        let context = state.devices[state.ordinal(device)?].primary_context;
        give(flags, 0).and(give(active, state.contexts.contains_key(&context).into()))
    }
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        let _ = (give(least, 0), give(greatest, -5));
        Ok(())
    }
    fn cuCtxEnablePeerAccess(peer: u64) {
        let mut state = state();
        let pair = (state.current()?.1, *state.contexts.get(&peer).ok_or(Error::InvalidContext)?);
        state.peers.insert(pair);
        Ok(())
    }
    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2 @ 11000 () { Ok(()) }
}
