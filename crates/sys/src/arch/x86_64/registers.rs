//! The registers that unwinding follows.

use std::arch::asm;

use super::cfi::{CallerFrame, CallerStack, Rule};
use crate::extent::Extent;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: usize,
    pub stack: usize,
    pub frame: usize,
}

/// Where the address is kept by which a frame with this stack pointer will be returned to.
#[inline(always)]
pub fn return_address_slot(stack: usize) -> usize {
    stack.wrapping_sub(8)
}

impl Registers {
    #[inline(always)]
    pub fn here() -> Self {
        let (instruction, stack, frame): (usize, usize, usize);
        // SAFETY: this only copies registers. The outputs are named so that none of them is rbp.
        unsafe {
            asm!(
                "lea rax, [rip]",
                "mov rcx, rsp",
                "mov rdx, rbp",
                out("rax") instruction,
                out("rcx") stack,
                out("rdx") frame,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { instruction, stack, frame }
    }

    #[inline(always)]
    pub fn caller(&self, rule: Rule, extent: &mut Extent) -> Option<Self> {
        let mut load = |base: usize, offset: isize| extent.word(base.wrapping_add_signed(offset));
        let (stack_offset, frame_offset) = (rule.stack_offset as isize, rule.frame_offset as isize);
        let stack = match rule.stack {
            CallerStack::Unknown | CallerStack::Inexpressible => return None,
            CallerStack::FromStackPointer => self.stack.wrapping_add_signed(stack_offset),
            CallerStack::FromFramePointer => self.frame.wrapping_add_signed(stack_offset),
            CallerStack::BehindFramePointer => load(self.frame, stack_offset)?,
        };
        let frame = match rule.frame {
            CallerFrame::Unchanged => self.frame,
            CallerFrame::BehindCallerStack => load(stack, frame_offset)?,
            CallerFrame::BehindFramePointer => load(self.frame, frame_offset)?,
        };
        let instruction = load(stack, -8)?;
        (stack > self.stack && instruction != 0).then_some(Self { instruction, stack, frame })
    }
}
