//! Streams and events, by which the pool keeps stream order.

use cudarc::driver::sys::CUevent_flags;
use gpumem_ledger::{Context, DevicePtr};
use gpumem_sys::cuda::*;

use crate::INVALID_VALUE;
use crate::driver::{self, InContext, ask};

const STREAM_LEGACY: u64 = 1;
const STREAM_PER_THREAD: u64 = 2;

/// A stream, as the forms of functions without `_ptsz` name it. It is never 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream(Handle);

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
        match ask(|status| cuStreamIsCapturing(self.0, status)) {
            Err(NOT_SUPPORTED) => Some(false),
            status => status.ok().map(|status| status != 0),
        }
    }

    /// Drivers before CUDA 12 cannot say.
    pub fn id(self) -> Option<u64> {
        ask(|id| cuStreamGetId(self.0, id)).ok()
    }

    pub fn context(self) -> Option<Context> {
        let own = (self.0 > STREAM_PER_THREAD).then(|| ask(|own| cuStreamGetCtx(self.0, own)).ok());
        own.flatten().filter(|&context| context != 0).map(Context).or_else(driver::current_context)
    }

    /// `cuStreamGetDevice` would spoil a capture.
    pub fn device(self) -> Option<u32> {
        driver::device_of_context(self.context()?)
    }

    pub fn free(self, address: DevicePtr) -> Result<(), Status> {
        cuMemFreeAsync(address.0, self.0)
    }

    pub fn upload(self, graph: Handle) -> bool {
        cuGraphUpload(graph, self.0).is_ok()
    }

    pub fn wait_for(self, event: &Event) -> bool {
        cuStreamWaitEvent(self.0, event.0, 0).is_ok()
    }

    pub fn synchronize(self) -> Result<(), Status> {
        cuStreamSynchronize(self.0)
    }
}

impl Event {
    pub fn new(context: Context) -> Option<Self> {
        let _current = InContext::enter(context)?;
        ask(|event| cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
            .ok()
            .map(Self)
    }

    pub fn record(&self, stream: Stream) -> bool {
        cuEventRecord(self.0, stream.0).is_ok()
    }

    pub fn is_done(&self) -> bool {
        cuEventQuery(self.0).is_ok()
    }

    pub fn synchronize(&self) -> Result<(), Status> {
        cuEventSynchronize(self.0)
    }

    /// One whose context has ended is gone already, and is only dropped.
    pub fn destroy(self) {
        let _ = cuEventDestroy_v2(self.0);
    }
}

pub fn synchronize(context: Context) -> Result<(), Status> {
    let _current = InContext::enter(context).ok_or(INVALID_VALUE)?;
    cuCtxSynchronize()
}
