//! A counting filter over addresses. `free` reads one bit of it to learn, nearly always, that a
//! block is of no interest. It is changed only under the tracker's lock.

use std::arch::asm;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

const SLOTS: usize = 1 << 17;
/// A slot that reaches this count keeps it.
const STUCK: u8 = u8::MAX;

static COUNTS: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; SLOTS];
/// Which counts are not zero. It is small enough to stay in the processor's nearest cache.
static BITS: [AtomicU64; SLOTS / 64] = [const { AtomicU64::new(0) }; SLOTS / 64];

/// Neighbouring blocks share a cache line of the filter. The high bits spread page-aligned ones.
#[inline(always)]
fn slot(address: usize) -> usize {
    (mixed(address) >> 4) as usize % SLOTS
}

#[inline(always)]
fn mixed(address: usize) -> u32 {
    (address >> 17) as u32 ^ address as u32
}

/// The compiler's own test of a bit makes `free` longer and slower.
#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    let mixed = mixed(address);
    let word = BITS[(mixed >> 10) as usize % BITS.len()].load(Relaxed);
    // SAFETY: it only computes in registers.
    unsafe {
        asm!(
            "shr ecx, 4",
            "bt {word}, rcx",
            "jc {found}",
            word = in(reg) word,
            inout("ecx") mixed => _,
            found = label { return true },
            options(nomem, nostack),
        );
    }
    false
}

pub fn add(address: usize) {
    change(slot(address), |count| count.saturating_add(1));
}

pub fn remove(address: usize) {
    change(slot(address), |count| if count == STUCK { count } else { count.saturating_sub(1) });
}

fn change(slot: usize, to: impl FnOnce(u8) -> u8) {
    let (count, word, bit) = (to(COUNTS[slot].load(Relaxed)), &BITS[slot / 64], slot % 64);
    COUNTS[slot].store(count, Relaxed);
    word.store(word.load(Relaxed) & !(1 << bit) | u64::from(count != 0) << bit, Relaxed);
}
