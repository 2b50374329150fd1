//! Events, which stand for a moment in a stream's work.

use crate::api::{Error, Out, Outcome, give};
use crate::state::{State, state};
use crate::streams::Capture;
use crate::work::{Clock, flag};

#[derive(Default)]
pub struct Event {
    pub context: u64,
    clock: Clock,
    is_captured: bool,
    polls: u32,
}

impl State {
    /// A real driver follows the handle as a pointer.
    fn event(&mut self, handle: u64) -> &mut Event {
        self.events
            .get_mut(&handle)
            .unwrap_or_else(|| flag("an event is used after it or its context was destroyed"))
    }

    fn moment_of(&mut self, handle: u64) -> Outcome<Clock> {
        let event = self.event(handle);
        if event.is_captured { Err(Error::CapturedEvent) } else { Ok(event.clock.clone()) }
    }
}

api! {
    fn cuEventCreate(result: Out<u64>) {
        let mut state = state();
        let (handle, (context, _)) = (state.new_handle(), state.current()?);
        state.events.insert(handle, Event { context, ..Event::default() });
        give(result, handle)
    }
    fn cuEventDestroy_v2 @ 4000 (handle: u64) {
        let mut state = state();
        state.event(handle);
        state.events.remove(&handle);
        Ok(())
    }
    fn cuEventRecord(handle: u64, stream: u64) {
        let mut state = state();
        let (id, context) = (state.stream(stream)?, state.event(handle).context);
        if state.streams.get(id).context != context {
            return Err(Error::InvalidHandle);
        }
        *state.event(handle) = Event { context, clock: state.mark(id), is_captured: state.is_capturing(id), polls: 0 };
        Ok(())
    }
    fn cuStreamWaitEvent(stream: u64, handle: u64) {
        let mut state = state();
        let (id, clock) = (state.stream(stream)?, state.event(handle).clock.clone());
        if state.event(handle).is_captured && !state.is_capturing(id) {
            state.streams.get(id).capture = Capture::Joined;
        }
        state.streams.get(id).clock.follow(&clock);
        Ok(())
    }
    fn cuEventQuery(handle: u64) {
        let mut state = state();
        state.event(handle).polls += 1;
        let (clock, polls) = (state.moment_of(handle)?, state.event(handle).polls);
        state.poll(&clock, polls)
    }
    fn cuEventSynchronize(handle: u64) {
        let mut state = state();
        let clock = state.moment_of(handle)?;
        state.synchronize(&clock)
    }
    fn cuEventElapsedTime | cuEventElapsedTime_v2 @ 12080 (milliseconds: Out<f32>) { give(milliseconds, 0.01) }
}
