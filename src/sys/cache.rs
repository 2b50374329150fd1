//! A lock-free cache of facts about code addresses.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Part of every check word, so that changing it empties every cache.
static GENERATION: AtomicU64 = AtomicU64::new(SPREAD);

/// Maps a key to two words. A third word checks all three, so a torn entry reads as a miss.
pub struct AddressCache<const SLOTS: usize>([[AtomicU64; 3]; SLOTS]);

/// Empties every cache, for when addresses may have changed their meaning.
pub fn forget_all() {
    GENERATION.fetch_add(SPREAD, Release);
}

#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Acquire)
}

impl<const SLOTS: usize> AddressCache<SLOTS> {
    pub const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 3] }; SLOTS])
    }

    /// Looks a key up. On a miss it keeps what `find` returns.
    #[inline(always)]
    pub fn get(&self, key: u64, find: impl FnOnce() -> Option<[u64; 2]>) -> Option<[u64; 2]> {
        let spread = key.wrapping_mul(SPREAD);
        let [check, first, second] = &self.0[(spread >> 40) as usize % SLOTS];
        let salt = spread ^ generation();
        let seal = |[a, b]: [u64; 2]| salt ^ a.wrapping_mul(SPREAD).rotate_left(32) ^ b;
        let cached = [first.load(Relaxed), second.load(Relaxed)];
        if check.load(Relaxed) == seal(cached) {
            return Some(cached);
        }
        let found = find()?;
        first.store(found[0], Relaxed);
        second.store(found[1], Relaxed);
        check.store(seal(found), Relaxed);
        Some(found)
    }
}
