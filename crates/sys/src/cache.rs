//! A lock-free cache of facts about code.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Part of every check word, so that changing it empties every cache.
static GENERATION: AtomicU64 = AtomicU64::new(SPREAD);

/// Maps a key to two words. A third word checks all three, so a torn entry reads as a miss.
pub struct AddressCache<const SETS: usize>([Set; SETS]);

/// Two entries in one cache line, the newer first. With one, two busy keys could keep evicting each
/// other.
#[repr(align(64))]
struct Set([[AtomicU64; 3]; 2]);

/// Empties every cache, for when addresses may have changed their meaning.
pub fn forget_all() {
    GENERATION.fetch_add(SPREAD, Release);
}

#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Acquire)
}

impl<const SETS: usize> AddressCache<SETS> {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self([const { Set([const { [const { AtomicU64::new(0) }; 3] }; 2]) }; SETS])
    }

    /// Looks a key up. On a miss it keeps what `find` returns.
    #[inline(always)]
    pub fn get(&self, key: u64, find: impl FnOnce() -> Option<[u64; 2]>) -> Option<[u64; 2]> {
        let (set, salt) = self.set_of(key);
        set.get(salt).or_else(|| set.add(salt, find))
    }

    #[inline(always)]
    pub fn peek(&self, key: u64) -> Option<[u64; 2]> {
        let (set, salt) = self.set_of(key);
        set.get(salt)
    }

    /// The newer entry is looked at first, so it hides an older one of the same key.
    pub fn put(&self, key: u64, words: [u64; 2]) {
        let (set, salt) = self.set_of(key);
        set.add(salt, || Some(words));
    }

    #[inline(always)]
    fn set_of(&self, key: u64) -> (&Set, u64) {
        let spread = key.wrapping_mul(SPREAD);
        (&self.0[(spread >> 40) as usize % SETS], spread ^ generation())
    }
}

impl Set {
    #[inline(always)]
    fn get(&self, salt: u64) -> Option<[u64; 2]> {
        let valid = |entry| {
            let [check, a, b] = load(entry);
            (check == seal(salt, [a, b])).then_some([a, b])
        };
        valid(&self.0[0]).or_else(|| valid(&self.0[1]))
    }

    #[cold]
    #[inline(never)]
    fn add(&self, salt: u64, find: impl FnOnce() -> Option<[u64; 2]>) -> Option<[u64; 2]> {
        let [a, b] = find()?;
        let words = [[seal(salt, [a, b]), a, b], load(&self.0[0])];
        for (place, &word) in self.0.as_flattened().iter().zip(words.as_flattened()) {
            place.store(word, Relaxed);
        }
        Some([a, b])
    }
}

#[inline(always)]
fn load(entry: &[AtomicU64; 3]) -> [u64; 3] {
    entry.each_ref().map(|word| word.load(Relaxed))
}

#[inline(always)]
fn seal(salt: u64, [a, b]: [u64; 2]) -> u64 {
    salt ^ a.wrapping_mul(SPREAD).rotate_left(32) ^ b
}
