//! Which addresses are anonymous memory, and which may become so. The limit keeps this table
//! itself, but reservations are listed without a limit too.

use std::ops::Range;

use gpumem_ledger::Mappings;
use gpumem_sys::fork::{self, Child};
use gpumem_sys::lock::Lock;
use gpumem_sys::own_heap;
use gpumem_sys::thread::ReentrancyGuard;

static RANGES: Lock<Option<Ranges>> = Lock::new(None);

#[derive(Default)]
struct Ranges {
    counted: Mappings,
    /// Anonymous mappings that have never allowed access.
    reserved: Mappings,
}

/// `counted_bytes` were counted when they were admitted, and the table has them afterwards.
fn change<T>(
    _: &ReentrancyGuard,
    counted_bytes: i64,
    work: impl FnOnce(&mut Ranges) -> T,
) -> Option<T> {
    (fork::is_claimed() && own_heap::can_shrink()).then_some(())?;
    RANGES.with(|ranges| {
        let ranges = ranges.get_or_insert_default();
        let result = work(ranges);
        super::note_mapped(ranges.counted.bytes(), counted_bytes);
        result
    })
}

pub(super) fn start_in_child(child: &Child) {
    RANGES.start_afresh(child, None);
}

/// Whether there is a limit, and it could not list another mapping.
pub fn is_full(_: &ReentrancyGuard) -> bool {
    super::is_on() && crate::limits::must_refuse_blindly()
}

pub fn has_reserved(_: &ReentrancyGuard, range: Range<u64>) -> bool {
    RANGES.with(|own| own.as_ref().is_some_and(|own| own.reserved.bytes_in(range) > 0))
        == Some(true)
}

pub fn counted_bytes_in(inside: &ReentrancyGuard, range: Range<u64>) -> u64 {
    change(inside, 0, |own| own.counted.bytes_in(range)).unwrap_or(0)
}

pub fn reserved_in(inside: &ReentrancyGuard, range: Range<u64>) -> Vec<Range<u64>> {
    change(inside, 0, |own| own.reserved.within(range)).unwrap_or_default()
}

/// Forgets a range, and returns the parts of it that were counted. If they are `held`, they stay counted
/// as if they had just been admitted.
pub fn remove(inside: &ReentrancyGuard, range: Range<u64>, held: bool) -> Vec<Range<u64>> {
    let held_bytes = if held { counted_bytes_in(inside, range.clone()) } else { 0 };
    change(inside, -(held_bytes as i64), |own| own.cut(range)).unwrap_or_default()
}

pub fn reserve(inside: &ReentrancyGuard, range: Range<u64>) {
    change(inside, 0, |own| {
        own.cut(range.clone());
        if own_heap::can_grow() {
            own.reserved.insert(range, None);
        }
    });
}

/// If the table has no room for a mapping, what was counted for it counts for good.
pub fn add(inside: &ReentrancyGuard, range: Range<u64>, counted_bytes: i64) {
    change(inside, counted_bytes, |own| {
        own.cut(range.clone());
        if super::is_on() {
            own.counted.insert(range, None);
        }
    });
}

impl Ranges {
    fn cut(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        self.reserved.cut(range.clone(), |_, _| {});
        self.counted.cut(range, |part, _| parts.push(part));
        parts
    }
}
