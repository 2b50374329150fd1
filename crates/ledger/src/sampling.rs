//! Sampling by bytes, without bias.
//!
//! Sample points fall on the stream of allocated bytes as a Poisson process. A block of `size`
//! bytes holds one with probability `p = 1 - exp(-size / mean)`, and then counts as `size / p`.
//! Blocks of the mean size or more are always recorded, at their own size.
//!
//! A block that would count as less than its [stride](crate::Strides) is kept only so often that it
//! counts as the stride, which leaves its expected weight as it was.

/// What one recorded block stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    pub bytes: u64,
    pub blocks: f32,
    /// Its share of the variance of any sum it is part of, in square bytes.
    pub variance: f32,
    /// The samples that the usual rate would have taken for it. They measure the work done.
    pub events: u32,
}

impl Weight {
    pub fn exact(bytes: u64) -> Self {
        Self { bytes, blocks: 1.0, variance: 0.0, events: 1 }
    }

    /// The size of the block itself, which for a sampled one is only near.
    #[inline]
    pub fn block_bytes(self) -> u64 {
        match self.blocks {
            1.0 => self.bytes,
            blocks => (self.bytes as f64 / f64::from(blocks) + 0.5) as u64,
        }
    }

    /// A block that is recorded so seldom that it counts as `bytes`.
    fn sampled(size: u64, bytes: f64, events: u32) -> Self {
        Self {
            bytes: (bytes + 0.5) as u64,
            blocks: (bytes / size as f64) as f32,
            variance: (bytes * (bytes - size as f64)) as f32,
            events,
        }
    }
}

/// One thread's distance to its next sample point. All zeros is a valid start.
///
/// The hook's fast path subtracts from `countdown` any size below it, and calls
/// [`Sampler::decide`] for the rest. `countdown` never exceeds the mean, so that one comparison
/// catches both a sample point and a large block.
#[derive(Debug, Default)]
pub struct Sampler {
    pub countdown: u64,
    /// The part of the distance that is not in `countdown`.
    pub beyond: u64,
}

impl Sampler {
    /// Whether to record a block, and at what weight. `uniform` draws from `[0, 1)`.
    #[inline]
    pub fn decide(
        &mut self,
        size: u64,
        mean_bytes: u64,
        stride_bytes: u64,
        mut uniform: impl FnMut() -> f64,
    ) -> Option<Weight> {
        let is_large = size >= mean_bytes;
        if is_large && size >= stride_bytes {
            return Some(Weight::exact(size));
        }
        (is_large || self.advance(size, mean_bytes, &mut uniform)).then_some(())?;
        let (stride, bar) = (stride_bytes as f64, uniform() * stride_bytes as f64);
        // No block counts as more than this, so most that are thinned out need no exponential.
        (bar < size.saturating_add(mean_bytes) as f64).then_some(())?;
        let chance = if is_large { 1.0 } else { -(-(size as f64) / mean_bytes as f64).exp_m1() };
        let bytes = size as f64 / chance;
        let thinned = bytes.max(stride);
        (bar < bytes).then(|| Weight::sampled(size, thinned, (thinned / bytes + uniform()) as u32))
    }

    /// Returns whether the block holds a sample point.
    #[inline]
    fn advance(&mut self, size: u64, mean_bytes: u64, mut uniform: impl FnMut() -> f64) -> bool {
        let mut draw = || (-(1.0 - uniform()).ln() * mean_bytes as f64) as u64 + 1;
        let distance = match self.countdown.saturating_add(self.beyond) {
            0 => draw(),
            distance => distance,
        };
        let hit = size >= distance;
        let distance = if hit { draw() } else { distance - size };
        self.countdown = distance.min(mean_bytes);
        self.beyond = distance - self.countdown;
        hit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEAN: u64 = 4096;

    /// Allocates `sizes` in turn as the hook would, and returns the estimate and variance for each.
    fn estimate(
        sizes: &[u64],
        stride: u64,
        rounds: u64,
        rng: &mut fastrand::Rng,
    ) -> Vec<(f64, f64)> {
        let mut sampler = Sampler::default();
        let mut sums = vec![(0.0, 0.0); sizes.len()];
        for _ in 0..rounds {
            for (&size, sum) in sizes.iter().zip(&mut sums) {
                if size < sampler.countdown {
                    sampler.countdown -= size;
                } else if let Some(weight) = sampler.decide(size, MEAN, stride, || rng.f64()) {
                    *sum = (sum.0 + weight.bytes as f64, sum.1 + f64::from(weight.variance));
                }
            }
        }
        sums
    }

    #[test]
    fn no_size_is_favoured_even_when_the_pattern_repeats_with_the_mean() {
        let (sizes, rounds) = ([16, 80, 1000, 3000, 4096], 200_000);
        for stride in [0, MEAN + 500, 10 * MEAN] {
            let sums = estimate(&sizes, stride, rounds, &mut fastrand::Rng::with_seed(1));
            for (size, (bytes, variance)) in sizes.into_iter().zip(sums) {
                let miss = (bytes - (size * rounds) as f64).abs();
                assert!(miss <= 3.0 * variance.sqrt(), "{size} by {stride}: off by {miss}");
            }
        }
    }

    #[test]
    fn short_lived_threads_are_unbiased_and_the_variance_is_the_real_one() {
        let (mut rng, trials) = (fastrand::Rng::with_seed(2), 20_000.0);
        let runs: Vec<_> =
            (0..trials as u32).map(|_| estimate(&[100], 0, 10, &mut rng)[0]).collect();
        let mean = runs.iter().map(|run| run.0).sum::<f64>() / trials;
        let observed = runs.iter().map(|run| (run.0 - 1000.0).powi(2)).sum::<f64>() / trials;
        let stated = runs.iter().map(|run| run.1).sum::<f64>() / trials;
        assert!((mean - 1000.0).abs() < 45.0, "{mean}");
        assert!((observed / stated - 1.0).abs() < 0.1, "{observed} against {stated}");
    }

    #[test]
    fn a_mean_of_zero_records_everything() {
        assert_eq!(Sampler::default().decide(0, 0, 0, || 0.5), Some(Weight::exact(0)));
    }
}
