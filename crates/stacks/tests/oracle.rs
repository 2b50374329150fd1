//! The unwinder against libgcc's, by way of the backtrace crate.

mod common;

use gpumem_stacks::NativeStack;
use gpumem_sys::thread::ReentrancyGuard;

/// Stacks that share their outer frames follow each other, so the cache of the last one is in use.
#[test]
fn every_stack_is_libgccs() {
    let (inside, mut random) = (ReentrancyGuard::again(), fastrand::Rng::with_seed(1));
    for _ in 0..500 {
        let depth = random.u32(0..12);
        let (ours, theirs) = common::under(depth, random.u64(..), &mut || {
            let (mut stack, mut theirs) = (NativeStack::default(), Vec::new());
            common::capture(&inside, &mut stack);
            gpumem_sys::stack::trace(|address| {
                theirs.extend(address.checked_sub(1).map(|call| call as u64));
                true
            });
            // The two are asked from different places in this closure.
            (Vec::from_iter(stack.frames()[1..].iter().map(|frame| frame.address())), theirs)
        });
        assert!(ours.len() > depth as usize && theirs.ends_with(&ours), "{ours:x?}\n{theirs:x?}");
    }
}
