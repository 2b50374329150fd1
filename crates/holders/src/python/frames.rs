//! Threads, their frames, and the variables of frames and functions.

use super::layout::LENGTH;
use super::{Heap, Kind, Link};
use crate::memory::{Address, WORD, is_pointer};
use crate::step::{Field, Step};

const FRAME_OBJECT_CALLER: u64 = 16;
const MAX_THREADS: usize = 4096;
const MAX_DEPTH: usize = 4096;
const MAX_VARIABLES: u64 = 4096;
const MAX_FILE_CHARS: u64 = 4096;
const MAX_NAME_CHARS: u64 = 200;
const TRIES: usize = 8;

/// A running frame, as it was when the search began.
pub(crate) struct Frame {
    pub address: Address,
    pub file: String,
    pub function: String,
    pub globals: Address,
    /// So many of the first variables are parameters.
    pub parameters: usize,
    /// Each variable in order, which is `None` if it is unbound.
    pub variables: Vec<Option<Link>>,
    pub temporaries: Vec<Link>,
}

impl Heap<'_> {
    /// Each thread's frames, outermost first. The oldest thread is first.
    pub fn stacks(&mut self) -> Vec<Vec<Frame>> {
        let first = self.state_offset(self.layout.first_thread);
        let first = first.and_then(|offset| self.reader.pointer(self.state + offset));
        let next = |&thread: &Address| self.reader.pointer(thread + self.layout.next_thread);
        let threads: Vec<_> = std::iter::successors(first, next).take(MAX_THREADS).collect();
        let stacks: Vec<_> = threads.into_iter().rev().map(|thread| self.stack(thread)).collect();
        self.running_frames = stacks.iter().flatten().map(|frame| frame.address).collect();
        stacks
    }

    /// A thread that runs on leaves its innermost frames behind, so this may take several tries.
    fn stack(&mut self, thread: Address) -> Vec<Frame> {
        let mut longest = Vec::new();
        for _ in 0..TRIES {
            let mut frames = Vec::new();
            let is_whole = self.add_frames(thread, &mut frames).is_some();
            if is_whole || frames.len() > longest.len() {
                longest = frames;
            }
            if is_whole {
                break;
            }
        }
        longest.reverse();
        longest
    }

    /// Returns `None` if the chain of frames broke before its end.
    fn add_frames(&mut self, thread: Address, frames: &mut Vec<Frame>) -> Option<()> {
        self.reader.forget(thread + self.layout.thread_frame);
        let mut next = self.reader.word(thread + self.layout.thread_frame)?;
        if let Some(offset) = self.layout.cframe_frame.filter(|_| is_pointer(next)) {
            self.reader.forget(next + offset);
            next = self.reader.word(next + offset)?;
        }
        for _ in 0..MAX_DEPTH {
            if next == 0 {
                break;
            }
            is_pointer(next).then_some(())?;
            self.reader.forget(next);
            // From 3.12 the interpreter has frames of its own, with no code.
            match self.frame(next) {
                Some(frame) => frames.push(frame),
                None => (self.layout.minor >= 12).then_some(())?,
            }
            next = self.reader.word(next + self.layout.frame_previous)?;
        }
        Some(())
    }

    fn frame(&mut self, address: Address) -> Option<Frame> {
        let code = self.code_of(address)?;
        let layout = self.layout;
        let file = self.code_text(code, layout.code_file, MAX_FILE_CHARS)?;
        let function = self.code_text(code, layout.code_name, MAX_NAME_CHARS);
        let mut temporaries = Vec::new();
        let variables = self.slots(address, code, &mut temporaries)?;
        Some(Frame {
            address,
            file,
            function: function.unwrap_or_default(),
            globals: self.reader.pointer(address + layout.frame_globals)?,
            parameters: self.reader.int(code + layout.code_arguments)? as usize,
            variables,
            temporaries,
        })
    }

    fn code_text(&mut self, code: Address, offset: u64, most_chars: u64) -> Option<String> {
        let string = self.reader.pointer(code + offset)?;
        self.string(string, most_chars)
    }

    /// From 3.14 the low bits of a frame's references are a tag.
    fn slot(&mut self, address: Address) -> Option<Address> {
        let word = self.reader.word(address)?;
        Some(if self.layout.minor >= 14 { word & !1 } else { word }).filter(|&own| is_pointer(own))
    }

    fn code_of(&mut self, frame: Address) -> Option<Address> {
        let code = self.slot(frame + self.layout.frame_code)?;
        (self.kind_at(code)? == Kind::Code).then_some(code)
    }

    /// Locals, cells and then free variables, as a frame has them.
    fn variable_names(&mut self, code: Address) -> Option<Vec<Address>> {
        let offsets: &[u64] = if self.layout.minor >= 11 { &[0] } else { &[0, 16, 8] };
        let mut names = Vec::new();
        for offset in offsets {
            let tuple = self.reader.pointer(code + self.layout.code_variables + offset)?;
            for index in 0..self.reader.word(tuple + LENGTH)?.min(MAX_VARIABLES) {
                names.push(self.tuple_item(tuple, index)?);
            }
        }
        Some(names)
    }

    /// A running frame does not say how much of its stack is in use, so a temporary may be stale.
    fn slots(
        &mut self,
        frame: Address,
        code: Address,
        temporaries: &mut Vec<Link>,
    ) -> Option<Vec<Option<Link>>> {
        let names = self.variable_names(code)?;
        let stack_size = u64::from(self.reader.int(code + self.layout.code_stack_size)?);
        let count = names.len() as u64 + stack_size.min(MAX_VARIABLES);
        let slots: Vec<_> =
            (0..count).map(|at| frame + self.layout.frame_locals + at * WORD).collect();
        let (named, stack) = slots.split_at(names.len());
        for &slot in stack {
            temporaries.extend(self.slot(slot).map(|to| Link::Object(to, Step::Temporary)));
        }
        let variable = |(&slot, name)| Some(Link::Object(self.slot(slot)?, Step::Local(name)));
        Some(named.iter().zip(names).map(variable).collect())
    }

    fn add_slots(&mut self, frame: Address, links: &mut Vec<Link>) -> Option<()> {
        let code = self.code_of(frame)?;
        let variables = self.slots(frame, code, links)?;
        links.extend(variables.into_iter().flatten());
        Some(())
    }

    pub(super) fn frame_links(&mut self, object: Address, links: &mut Vec<Link>) -> Option<()> {
        let layout = self.layout;
        let caller = layout.frame_data.map_or(layout.frame_previous, |_| FRAME_OBJECT_CALLER);
        let caller = self.reader.pointer(object + caller);
        links.extend(caller.map(|to| Link::Object(to, Step::Field(Field::Caller))));
        let frame =
            layout.frame_data.map_or(Some(object), |at| self.reader.pointer(object + at))?;
        // A frame that is still running is a root, and is not kept by its object.
        if self.running_frames.contains(&frame) {
            return None;
        }
        self.add_slots(frame, links)
    }

    pub(super) fn generator_links(
        &mut self,
        generator: Address,
        links: &mut Vec<Link>,
    ) -> Option<()> {
        let frame = generator + self.layout.generator_frame;
        let Some(state) = self.layout.generator_state else {
            links.push(Link::Object(self.reader.pointer(frame)?, Step::Namespace));
            return Some(());
        };
        let state = self.reader.byte(generator + state)? as i8;
        (state < self.layout.generator_completed as i8).then(|| self.add_slots(frame, links))?
    }

    /// The name of a function's closure cell, counted from the last.
    pub fn free_variable(&mut self, function: Address, from_end: u64) -> Option<Address> {
        let code = self.reader.pointer(function + self.layout.function_code)?;
        self.variable_names(code)?.into_iter().nth_back(from_end as usize)
    }

    /// The name of a function's positional parameter, counted from the last.
    pub fn parameter(&mut self, function: Address, from_end: u64) -> Option<Address> {
        let code = self.reader.pointer(function + self.layout.function_code)?;
        let count = self.reader.int(code + self.layout.code_arguments)? as usize;
        self.variable_names(code)?.into_iter().take(count).nth_back(from_end as usize)
    }
}
