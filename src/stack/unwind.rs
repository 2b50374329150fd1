//! The native unwinder. Once an address is cached, a step takes no lock and no system call.
//!
//! libgcc's unwinder cannot be used here: it calls `malloc` while it holds its own lock.

use std::arch::asm;

use gpumem_record::NativeFrame;

use super::cfi::{CallerFrame, CallerStack, Rule};
use crate::sys::cache::AddressCache;
use crate::sys::kernel::PAGE_BYTES;
use crate::sys::thread::{Inside, Thread};
use crate::sys::{loader, memory};

const MAX_FRAMES: usize = 64;
/// Pages this close to the known ones are taken for the same stack, and others for a fiber's.
const STACK_REACH_BYTES: usize = 1 << 20;

static STEPS: AddressCache<{ 1 << 14 }> = AddressCache::new();

/// The program's frames, innermost first, up to the interpreter's loop.
pub struct NativeStack {
    frames: [NativeFrame; MAX_FRAMES],
    depth: usize,
}

struct Registers {
    instruction: usize,
    stack: usize,
    frame: usize,
}

impl NativeStack {
    /// `describe` is asked about addresses that are not cached.
    #[inline(always)]
    pub fn capture(
        inside: &Inside,
        mut describe: impl FnMut(usize) -> Option<(Rule, NativeFrame)>,
    ) -> Self {
        let mut stack = Self { frames: [NativeFrame::default(); MAX_FRAMES], depth: 0 };
        let mut registers = Some(Registers::here());
        while let Some(now) = registers
            && let Some(slot) = stack.frames.get_mut(stack.depth)
        {
            // One byte back is inside the call, and so on the right line and in the right function.
            let call = now.instruction.wrapping_sub(1);
            let find = || describe(call).map(|(rule, frame)| [rule.pack(), frame.to_bits()]);
            let Some([rule, frame]) = STEPS.get(call as u64, find) else { break };
            if frame != 0 && !loader::is_own(call) {
                *slot = NativeFrame::from_bits(frame);
                stack.depth += 1;
            }
            registers = now.caller(Rule::unpack(rule), inside.thread);
        }
        stack
    }

    pub fn frames(&self) -> &[NativeFrame] {
        self.frames.get(..self.depth).unwrap_or_default()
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
    fn caller(&self, rule: Rule, thread: &Thread) -> Option<Self> {
        let load =
            |base: usize, offset: isize| stack_word(thread, base.wrapping_add_signed(offset));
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

/// Reads a word of the stack. Unwind tables can be wrong, so a new page is tried by the kernel
/// first.
#[inline(always)]
fn stack_word(thread: &Thread, address: usize) -> Option<usize> {
    let page = address & !(PAGE_BYTES - 1);
    let [lowest, highest] = thread.stack_pages.get();
    let known = lowest != 0 && (lowest..=highest).contains(&page);
    // SAFETY: an aligned word lies on one page, and that page is readable.
    (address.is_multiple_of(8) && (known || admit(thread, page)))
        .then(|| unsafe { memory::read(address) })
}

#[cold]
fn admit(thread: &Thread, page: usize) -> bool {
    let readable = memory::is_readable(page);
    if readable {
        let [lowest, highest] = thread.stack_pages.get();
        let near =
            lowest != 0 && page.abs_diff(lowest).min(page.abs_diff(highest)) < STACK_REACH_BYTES;
        thread.stack_pages.set(if near {
            [lowest.min(page), highest.max(page)]
        } else {
            [page; 2]
        });
    }
    readable
}
