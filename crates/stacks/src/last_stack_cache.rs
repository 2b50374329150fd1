//! Each thread's last unwound stack. The next one usually has the same outer frames, and checking
//! their return addresses is much quicker than finding them again, one from another.

use gpumem_sys::cache;
use gpumem_sys::lock::{Guard, Lock};
use gpumem_sys::thread::Thread;

const MAX_STEPS: usize = 80;
const LAST_STACKS_BITS: u32 = 6;

/// They are not in the threads' own slots, which come out of stacks that may be tiny.
static LAST_STACKS: [Lock<LastStack>; 1 << LAST_STACKS_BITS] =
    [const { Lock::new(LastStack::EMPTY) }; 1 << LAST_STACKS_BITS];

#[derive(Clone, Copy)]
pub struct Step {
    /// Where the stack has the address at which this frame will be returned to, and that address.
    pub return_slot: usize,
    pub instruction: usize,
    /// The bits of its `NativeFrame`, or zero if it is not kept.
    pub frame: u64,
}

pub struct LastStack {
    /// The thread, and the generation of the address caches.
    owner: (usize, u64),
    /// Outermost first.
    steps: [Step; MAX_STEPS],
    count: usize,
}

impl LastStack {
    const EMPTY: Self = Self {
        owner: (0, 0),
        steps: [Step { return_slot: 0, instruction: 0, frame: 0 }; MAX_STEPS],
        count: 0,
    };

    /// The thread's last stack, cut back to the steps that `still_holds`. `None` if another has it.
    #[inline(always)]
    pub fn of(
        thread: &Thread,
        still_holds: impl Fn(&Step) -> bool,
    ) -> Option<Guard<'static, Self>> {
        let owner = (thread.id(), cache::generation());
        let mut cached = LAST_STACKS
            [owner.0.wrapping_mul(cache::SPREAD as usize) >> (usize::BITS - LAST_STACKS_BITS)]
            .try_lock()?;
        let count =
            if std::mem::replace(&mut cached.owner, owner) == owner { cached.count } else { 0 };
        cached.count = cached.steps[..count].iter().take_while(|step| still_holds(step)).count();
        Some(cached)
    }

    /// Drops the steps inside this frame. Returns whether the frame itself is the next one.
    #[inline(always)]
    pub fn meets(&mut self, return_slot: usize, instruction: usize) -> bool {
        while let Some(last) = self.steps[..self.count].last() {
            if last.return_slot >= return_slot {
                return (last.return_slot, last.instruction) == (return_slot, instruction);
            }
            self.count -= 1;
        }
        false
    }

    /// Innermost first.
    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps[..self.count].iter().rev()
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }

    /// Adds steps, given innermost first, inside those that it has.
    #[inline(always)]
    pub fn extend(&mut self, inner: &[Step]) {
        let room = self.steps[self.count..].iter_mut();
        self.count += room.zip(inner.iter().rev()).map(|(slot, step)| *slot = *step).count();
    }
}
