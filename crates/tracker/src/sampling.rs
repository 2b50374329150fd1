//! Each thread's sampler. Its countdown is the one that the heap hooks' fast path subtracts from.

use std::cell::Cell;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use gpumem_ledger::sampling::Sampler;
use gpumem_ledger::{Strides, Weight};
use gpumem_sys::{kernel, thread};

pub static STRIDES: Strides = Strides::new();

gpumem_sys::thread_state! {
    struct Sampling {
        beyond_bytes: Cell<u64>,
        random_state: Cell<u64>,
    }
}

/// Whether to record a block, and at what weight.
#[inline]
pub fn sample(bytes: usize, mean_bytes: u64, stride_bytes: u64) -> Option<Weight> {
    let (countdown, own) = (&thread::current().countdown_bytes, Sampling::current());
    let mut sampler = Sampler { countdown: countdown.take(), beyond: own.beyond_bytes.get() };
    let mut random = fastrand::Rng::with_seed(match own.random_state.get() {
        0 => seed(),
        state => state,
    });
    let weight = sampler.decide(bytes as u64, mean_bytes, stride_bytes, || random.f64());
    countdown.set(sampler.countdown);
    own.beyond_bytes.set(sampler.beyond);
    own.random_state.set(random.get_seed());
    weight
}

/// Sends every later block of this thread down the fast path.
pub fn stop() {
    thread::current().countdown_bytes.set(u64::MAX);
}

/// Sends the next block down the slow path, and draws from a new seed.
pub fn restart() {
    thread::current().countdown_bytes.take();
    Sampling::current().beyond_bytes.take();
    Sampling::current().random_state.take();
}

#[cold]
fn seed() -> u64 {
    FixedState::default().hash_one((kernel::clock_ns(), thread::current().id()))
}
