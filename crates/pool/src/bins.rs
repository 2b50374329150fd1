//! Free spans, ordered by size and then by address.
//!
//! The choice of a span depends on which are free and not on the order in which they were freed,
//! so a step that repeats gets the same addresses each time. Size classes only keep the sets
//! small.

use std::collections::BTreeSet;

use crate::layout::SpanId;

const CLASSES: usize = u128::BITS as usize;
/// Each power of two is cut into `1 << STEP_BITS` classes.
const STEP_BITS: u32 = 2;
const MAX_LISTED: usize = 24;
const SMALLEST_LOG: u32 = crate::ALIGNMENT_BYTES.ilog2();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub bytes: u64,
    pub start: u64,
    pub span: SpanId,
}

#[derive(Default)]
pub struct Bins {
    /// A bit for each class that is not empty.
    occupied: u128,
    classes: Vec<Class>,
    pub bytes: u64,
}

/// A set that is usually a short list, and that takes O(log n) however long it gets.
#[derive(Default)]
struct Class {
    /// The smallest entries, largest first. It is empty only if `rest` is.
    first: Vec<Entry>,
    rest: BTreeSet<Entry>,
}

impl Class {
    #[inline]
    fn insert(&mut self, entry: Entry) {
        if !self.rest.is_empty() && entry > self.first[0] {
            self.rest.insert(entry);
            return;
        }
        let mut at = self.first.len();
        self.first.push(entry);
        while at > 0 && self.first[at - 1] < entry {
            self.first[at] = self.first[at - 1];
            at -= 1;
        }
        self.first[at] = entry;
        if self.first.len() > MAX_LISTED {
            self.rest.insert(self.first.remove(0));
        }
    }

    #[inline]
    fn remove(&mut self, entry: Entry) {
        match self.first.iter().rposition(|other| other.span == entry.span) {
            Some(at) if at + 1 == self.first.len() => self.first.truncate(at),
            Some(at) => drop(self.first.remove(at)),
            None => drop(self.rest.remove(&entry)),
        }
        if self.first.is_empty() && !self.rest.is_empty() {
            self.first.extend(self.rest.pop_first());
        }
    }

    #[inline]
    fn first_from(&self, least: Entry) -> Option<Entry> {
        let in_rest = || self.rest.range(least..).next();
        self.first.iter().rfind(|&&entry| entry >= least).or_else(in_rest).copied()
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = Entry> {
        self.first.iter().rev().chain(&self.rest).copied()
    }
}

fn class_of(bytes: u64) -> usize {
    let log = bytes.ilog2();
    let step = (bytes >> (log - STEP_BITS)) as u32 & ((1 << STEP_BITS) - 1);
    (((log - SMALLEST_LOG) << STEP_BITS | step) as usize).min(CLASSES - 1)
}

impl Bins {
    #[inline]
    pub fn insert(&mut self, entry: Entry) {
        let class = class_of(entry.bytes);
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, Class::default);
        }
        self.classes[class].insert(entry);
        self.occupied |= 1 << class;
        self.bytes += entry.bytes;
    }

    #[inline]
    pub fn remove(&mut self, entry: Entry) {
        let class = class_of(entry.bytes);
        self.classes[class].remove(entry);
        if self.classes[class].first.is_empty() {
            self.occupied &= !(1 << class);
        }
        self.bytes -= entry.bytes;
    }

    /// The smallest span that holds `bytes`, and of those the lowest.
    #[inline]
    pub fn best_fit(&self, bytes: u64) -> Option<Entry> {
        self.first_from(Entry { bytes, start: 0, span: SpanId(0) })
    }

    #[inline]
    pub fn next_best(&self, best: Entry) -> Option<Entry> {
        self.first_from(Entry { start: best.start + 1, ..best })
    }

    #[inline]
    fn first_from(&self, least: Entry) -> Option<Entry> {
        let class = class_of(least.bytes);
        let candidates = self.occupied >> class;
        if candidates & 1 != 0
            && let Some(entry) = self.classes[class].first_from(least)
        {
            return Some(entry);
        }
        let larger = Some(candidates & !1).filter(|&larger| larger != 0)?;
        self.classes[class + larger.trailing_zeros() as usize].first.last().copied()
    }

    pub fn largest(&self) -> Option<Entry> {
        self.classes[self.occupied.checked_ilog2()? as usize].iter().next_back()
    }

    /// The spans of about `bytes` or more, smallest first.
    pub fn from(&self, bytes: u64) -> impl Iterator<Item = Entry> {
        self.classes.iter().skip(class_of(bytes)).flat_map(Class::iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowded_classes_agree_with_one_ordered_set() {
        let (mut bins, mut all, mut random) =
            (Bins::default(), BTreeSet::new(), fastrand::Rng::with_seed(1));
        for number in 0..20_000 {
            let bytes = 512 * random.u64(60..100);
            let best = all.range(Entry { bytes, start: 0, span: SpanId(0) }..).next().copied();
            assert_eq!((bins.best_fit(bytes), bins.largest()), (best, all.last().copied()));
            // The sets fill and drain in turn.
            if random.u32(..10) < 3 + number / 2000 % 2 * 4 {
                let entry = Entry { bytes, start: random.u64(..), span: SpanId(number) };
                bins.insert(entry);
                all.insert(entry);
            } else if let Some(entry) =
                best.filter(|_| random.bool()).or(random.choice(&all).copied())
            {
                bins.remove(entry);
                all.remove(&entry);
            }
        }
    }
}
