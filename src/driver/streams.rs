//! The calls by which the pool keeps stream order.

use gpumem_ledger::Context;

use super::functions::Argument::{Answer, Is};
use super::functions::{ask, call};
use super::{InContext, STREAM_PER_THREAD, Status};

const STREAM_LEGACY: u64 = 1;
const DISABLE_TIMING: u64 = 2;

/// A stream, as the forms of functions without `_ptsz` name it. It is never 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream(pub(super) u64);

pub struct Event(u64);

impl Stream {
    /// `per_thread` says whether 0 is the calling thread's own stream.
    pub fn new(handle: u64, per_thread: bool) -> Self {
        Self(match (handle, per_thread) {
            (0, true) => STREAM_PER_THREAD,
            (0, false) => STREAM_LEGACY,
            _ => handle,
        })
    }

    pub fn is_legacy(self) -> bool {
        self.0 == STREAM_LEGACY
    }

    pub fn is_per_thread(self) -> bool {
        self.0 == STREAM_PER_THREAD
    }

    /// `None` if the driver would not say, as for the legacy stream while another is captured.
    pub fn is_capturing(self) -> Option<bool> {
        match call!(cuStreamIsCapturing, 0, Is(self.0), Answer) {
            Err(super::NOT_SUPPORTED) => Some(false),
            status => status.ok().map(|status| status != 0),
        }
    }

    /// Drivers before CUDA 12 cannot say.
    pub fn id(self) -> Option<u64> {
        ask!(cuStreamGetId, 0, Is(self.0), Answer)
    }

    pub fn context(self) -> Option<Context> {
        let own = (self.0 > STREAM_PER_THREAD).then(|| ask!(cuStreamGetCtx, 0, Is(self.0), Answer));
        own.flatten().filter(|&context| context != 0).map(Context).or_else(super::current_context)
    }

    pub fn wait_for(self, event: &Event) -> bool {
        ask!(cuStreamWaitEvent, 0, Is(self.0), Is(event.0), Is(0)).is_some()
    }

    pub fn synchronize(self) -> Result<(), Status> {
        call!(cuStreamSynchronize, 0, Is(self.0)).map(drop)
    }
}

impl Event {
    pub fn new(context: Context) -> Option<Self> {
        let _current = InContext::new(context)?;
        ask!(cuEventCreate, 0, Answer, Is(DISABLE_TIMING)).map(Self)
    }

    pub fn record(&self, stream: Stream) -> bool {
        ask!(cuEventRecord, 0, Is(self.0), Is(stream.0)).is_some()
    }

    pub fn is_done(&self) -> bool {
        ask!(cuEventQuery, 0, Is(self.0)).is_some()
    }

    pub fn synchronize(&self) -> Result<(), Status> {
        call!(cuEventSynchronize, 0, Is(self.0)).map(drop)
    }

    /// One whose context has ended is gone already, and is only dropped.
    pub fn destroy(self) {
        ask!(cuEventDestroy_v2, 0, Is(self.0));
    }
}

pub fn synchronize(context: Context) -> Result<(), Status> {
    let _current = InContext::new(context).ok_or(super::INVALID_VALUE)?;
    call!(cuCtxSynchronize, 0).map(drop)
}
