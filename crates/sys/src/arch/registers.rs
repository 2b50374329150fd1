//! The registers that unwinding follows.

use super::cfi::{CallerFrame, CallerStack, Rule};
use super::port;
use crate::extent::Extent;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: usize,
    pub stack: usize,
    pub frame: usize,
    /// Where on the stack `instruction` was found. It rises from each frame to its caller.
    pub return_slot: usize,
}

impl Registers {
    #[inline(always)]
    pub fn here() -> Self {
        let [instruction, stack, frame] = port::pointers();
        Self { instruction, stack, frame, return_slot: stack.wrapping_sub(8) }
    }

    #[inline(always)]
    pub fn caller(&self, rule: Rule, extent: &mut Extent) -> Option<Self> {
        let mut load = |base: usize, offset: isize| extent.word(base.wrapping_add_signed(offset));
        let (stack_offset, frame_offset) =
            (rule.stack_offset as isize, 8 * rule.frame_words as isize);
        let stack = match rule.stack {
            CallerStack::Unknown | CallerStack::Inexpressible => return None,
            CallerStack::FromStackPointer => self.stack.wrapping_add_signed(stack_offset),
            CallerStack::FromFramePointer => self.frame.wrapping_add_signed(stack_offset),
            CallerStack::BehindFramePointer => load(self.frame, stack_offset)?,
        };
        let slot = |words: i16| {
            let from = if words < 0 { stack } else { stack.wrapping_add_signed(-stack_offset) };
            from.wrapping_add_signed(8 * words as isize)
        };
        let frame = match rule.frame {
            CallerFrame::Unchanged => self.frame,
            CallerFrame::BehindCallerStack => load(slot(rule.frame_words), 0)?,
            CallerFrame::BehindFramePointer => load(self.frame, frame_offset)?,
        };
        let return_slot = slot(rule.return_words);
        let instruction = port::code_address(load(return_slot, 0)?);
        let caller = Self { instruction, stack, frame, return_slot };
        (stack > self.stack && instruction != 0).then_some(caller)
    }
}
