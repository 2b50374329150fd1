//! Finds the sizes of block that come and go fast and never pile up, so that fewer are sampled.
//!
//! A training loop passes gigabytes a second through a few sizes of tensor. Sampling those is most
//! of what gpumem costs, and shows nothing new. A leak raises the count of its size's live samples,
//! and a cache holds many at one callsite. Either sends that size back to the usual rate at once.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Weight;

/// Smaller blocks carry few bytes, and larger ones cost the program far more than a sample does.
const SIZES: Range<u64> = 4 << 10..1 << 20;
/// Four to each doubling.
const CLASSES: usize = 32;
/// A class is judged on a stretch of at least this long.
const WINDOW_NS: u64 = 250_000_000;
/// However fast it churns, it keeps at least about one sample in this time.
const SAMPLE_EVERY_NS: u64 = 10_000_000;
/// A sample stands for at most this part of the live heap, and at most these bytes.
const HEAP_PART: u64 = 64;
const LONGEST_STRIDE_BYTES: u64 = 4 << 20;
const SPARE_SAMPLES: u32 = 8;
/// A callsite that holds this many samples' worth is a pile, whose level thinning would blur.
const PILE_SAMPLES: u64 = 8;

/// For each class, the least that a sample is to stand for. Hooks read it without a lock.
#[derive(Debug, Default)]
pub struct Strides([AtomicU32; CLASSES]);

#[derive(Debug)]
pub struct Churn<'a> {
    strides: &'a Strides,
    classes: [Class; CLASSES],
}

#[derive(Clone, Copy, Debug, Default)]
struct Class {
    live_samples: u32,
    /// More live samples than this may be a leak.
    usual_samples: u32,
    /// When a sample last fell on a pile, and how often one has done so while thinned.
    piled_ns: Option<u64>,
    relapses: u32,
    window: Window,
}

#[derive(Clone, Copy, Debug, Default)]
struct Window {
    since_ns: u64,
    bytes: u64,
    most_samples: u32,
}

#[inline]
fn class_of(bytes: u64) -> Option<usize> {
    SIZES.contains(&bytes).then(|| {
        let octave = bytes.ilog2();
        (4 * u64::from(octave - SIZES.start.ilog2()) + (bytes >> (octave - 2)) % 4) as usize
    })
}

impl Strides {
    pub const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; CLASSES])
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|stride| stride.store(0, Relaxed));
    }

    #[inline]
    pub fn of(&self, block_bytes: u64) -> u64 {
        class_of(block_bytes).map_or(0, |class| self.0[class].load(Relaxed).into())
    }
}

impl<'a> Churn<'a> {
    pub fn new(strides: &'a Strides) -> Self {
        strides.clear();
        Self { strides, classes: Default::default() }
    }

    /// A class that has gone quiet might otherwise wait long for the sample that shows it.
    pub fn expire(&mut self, now_ns: u64) {
        for (Class { window, .. }, stride) in self.classes.iter_mut().zip(&self.strides.0) {
            if now_ns.saturating_sub(window.since_ns) >= 2 * WINDOW_NS {
                *window = Window { since_ns: now_ns, bytes: 0, ..*window };
                stride.store(0, Relaxed);
            }
        }
    }

    /// `site_bytes` and `heap_bytes` are what is live at the sample's callsite, and in all.
    #[inline]
    pub fn note_sample(&mut self, weight: Weight, now_ns: u64, site_bytes: u64, heap_bytes: u64) {
        let Some(index) = class_of(weight.block_bytes()) else { return };
        let Class { live_samples, usual_samples, piled_ns, relapses, window } =
            &mut self.classes[index];
        if site_bytes >= PILE_SAMPLES * weight.bytes {
            *piled_ns = Some(now_ns);
            *relapses += u32::from(weight.events > 1);
        }
        // The wait doubles, so that it comes to cover a pile that is seldom added to.
        let wait_ns = WINDOW_NS.saturating_mul(2u64.saturating_pow(*relapses + 1));
        let has_pile = piled_ns.is_some_and(|piled_ns| now_ns.saturating_sub(piled_ns) < wait_ns);
        *live_samples += 1;
        window.bytes += weight.bytes;
        window.most_samples = window.most_samples.max(*live_samples);
        let window_ns = now_ns.saturating_sub(window.since_ns);
        let stride_bytes = if live_samples > usual_samples || has_pile {
            *usual_samples = (*live_samples).max(*usual_samples);
            0
        } else if window_ns >= WINDOW_NS {
            // An old peak must not hide a new leak, and chance must not look like one.
            *usual_samples = (2 * window.most_samples + SPARE_SAMPLES).min(*usual_samples);
            let even_bytes = window.bytes / (window_ns / SAMPLE_EVERY_NS);
            even_bytes.min(heap_bytes / HEAP_PART).min(LONGEST_STRIDE_BYTES)
        } else {
            return;
        };
        *window = Window { since_ns: now_ns, ..Window::default() };
        self.strides.0[index].store(stride_bytes as u32, Relaxed);
    }

    #[inline]
    pub fn note_free(&mut self, weight: Weight) {
        if let Some(index) = class_of(weight.block_bytes()) {
            let live = &mut self.classes[index].live_samples;
            *live = live.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::Sampler;

    const MIB: u64 = 1 << 20;
    const BLOCK_BYTES: u64 = 256 << 10;

    struct Loop {
        samples: u64,
        kept_bytes: u64,
        kept_variance: f64,
    }

    /// 2,000 steps of 5 ms, each of 20 blocks. From `leak_from` on, one block a step is kept.
    fn run(seed: u64, heap_bytes: u64, block_bytes: u64, leak_from: u64) -> Loop {
        let (strides, mut random) = (Strides::new(), fastrand::Rng::with_seed(seed));
        let (mut churn, mut sampler) = (Churn::new(&strides), Sampler::default());
        let mut outcome = Loop { samples: 0, kept_bytes: 0, kept_variance: 0.0 };
        for step in 0..2000 {
            let mut passing = Vec::new();
            for index in 0..20 {
                let stride_bytes = strides.of(block_bytes);
                let weight = sampler.decide(block_bytes, 128 << 10, stride_bytes, || random.f64());
                let Some(weight) = weight else { continue };
                churn.note_sample(weight, step * 5_000_000, weight.bytes, heap_bytes);
                outcome.samples += 1;
                if index == 7 && step >= leak_from {
                    outcome.kept_bytes += weight.bytes;
                    outcome.kept_variance += f64::from(weight.variance);
                } else {
                    passing.push(weight);
                }
            }
            passing.into_iter().for_each(|weight| churn.note_free(weight));
        }
        outcome
    }

    #[test]
    fn only_middling_blocks_in_a_large_heap_are_thinned() {
        let samples = |heap_bytes, block_bytes| run(1, heap_bytes, block_bytes, u64::MAX).samples;
        assert!(samples(128 * MIB, BLOCK_BYTES) < 40_000 / 6);
        assert_eq!(samples(8 * MIB, BLOCK_BYTES), 40_000);
        assert_eq!(samples(1 << 40, MIB), 40_000);
    }

    #[test]
    fn a_cache_that_turns_over_slowly_is_soon_sampled_in_full() {
        let (strides, mut random) = (Strides::new(), fastrand::Rng::with_seed(3));
        let (mut churn, mut sampler, mut blurred) = (Churn::new(&strides), Sampler::default(), 0);
        // A block passes every millisecond, and every 3 s one goes into the cache.
        for ms in 0..3_000_000 {
            let (is_cached, stride_bytes) = (ms % 3000 == 0, strides.of(BLOCK_BYTES));
            blurred += u32::from(is_cached && stride_bytes > BLOCK_BYTES);
            if let Some(weight) = sampler.decide(BLOCK_BYTES, 0, stride_bytes, || random.f64()) {
                let site_bytes = if is_cached { 100 * MIB } else { weight.bytes };
                churn.note_sample(weight, ms * 1_000_000, site_bytes, 1 << 30);
                churn.note_free(weight);
            }
        }
        assert!((1..100).contains(&blurred), "{blurred} of 1,000");
    }

    #[test]
    fn a_leak_from_the_start_is_never_thinned() {
        let outcome = run(2, 1 << 40, BLOCK_BYTES, 0);
        assert_eq!((outcome.kept_bytes, outcome.kept_variance), (2000 * BLOCK_BYTES, 0.0));
    }

    #[test]
    fn a_late_leak_is_estimated_without_bias_and_soon_sampled_in_full() {
        let (runs, truth) = (100, (1000 * BLOCK_BYTES) as f64);
        let outcomes: Vec<_> =
            (0..runs).map(|seed| run(seed, 128 * MIB, BLOCK_BYTES, 1000)).collect();
        let miss: f64 = outcomes.iter().map(|outcome| outcome.kept_bytes as f64 - truth).sum();
        let variance: f64 = outcomes.iter().map(|outcome| outcome.kept_variance).sum();
        assert!(miss.abs() < 3.0 * variance.sqrt(), "off by {miss}");
        assert!((variance / runs as f64).sqrt() < truth / 25.0, "{variance}");
    }
}
