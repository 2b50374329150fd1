//! Streams and capture.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::api::{Error, Out, Outcome, give};
use crate::state::{State, state};
use crate::work::{Action, Clock, Touch};

pub const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;
const FIRST_HANDLE: u64 = 0x5000_0000;
const NON_BLOCKING: u32 = 1;
const RELAXED: i32 = 2;
/// Work that is only ever polled is done at this many polls.
const POLLS_TO_FINISH: u32 = 3;

thread_local! {
    static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
    /// This thread's own stream in each context.
    static OWN_STREAMS: RefCell<BTreeMap<u64, StreamId>> = const { RefCell::new(BTreeMap::new()) };
}

/// Unlike a handle, it is never reused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(usize);

/// By `CUstreamCaptureStatus`.
#[derive(Clone, Copy, PartialEq)]
pub enum Capture {
    None,
    Active,
    Invalidated,
    /// Active, through an event of another stream's capture.
    Joined,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It takes turns with every blocking stream of its context.
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub context: u64,
    pub capture: Capture,
    /// The graph that its capture adds to, if it makes no new one.
    target: Option<u64>,
    pub clock: Clock,
    manner: Manner,
    polls: u32,
}

#[derive(Default)]
pub struct Streams {
    all: Vec<Stream>,
    handles: BTreeMap<u64, StreamId>,
}

impl Streams {
    fn add(&mut self, context: u64, manner: Manner) -> StreamId {
        self.all.push(Stream {
            context,
            capture: Capture::None,
            target: None,
            clock: Clock::default(),
            manner,
            polls: 0,
        });
        StreamId(self.all.len() - 1)
    }

    pub fn get(&mut self, id: StreamId) -> &mut Stream {
        &mut self.all[id.0]
    }

    fn spoil_captures(&mut self, is_spoilt: impl Fn(&Stream) -> bool) -> Outcome {
        let mut outcome = Ok(());
        for stream in self
            .all
            .iter_mut()
            .filter(|stream| stream.capture != Capture::None && is_spoilt(stream))
        {
            (stream.capture, outcome) = (Capture::Invalidated, Err(Error::CaptureUnsupported));
        }
        outcome
    }
}

/// What stream 0 is to a function whose name ends in `_ptsz`.
pub fn per_thread(handle: u64) -> u64 {
    if handle == 0 { PER_THREAD_STREAM } else { handle }
}

impl State {
    pub fn stream(&mut self, handle: u64) -> Outcome<StreamId> {
        if handle > PER_THREAD_STREAM {
            return self.streams.handles.get(&handle).copied().ok_or(Error::InvalidHandle);
        }
        let ((context, _), streams) = (self.current()?, &mut self.streams);
        if handle == PER_THREAD_STREAM {
            let add = || streams.add(context, Manner::Blocking);
            return Ok(OWN_STREAMS.with_borrow_mut(|own| *own.entry(context).or_insert_with(add)));
        }
        let legacy = streams
            .all
            .iter()
            .position(|stream| (stream.context, stream.manner) == (context, Manner::Legacy));
        Ok(legacy.map_or_else(|| streams.add(context, Manner::Legacy), StreamId))
    }

    pub fn is_capturing(&mut self, stream: StreamId) -> bool {
        self.streams.get(stream).capture != Capture::None
    }

    /// A call that is unsafe during a capture fails and spoils it, unless the thread is relaxed.
    pub fn refuse_during_capture(&mut self) -> Outcome {
        self.streams.spoil_captures(|_| CAPTURE_MODE.get() != RELAXED)
    }

    /// Queues a job, and returns the moment after it. One that is captured never runs.
    ///
    /// # Safety
    /// As for [`crate::work::Work::queue`].
    pub unsafe fn queue(&mut self, id: StreamId, touches: Vec<Touch>, action: Action) -> Clock {
        if self.is_capturing(id) {
            return Clock::default();
        }
        let own = &self.streams.all[id.0];
        let comes_first = |other: &&Stream| {
            let manners = [own.manner, other.manner];
            other.context == own.context
                && manners.contains(&Manner::Legacy)
                && manners.contains(&Manner::Blocking)
        };
        let mut clock = own.clock.clone();
        self.streams.all.iter().filter(comes_first).for_each(|other| clock.follow(&other.clock));
        clock.tick(id);
        self.streams.get(id).clock = clock.clone();
        // SAFETY: the caller's contract.
        unsafe { self.work.queue(id, clock.clone(), touches, action) };
        clock
    }

    /// The moment after all that is on a stream now.
    pub fn mark(&mut self, id: StreamId) -> Clock {
        // SAFETY: the action has no address.
        unsafe { self.queue(id, Vec::new(), Action::Nothing) }
    }

    /// Finishes the work of one context, or of all.
    pub fn finish_context(&mut self, context: Option<u64>) {
        for stream in
            self.streams.all.iter().filter(|stream| context.is_none_or(|own| own == stream.context))
        {
            self.work.finish(&stream.clock);
        }
    }

    /// What a call that the program makes in order to wait does.
    pub fn synchronize(&mut self, clock: &Clock) -> Outcome {
        self.refuse_during_capture()?;
        self.work.finish(clock);
        self.trim_pools_to_threshold();
        Ok(())
    }

    /// `polls` is how often this work has been asked about.
    pub fn poll(&mut self, clock: &Clock, polls: u32) -> Outcome {
        self.refuse_during_capture()?;
        if polls >= POLLS_TO_FINISH {
            self.work.finish(clock);
        }
        if self.work.is_done(clock) { Ok(()) } else { Err(Error::NotReady) }
    }
}

fn with_stream<T>(
    handle: u64,
    work: impl FnOnce(&mut State, StreamId) -> Outcome<T>,
) -> Outcome<T> {
    let mut state = state();
    let id = state.stream(handle)?;
    work(&mut state, id)
}

fn synchronize(handle: u64) -> Outcome {
    with_stream(handle, |state, id| {
        let clock = state.mark(id);
        state.synchronize(&clock)
    })
}

fn begin_capture(handle: u64, target: Option<u64>) -> Outcome {
    with_stream(handle, |state, id| {
        let stream = state.streams.get(id);
        (stream.capture, stream.target) = (Capture::Active, target);
        Ok(())
    })
}

api! {
    // The lowest free handle is given out, so that a destroyed stream's soon comes back.
    fn cuStreamCreate | cuStreamCreateWithPriority(result: Out<u64>, flags: u32) {
        let mut state = state();
        let ((context, _), streams) = (state.current()?, &mut state.streams);
        let id = streams.add(context, if flags & NON_BLOCKING == 0 { Manner::Blocking } else { Manner::NonBlocking });
        let handle = (FIRST_HANDLE..).step_by(16).find(|handle| !streams.handles.contains_key(handle)).unwrap_or(0);
        streams.handles.insert(handle, id);
        give(result, handle)
    }
    fn cuStreamDestroy_v2 @ 4000 (handle: u64) { state().streams.handles.remove(&handle).map(drop).ok_or(Error::InvalidHandle) }
    fn cuStreamGetId(handle: u64, result: Out<u64>) { give(result, state().stream(handle)?.0 as u64) }
    fn cuStreamGetCtx(handle: u64, result: Out<u64>) {
        with_stream(handle, |state, id| give(result, state.streams.get(id).context))
    }
    fn cuStreamGetDevice(handle: u64, result: Out<i32>) {
        with_stream(handle, |state, id| {
            let own = std::ptr::from_ref(state.streams.get(id));
            state.streams.spoil_captures(|stream| std::ptr::eq(stream, own))?;
            give(result, state.contexts[&state.streams.all[id.0].context] as i32)
        })
    }
    fn cuStreamSynchronize(handle: u64) { synchronize(handle) }
    fn cuStreamSynchronize_ptsz(handle: u64) { synchronize(per_thread(handle)) }
    fn cuCtxSynchronize() {
        let mut state = state();
        let (context, _) = state.current()?;
        state.streams.spoil_captures(|stream| stream.context == context)?;
        state.finish_context(Some(context));
        state.synchronize(&Clock::default())
    }
    fn cuStreamQuery(handle: u64) {
        with_stream(handle, |state, id| {
            let stream = state.streams.get(id);
            stream.polls = stream.polls % POLLS_TO_FINISH + 1;
            let (clock, polls) = (stream.clock.clone(), stream.polls);
            state.poll(&clock, polls)
        })
    }
    // A program may wait for the function and never for its stream, so it cannot be left for later.
    fn cuLaunchHostFunc(handle: u64, function: extern "C" fn(usize), data: usize) {
        with_stream(handle, |state, id| {
            let clock = state.mark(id);
            state.work.finish(&clock);
            Ok(())
        })?;
        function(data);
        Ok(())
    }
    fn cuStreamIsCapturing(handle: u64, result: Out<i32>) {
        with_stream(handle, |state, id| give(result, match state.streams.get(id).capture { Capture::Joined => Capture::Active, other => other } as i32))
    }
    fn cuThreadExchangeStreamCaptureMode(mode: &mut i32) {
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }
    fn cuStreamBeginCapture_v2 @ 10010 (handle: u64) { begin_capture(handle, None) }
    fn cuStreamBeginCaptureToGraph @ 12030 (handle: u64, graph: u64) { begin_capture(handle, Some(graph)) }
    fn cuStreamBeginRecaptureToGraph @ 13030 (handle: u64, _mode: u32, graph: u64) { begin_capture(handle, Some(graph)) }
    fn cuStreamEndCapture(handle: u64, graph: Out<u64>) {
        with_stream(handle, |state, id| match std::mem::replace(&mut state.streams.get(id).capture, Capture::None) {
            Capture::Active => {
                let joined = state.streams.all.iter_mut().filter(|stream| stream.capture == Capture::Joined);
                joined.for_each(|stream| stream.capture = Capture::None);
                let bytes = std::mem::take(&mut state.graphs.captured_bytes);
                let target = state.streams.get(id).target.take();
                give(graph, target.unwrap_or_else(|| state.new_graph(bytes)))
            }
            _ => Err(Error::CaptureInvalidated),
        })
    }
}
