//! The native unwinder. Once an address is cached, a step takes no lock and no system call.
//!
//! libgcc's unwinder cannot be used here: it calls `malloc` while it holds its own lock.

use std::arch::asm;

use arrayvec::ArrayVec;
use gpumem_record::NativeFrame;

use super::cfi::{CallerFrame, CallerStack, Rule};
use super::extent::{self, Extent};
use super::last_stack_cache::{LastStack, Step};
use crate::sys::cache::AddressCache;
use crate::sys::thread::ReentrancyGuard;
use crate::sys::{loader, memory};

const MAX_FRAMES: usize = 64;
/// These are kept on the thread's own stack.
const MAX_FRESH_STEPS: usize = 56;

static STEPS: AddressCache<{ 1 << 13 }> = AddressCache::new();

/// The program's frames, innermost first, up to the interpreter's loop.
pub struct NativeStack {
    frames: ArrayVec<NativeFrame, MAX_FRAMES>,
}

struct Registers {
    instruction: usize,
    stack: usize,
    frame: usize,
}

impl NativeStack {
    pub const EMPTY: Self = Self { frames: ArrayVec::new_const() };

    /// Fills an empty stack, which is too large to be moved cheaply. `describe` is asked about
    /// addresses that are not cached.
    #[inline(always)]
    pub fn capture(
        &mut self,
        inside: &ReentrancyGuard,
        mut describe: impl FnMut(usize) -> Option<(Rule, NativeFrame)>,
    ) {
        let (thread, mut extent) = (inside.thread, Extent::new(inside.thread));
        let still_holds = |step: &Step| {
            let slot = step.stack.wrapping_sub(8);
            // SAFETY: an aligned word was read there before, and its page is known to be readable.
            extent::is_own(thread, slot)
                && unsafe { memory::read::<usize>(slot) } == step.instruction
        };
        let (mut cached, mut fresh) =
            (LastStack::of(thread, still_holds), ArrayVec::<Step, MAX_FRESH_STEPS>::new());
        let (mut registers, mut has_met, mut is_kept) = (Some(Registers::here()), false, true);
        while let Some(now) = registers {
            has_met =
                cached.as_mut().is_some_and(|cached| cached.meets(now.stack, now.instruction));
            if has_met || self.frames.is_full() {
                is_kept &= has_met;
                break;
            }
            // One byte back is inside the call, and so on the right line and in the right function.
            let call = now.instruction.wrapping_sub(1);
            let find = || describe(call).map(|(rule, frame)| [rule.pack(), frame.to_bits()]);
            let Some([rule, frame]) = STEPS.get(call as u64, find) else {
                is_kept = false;
                break;
            };
            let step = Step {
                stack: now.stack,
                instruction: now.instruction,
                frame: if loader::is_own(call) { 0 } else { frame },
            };
            self.push(&step);
            is_kept &= fresh.try_push(step).is_ok();
            // With a branch for the usual rule, the processor need not wait for the cache to say so.
            registers = if rule == Rule::USUAL.pack() {
                now.caller(Rule::USUAL, &mut extent)
            } else {
                now.caller(Rule::unpack(rule), &mut extent)
            };
        }
        if let Some(cached) = &mut cached {
            if !has_met {
                cached.clear();
            }
            cached.steps().for_each(|step| self.push(step));
            // A cached stack must reach the outermost frame.
            if is_kept {
                cached.extend(&fresh);
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, step: &Step) {
        if step.frame != 0 {
            let _ = self.frames.try_push(NativeFrame::from_bits(step.frame));
        }
    }

    #[inline]
    pub fn frames(&self) -> &[NativeFrame] {
        &self.frames
    }
}

impl Registers {
    #[inline(always)]
    fn here() -> Self {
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
    fn caller(&self, rule: Rule, extent: &mut Extent) -> Option<Self> {
        let mut load = |base: usize, offset: isize| extent.word(base.wrapping_add_signed(offset));
        let (stack_offset, frame_offset) = (rule.stack_offset as isize, rule.frame_offset as isize);
        let stack = match rule.stack {
            CallerStack::Unknown => return None,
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
