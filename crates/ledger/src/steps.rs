//! Counts everything that might mark a step or an epoch.

use gpumem_record::{
    BySource, GraphExtension, LabelId, Moment, PythonFrameId, Record, Step, StepSource, Tape,
};

use crate::tapes::{Opening, Tapes};
use crate::{Handle, Map};

const MAX_ITERATORS: usize = 64;
const MAX_PLACES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Callee {
    Function(LabelId),
    /// A session, by the line that runs it.
    Session(Option<PythonFrameId>),
    /// One of JAX's functions, by the line that dispatches it. A step may call `add` at many.
    Jitted(LabelId, Option<PythonFrameId>),
    /// A forward pass of PyTorch's, by the line that it begins at. A GAN's step has two.
    Forward(Option<PythonFrameId>),
    /// A module of PyTorch's that no other is calling.
    Module(Handle),
}

/// How many of something a place has begun, counting at most one in each step.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    count: u64,
    last_step: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Steps {
    current: BySource<Step>,
    calls: Map<Callee, u64>,
    tapes: Tapes,
    /// PyTorch is recording a forward pass.
    is_forward: bool,
    /// Those that have given an element in this step.
    iterators: Vec<Handle>,
    /// Passes over a dataset, by a hash of the stack that began them.
    passes: Map<u64, Tally>,
    pub(crate) epochs: u64,
    session_runs: u64,
    extensions: Map<PythonFrameId, Tally>,
}

impl Tally {
    fn note(&mut self, step: u64) -> u64 {
        self.count += u64::from(self.last_step.replace(step) != Some(step));
        self.count
    }
}

impl Steps {
    pub fn begin(&mut self, source: StepSource, now_ns: u64) {
        let step = &mut self.current[source as usize];
        *step = Step { number: step.number + 1, began_ns: now_ns, ended_ns: 0 };
    }

    pub fn function_called(&mut self, function: LabelId, now_ns: u64) {
        self.called(Callee::Function(function), now_ns);
    }

    pub fn session_run(&mut self, line: Option<PythonFrameId>, now_ns: u64) {
        self.session_runs += 1;
        self.called(Callee::Session(line), now_ns);
    }

    pub fn dispatched(&mut self, function: LabelId, line: Option<PythonFrameId>, now_ns: u64) {
        self.called(Callee::Jitted(function, line), now_ns);
    }

    pub fn forward_began(&mut self, line: Option<PythonFrameId>, now_ns: u64) {
        self.is_forward = true;
        self.called(Callee::Forward(line), now_ns);
    }

    pub fn module_called(&mut self, module: Handle, now_ns: u64) {
        // A program may build modules without end.
        if self.calls.len() < MAX_PLACES || self.calls.contains_key(&Callee::Module(module)) {
            self.called(Callee::Module(module), now_ns);
        }
    }

    pub fn backward_began(&mut self) {
        self.is_forward = false;
    }

    fn called(&mut self, callee: Callee, now_ns: u64) {
        let source = match callee {
            Callee::Forward(_) => StepSource::Gradient,
            _ => StepSource::Function,
        };
        let calls = self.calls.entry(callee).or_default();
        *calls += 1;
        if *calls > self.current[source as usize].number {
            self.begin(source, now_ns);
        }
    }

    /// One element from each of several iterators, as tf.distribute takes them, makes one step.
    pub fn element_taken(&mut self, iterator: Handle, now_ns: u64) {
        if self.iterators.contains(&iterator) || self.iterators.len() == MAX_ITERATORS {
            self.iterators.clear();
        }
        if self.iterators.is_empty() {
            self.begin(StepSource::Iterator, now_ns);
        }
        self.iterators.push(iterator);
    }

    /// The epochs are the passes of whichever stack begins the most.
    pub fn iterator_made(&mut self, stack_hash: u64) {
        self.iterators.clear();
        if self.passes.len() < MAX_PLACES || self.passes.contains_key(&stack_hash) {
            let step = self.counts().iter().sum();
            self.epochs = self.passes.entry(stack_hash).or_default().note(step).max(self.epochs);
        }
    }

    pub fn tape_opened(&mut self, opening: Opening, now_ns: u64) {
        if self.tapes.open(opening) {
            self.begin(StepSource::Gradient, now_ns);
        }
    }

    pub fn tape_closed(&mut self) {
        self.tapes.close();
    }

    pub fn graph_op_made(&mut self, line: Option<PythonFrameId>) {
        self.tapes.note_graph_op();
        let has_room = self.session_runs > 0 && self.extensions.len() < MAX_PLACES;
        if let Some(line) = line.filter(|_| has_room) {
            self.extensions.entry(line).or_default().note(self.session_runs);
        }
    }

    pub fn gradient_taken(&mut self) {
        if self.tapes.take_gradient() {
            let step = &mut self.current[StepSource::Gradient as usize];
            step.number = step.number.saturating_sub(1);
        }
    }

    #[inline]
    pub fn tape(&self) -> Tape {
        self.tapes.recording()
    }

    pub(crate) fn counts(&self) -> BySource<u64> {
        self.current.map(|step| step.number)
    }

    pub(crate) fn moment(&self, at_ns: u64) -> Moment {
        Moment { at_ns, steps: self.current, is_taping: self.tapes.is_pending() || self.is_forward }
    }

    /// Gives an earlier moment's steps their ends, if they have just ended.
    pub(crate) fn complete(&self, moment: &mut Moment) {
        for (then, now) in moment.steps.iter_mut().zip(self.current) {
            if then.ended_ns == 0 && now.number > then.number {
                then.ended_ns = now.began_ns;
            }
        }
    }

    pub(crate) fn export(&self, record: &mut Record) {
        record.process.steps = self.counts();
        let repeated = self.extensions.iter().filter(|(_, tally)| tally.count > 1);
        record.graph_extensions =
            repeated.map(|(&line, tally)| GraphExtension { line, count: tally.count }).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ThreadId;

    /// Opens and closes a tape, and returns what was recording.
    fn tape(steps: &mut Steps, tape: Tape, line: u32, [thread, previous]: [usize; 2]) -> Tape {
        let (line, previous_thread) = (Some(PythonFrameId(line)), Some(ThreadId(previous)));
        steps.tape_opened(Opening { tape, line, thread: ThreadId(thread), previous_thread }, 0);
        let recording = steps.tape();
        steps.tape_closed();
        recording
    }

    #[test]
    fn two_tapes_are_one_step_and_a_traced_tape_is_none() {
        let mut steps = Steps::default();
        for is_traced in [false, true, false] {
            tape(&mut steps, Tape::Fresh, 1, [0, 9]);
            tape(&mut steps, Tape::Fresh, 2, [0, 9]);
            if is_traced {
                steps.graph_op_made(None);
            }
            steps.gradient_taken();
            steps.gradient_taken();
        }
        [0, 1, 0, 1, 1].into_iter().for_each(|label| steps.function_called(LabelId(label), 0));
        assert_eq!(steps.counts(), [0, 2, 3, 0]);
    }

    #[test]
    fn a_tape_that_is_entered_again_makes_steps_with_or_without_a_gradient() {
        let mut steps = Steps::default();
        let kinds = [Tape::Fresh, Tape::Reused, Tape::Reused];
        assert_eq!(kinds.map(|kind| tape(&mut steps, kind, 1, [0, 9])), kinds);
        assert_eq!((steps.counts()[1], steps.tape()), (3, Tape::None));
    }

    #[test]
    fn replicas_take_one_step_together() {
        let mut steps = Steps::default();
        for first in [1, 3, 3, 4] {
            for threads in [[first, 0], [first + 1, first]] {
                steps.element_taken(Handle(threads[0] - first), 0);
                tape(&mut steps, Tape::Fresh, 1, threads);
                steps.gradient_taken();
            }
        }
        assert_eq!(steps.counts(), [0, 4, 0, 4]);
    }

    #[test]
    fn validation_and_replicas_add_no_epochs() {
        let mut steps = Steps::default();
        for stack in [1, 2, 1, 2, 1, 2] {
            steps.iterator_made(stack);
            steps.iterator_made(stack);
            steps.element_taken(Handle(0), 0);
        }
        assert_eq!((steps.epochs, steps.counts()[3]), (3, 6));
    }
}
