//! Streams, events and capture. Work is done as it is queued; every wait for it goes through
//! [`State::synchronize`], which is where streams that finish late would catch up.

use std::cell::Cell;

use crate::api::{Error, Out, Outcome, give};
use crate::state::{State, state};

pub const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;
const RELAXED: i32 = 2;

thread_local! {
    static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
}

/// By `CUstreamCaptureStatus`.
#[derive(Clone, Copy, Default, PartialEq)]
enum Capture {
    #[default]
    None,
    Active,
    Invalidated,
}

#[derive(Default)]
pub struct Stream {
    capture: Capture,
}

impl State {
    pub fn is_capturing(&self, stream: u64) -> bool {
        self.streams.get(&stream).is_some_and(|stream| stream.capture != Capture::None)
    }

    /// A call that is unsafe during a capture fails and spoils it, unless the thread is relaxed.
    pub fn refuse_during_capture(&mut self) -> Outcome {
        let mut outcome = Ok(());
        for stream in self.streams.values_mut().filter(|_| CAPTURE_MODE.get() != RELAXED) {
            if stream.capture != Capture::None {
                (stream.capture, outcome) = (Capture::Invalidated, Err(Error::CaptureUnsupported));
            }
        }
        outcome
    }

    fn synchronize(&mut self) -> Outcome {
        self.trim_pools_to_threshold();
        Ok(())
    }
}

api! {
    fn cuStreamCreate | cuStreamCreateWithPriority | cuEventCreate(result: Out<u64>) { give(result, state().new_handle()) }
    fn cuStreamSynchronize | cuEventSynchronize | cuCtxSynchronize() { state().synchronize() }
    fn cuStreamQuery | cuStreamWaitEvent | cuStreamDestroy_v2 | cuEventRecord | cuEventQuery | cuEventDestroy_v2
        | cuGraphDestroy ()
    {
        Ok(())
    }
    fn cuEventElapsedTime | cuEventElapsedTime_v2 @ 12080 (milliseconds: Out<f32>) { give(milliseconds, 0.01) }
    fn cuLaunchHostFunc(_stream: u64, function: extern "C" fn(usize), data: usize) {
        function(data);
        Ok(())
    }
    fn cuStreamIsCapturing(stream: u64, result: Out<i32>) {
        give(result, state().streams.get(&stream).map_or(0, |stream| stream.capture as i32))
    }
    fn cuThreadExchangeStreamCaptureMode(mode: &mut i32) {
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }
    fn cuStreamBeginCapture_v2(stream: u64) {
        state().streams.entry(stream).or_default().capture = Capture::Active;
        Ok(())
    }
    fn cuStreamEndCapture(stream: u64, graph: Out<u64>) {
        let mut state = state();
        match state.streams.remove(&stream).unwrap_or_default().capture {
            Capture::Active => give(graph, state.new_handle()),
            _ => Err(Error::CaptureInvalidated),
        }
    }
}
