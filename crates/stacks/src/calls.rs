//! The threads that are waiting for a framework, whose Python frames its worker threads borrow.

use std::collections::VecDeque;

use gpumem_ledger::{PythonStack, ThreadId};
use gpumem_record::{Caller, LabelId, PythonFrameId};
use gpumem_sys::python::{Paused, TopFrame};
use gpumem_sys::thread;

use crate::Modules;

/// JAX lets a program run 32 calls ahead of its device.
const MAX_HANDED_OVER: usize = 256;

/// Stands for a call whose work another thread may do, even after the call has returned.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(u32);

struct Call {
    thread: ThreadId,
    function: Option<LabelId>,
    /// It runs a function or a pipeline, whose threads may go on after it returns.
    starts_workers: bool,
    /// Most eager ops run on the caller's own thread, so the frames are walked only when wanted.
    top: Option<TopFrame>,
    stack: Option<PythonStack>,
}

#[derive(Default)]
pub struct Calls {
    /// Oldest first.
    in_flight: Vec<Call>,
    last: PythonStack,
    /// Oldest first.
    handed_over: VecDeque<PythonStack>,
    last_ticket: u32,
    /// The last two threads to have made a call, the later first.
    callers: [Option<ThreadId>; 2],
    any_ended: bool,
}

impl Call {
    #[inline(always)]
    fn new(
        modules: &Modules,
        paused: &Paused,
        function: Option<LabelId>,
        takes_element: bool,
    ) -> Self {
        let (thread, starts_workers) =
            (ThreadId(thread::current().id()), function.is_some() || takes_element);
        Self { thread, function, starts_workers, top: modules.top_frame(paused), stack: None }
    }

    fn stack(&mut self, modules: &mut Modules) -> &PythonStack {
        self.stack.get_or_insert_with(|| modules.walk_from(self.top))
    }
}

impl Calls {
    /// Returns whether this thread was in no call before. It must [`Calls::end`] this one.
    pub fn begin(
        &mut self,
        modules: &Modules,
        paused: &Paused,
        function: Option<LabelId>,
        takes_element: bool,
    ) -> bool {
        let is_outermost = self.last_of(ThreadId(thread::current().id())).is_none();
        self.push(Call::new(modules, paused, function, takes_element));
        is_outermost
    }

    pub fn end(&mut self, modules: &mut Modules) {
        let Some(mut call) = self
            .last_of(ThreadId(thread::current().id()))
            .map(|index| self.in_flight.remove(index))
        else {
            return;
        };
        self.any_ended = true;
        if call.starts_workers || call.stack.is_some() {
            call.stack(modules);
            self.last = call.stack.unwrap_or_default();
        }
    }

    /// [`Calls::begin`] for an op that starts no workers. It declines the first, and any that would
    /// need room.
    #[inline(always)]
    pub fn begin_plain(&mut self, modules: &Modules, paused: &Paused) -> Option<()> {
        (self.any_ended && self.in_flight.len() < self.in_flight.capacity())
            .then(|| self.push(Call::new(modules, paused, None, false)))
    }

    #[inline(always)]
    fn push(&mut self, call: Call) {
        if self.callers[0] != Some(call.thread) {
            self.callers = [Some(call.thread), self.callers[0]];
        }
        self.in_flight.push(call);
    }

    pub fn last_caller_besides(&self, thread: ThreadId) -> Option<ThreadId> {
        self.callers.into_iter().flatten().find(|&caller| caller != thread)
    }

    /// [`Calls::end`], if the last call is this thread's and no worker has had a use for it.
    #[inline(always)]
    pub fn end_unused(&mut self) -> Option<()> {
        let is_unused = |call: &mut Call| {
            call.thread == ThreadId(thread::current().id())
                && !call.starts_workers
                && call.stack.is_none()
        };
        self.any_ended.then(|| self.in_flight.pop_if(is_unused))?.map(drop)
    }

    /// Whether the framework is in its first op, for which it fills its registries of kernels.
    pub fn is_starting(&self) -> bool {
        !self.any_ended && matches!(&self.in_flight[..], [first] if !first.starts_workers)
    }

    #[inline]
    pub fn runs_function(&self) -> bool {
        self.in_flight.iter().any(|call| call.function.is_some())
    }

    /// The function that a thread itself is calling.
    #[inline]
    pub fn function_of(&self, thread: ThreadId) -> Option<LabelId> {
        self.in_flight[self.last_of(thread)?].function
    }

    /// Keeps this thread's frames for whichever thread does the work, and returns the user's line.
    pub fn hand_over(&mut self, modules: &mut Modules) -> (Ticket, Option<PythonFrameId>) {
        let is_full = self.handed_over.len() == MAX_HANDED_OVER;
        let mut stack = is_full.then(|| self.handed_over.pop_front()).flatten().unwrap_or_default();
        modules.walk_own(&[], &mut stack);
        self.last.clone_from(&stack);
        self.handed_over.push_back(stack);
        self.last_ticket = self.last_ticket.wrapping_add(1);
        (Ticket(self.last_ticket), self.last.user_line())
    }

    #[inline]
    pub fn handed_over(&self, ticket: Ticket) -> Option<&PythonStack> {
        self.handed_over.iter().nth_back(self.last_ticket.wrapping_sub(ticket.0) as usize)
    }

    /// The frames and function that a worker thread is most likely working for.
    pub fn borrow(
        &mut self,
        modules: &mut Modules,
        runs_op: bool,
    ) -> (&PythonStack, Option<LabelId>, Caller) {
        let is_alone = self.in_flight.len() == 1;
        let index = self.in_flight.iter().position(|call| call.starts_workers).unwrap_or(0);
        let Some(call) = self.in_flight.get_mut(index) else {
            return (&self.last, None, Caller::Inferred);
        };
        let (function, is_certain) = (call.function, is_alone && (call.starts_workers || runs_op));
        (call.stack(modules), function, if is_certain { Caller::Waiting } else { Caller::Inferred })
    }

    #[inline]
    fn last_of(&self, thread: ThreadId) -> Option<usize> {
        self.in_flight.iter().rposition(|call| call.thread == thread)
    }
}
