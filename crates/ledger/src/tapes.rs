//! Which openings of a gradient tape begin a step.

use gpumem_record::{PythonFrameId, Tape};

use crate::ThreadId;

const MAX_REPLICAS: usize = 64;

/// A tape that has just begun to record.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// [`Tape::Reused`] if it has recorded before.
    pub tape: Tape,
    pub line: Option<PythonFrameId>,
    pub thread: ThreadId,
    /// The last other thread to have run an op.
    pub previous_thread: Option<ThreadId>,
}

#[derive(Debug, Default)]
pub(crate) struct Tapes {
    open: u32,
    /// This step's tape, if its gradient has not been taken yet.
    pending: Option<Tape>,
    /// Where this step's first tape was opened, and the threads that have opened one.
    line: Option<PythonFrameId>,
    threads: Vec<ThreadId>,
    /// Graph ops were made while the tape recorded, so it is being traced and not run.
    is_traced: bool,
}

impl Tapes {
    /// Returns whether it begins a step. Tapes that are open together, as a GAN's are, make one
    /// step. So do those of tf.distribute's replicas, whose threads take turns.
    pub fn open(&mut self, opening: Opening) -> bool {
        let is_new_thread = !self.threads.contains(&opening.thread);
        let is_next_replica = is_new_thread
            && opening.previous_thread.is_some_and(|last| self.threads.last() == Some(&last));
        let is_again = self.pending.is_none() || opening.line == self.line;
        let begins_step = self.open == 0 && is_again && !is_next_replica;
        self.open += 1;
        if begins_step {
            // The last step's gradient was never taken, so its tape may be alive with its tensors.
            let may_be_kept = self.pending.is_some() && opening.tape == Tape::Fresh;
            self.pending = Some(if may_be_kept { Tape::Persistent } else { opening.tape });
            (self.line, self.is_traced) = (opening.line, false);
            self.threads.clear();
        }
        if (begins_step || is_new_thread) && self.threads.len() < MAX_REPLICAS {
            self.threads.push(opening.thread);
        }
        self.pending.get_or_insert(opening.tape);
        begins_step
    }

    pub fn close(&mut self) {
        self.open = self.open.saturating_sub(1);
    }

    pub fn note_graph_op(&mut self) {
        self.is_traced |= !self.threads.is_empty() && self.pending.is_some();
    }

    /// Returns whether the step that this ends was only traced.
    pub fn take_gradient(&mut self) -> bool {
        self.pending = None;
        let was_traced = std::mem::take(&mut self.is_traced);
        if was_traced {
            self.threads.clear();
        }
        was_traced
    }

    /// Whether this is a forward pass.
    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    #[inline]
    pub fn recording(&self) -> Tape {
        if self.open == 0 { Tape::None } else { self.pending.unwrap_or(Tape::Persistent) }
    }
}
