//! The moment at which the most is live.

use std::cmp::Reverse;
use std::ops::Range;

#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub moment: usize,
    pub bytes: u64,
}

/// Takes each buffer's life and bytes. Of equal peaks it gives the first.
pub fn peak(lives: impl Iterator<Item = (Range<usize>, u64)>) -> Peak {
    let mut changes = Vec::<i128>::new();
    for (life, bytes) in lives.filter(|(life, _)| !life.is_empty()) {
        changes.resize(changes.len().max(life.end + 1), 0);
        changes[life.start] += i128::from(bytes);
        changes[life.end] -= i128::from(bytes);
    }
    let levels = changes.into_iter().enumerate().scan(0, |level, (moment, change)| {
        *level += change;
        Some(Peak { moment, bytes: u64::try_from(*level).unwrap_or(u64::MAX) })
    });
    levels.max_by_key(|own| (own.bytes, Reverse(own.moment))).unwrap_or_default()
}
