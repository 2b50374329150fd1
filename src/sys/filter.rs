//! A counting filter over addresses. `free` reads one byte of it to learn, nearly always, that a
//! block is of no interest.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 1 << 17;
/// A slot that reaches this count keeps it.
const STUCK: u8 = u8::MAX;

static COUNTS: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; SLOTS];

/// Neighbouring blocks share a cache line of the filter. The high bits spread page-aligned ones.
#[inline(always)]
fn slot(address: usize) -> &'static AtomicU8 {
    &COUNTS[((address >> 4) ^ (address >> 21)) % SLOTS]
}

#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    slot(address).load(Relaxed) != 0
}

pub fn add(address: usize) {
    let _ = slot(address).fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
}

pub fn remove(address: usize) {
    let fewer = |count: u8| count.checked_sub(1).filter(|_| count != STUCK);
    let _ = slot(address).fetch_update(Relaxed, Relaxed, fewer);
}
