//! Stacks of known depth in this program, and rules for them from its own tables.

use std::hint::black_box;

use gpumem_record::{ModuleId, NativeFrame};
use gpumem_stacks::NativeStack;
use gpumem_sys::arch::{Rule, Scratch};
use gpumem_sys::image::Image;
use gpumem_sys::thread::ReentrancyGuard;

/// Runs `work` under `depth` frames. The bits of `path` choose their sizes.
#[inline(never)]
pub fn under<T>(depth: u32, path: u64, work: &mut dyn FnMut() -> T) -> T {
    #[inline(never)]
    fn with_large_frame<T>(depth: u32, path: u64, work: &mut dyn FnMut() -> T) -> T {
        let room = black_box([0u8; 100]);
        black_box((under(depth, path, work), &room)).0
    }
    black_box(match (depth, path % 2) {
        (0, _) => work(),
        (_, 0) => under(depth - 1, path / 2, work),
        _ => with_large_frame(depth - 1, path / 2, work),
    })
}

/// Its frames have the addresses of their calls.
#[inline(always)]
pub fn capture(inside: &ReentrancyGuard, stack: &mut NativeStack) {
    stack.capture(inside, |address| {
        let rule = Rule::at(&Image::containing(address)?, address, &mut Scratch::new_in());
        Some((rule.unwrap_or(Rule::END), NativeFrame::new(ModuleId(1), address as u64)))
    });
}
