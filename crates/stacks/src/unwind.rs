//! The native unwinder. Once an address is cached, a step takes no lock and no system call.
//!
//! libgcc's unwinder cannot be used under a heap hook: it calls `malloc` while it holds its own lock.

use arrayvec::ArrayVec;
use gpumem_record::NativeFrame;
use gpumem_sys::arch::{self, Registers, Rule};
use gpumem_sys::cache::AddressCache;
use gpumem_sys::extent::{self, Extent};
use gpumem_sys::thread::ReentrancyGuard;

use crate::last_stack_cache::{LastStack, Step};

const MAX_FRAMES: usize = 64;
/// These are kept on the thread's own stack.
const MAX_FRESH_STEPS: usize = 56;

static STEPS: AddressCache<{ 1 << 13 }> = AddressCache::new();

/// The program's frames, innermost first, up to the interpreter's loop.
pub struct NativeStack {
    frames: ArrayVec<NativeFrame, MAX_FRAMES>,
    /// It ends early, at a frame whose rule this unwinder cannot follow.
    is_cut_short: bool,
}

impl Default for NativeStack {
    #[inline(always)]
    fn default() -> Self {
        Self { frames: ArrayVec::new(), is_cut_short: false }
    }
}

impl NativeStack {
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
            extent::own_word(thread, step.return_slot).map(arch::code_address)
                == Some(step.instruction)
        };
        let (mut cached, mut fresh) =
            (LastStack::of(thread, still_holds), ArrayVec::<Step, MAX_FRESH_STEPS>::new());
        let (mut registers, mut has_met, mut is_kept) = (Some(Registers::here()), false, true);
        while let Some(now) = registers {
            has_met = cached
                .as_mut()
                .is_some_and(|cached| cached.meets(now.return_slot, now.instruction));
            if has_met || self.frames.is_full() {
                is_kept &= has_met;
                break;
            }
            let Some([rule, frame]) = look_up(now.instruction, &mut describe) else {
                is_kept = false;
                break;
            };
            let step = Step { return_slot: now.return_slot, instruction: now.instruction, frame };
            self.push(&step);
            is_kept &= fresh.try_push(step).is_ok();
            // With a branch for the usual rule, the processor need not wait for the cache to say so.
            registers = if rule == Rule::USUAL.pack() {
                now.caller(Rule::USUAL, &mut extent)
            } else {
                self.is_cut_short = rule == Rule::INEXPRESSIBLE.pack();
                is_kept &= !self.is_cut_short;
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

    /// If the capture was cut short, repeats it with libgcc's unwinder. It is not for a heap hook.
    #[inline]
    pub fn complete(&mut self, mut describe: impl FnMut(usize) -> Option<(Rule, NativeFrame)>) {
        if self.is_cut_short {
            let mut whole = Self::default();
            gpumem_sys::stack::trace(|instruction| {
                look_up(instruction, &mut describe).is_some_and(|[rule, frame]| {
                    whole.push(&Step { return_slot: 0, instruction, frame });
                    rule != Rule::END.pack() && !whole.frames.is_full()
                })
            });
            if whole.frames.len() > self.frames.len() {
                *self = whole;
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

/// The packed rule and frame for a return address.
#[inline(always)]
fn look_up(
    return_address: usize,
    describe: &mut impl FnMut(usize) -> Option<(Rule, NativeFrame)>,
) -> Option<[u64; 2]> {
    // One byte back is inside the call, and so on the right line and in the right function.
    let call = return_address.wrapping_sub(1);
    STEPS.get(call as u64, || describe(call).map(|(rule, frame)| [rule.pack(), frame.to_bits()]))
}
