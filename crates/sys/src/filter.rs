//! A counting filter over addresses. `free` reads one bit of it to learn, nearly always, that a
//! block is of no interest.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::arch;
use crate::fork::Child;
use crate::lock::Lock;

const SLOTS: usize = 1 << 17;
const SHARDS: usize = 64;
/// A slot that reaches this count keeps it.
const STUCK: u8 = u8::MAX;

static COUNTS: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; SLOTS];
/// Which counts are not zero. It is small enough to stay in the processor's nearest cache.
static BITS: [AtomicU64; SLOTS / 64] = [const { AtomicU64::new(0) }; SLOTS / 64];
/// A word of bits and its counts change under one of these.
static LOCKS: [Lock<()>; SHARDS] = [const { Lock::new(()) }; SHARDS];
static HOLDS_ALL: AtomicBool = AtomicBool::new(false);

/// Neighbouring blocks share a cache line of the filter. The high bits spread page-aligned ones.
#[inline(always)]
fn mixed(address: usize) -> u32 {
    (address >> 17) as u32 ^ address as u32
}

#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    let mixed = mixed(address);
    arch::has_bit(&BITS[(mixed >> 10) as usize % BITS.len()], mixed)
}

/// Makes it hold every address from now on, for when every block is recorded.
pub fn hold_all() {
    HOLDS_ALL.store(true, Relaxed);
    BITS.iter().for_each(|word| word.store(u64::MAX, Relaxed));
}

#[inline]
pub fn add(address: usize) {
    change(address, |count| count.saturating_add(1));
}

#[inline]
pub fn remove(address: usize) {
    change(address, |count| if count == STUCK { count } else { count.saturating_sub(1) });
}

pub fn start_in_child(child: &Child) {
    LOCKS.iter().for_each(|lock| lock.take_over(child));
}

#[inline(always)]
fn change(address: usize, to: impl FnOnce(u8) -> u8) {
    if !HOLDS_ALL.load(Relaxed) {
        change_count(address, to);
    }
}

fn change_count(address: usize, to: impl FnOnce(u8) -> u8) {
    let slot = (mixed(address) >> 4) as usize % SLOTS;
    let _guard = LOCKS[slot / 64 % SHARDS].lock();
    let (count, word, bit) = (to(COUNTS[slot].load(Relaxed)), &BITS[slot / 64], slot % 64);
    COUNTS[slot].store(count, Relaxed);
    word.store(word.load(Relaxed) & !(1 << bit) | u64::from(count != 0) << bit, Relaxed);
}
