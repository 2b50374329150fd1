//! Sampling by bytes, without bias.
//!
//! Sample points fall on the stream of allocated bytes as a Poisson process. A block of `size`
//! bytes holds one with probability `p = 1 - exp(-size / mean)`, and then counts as `size / p`.
//! Blocks of the mean size or more are always recorded, at their own size.

/// What one recorded block stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    pub bytes: u64,
    pub blocks: f32,
    /// Its share of the variance of any sum it is part of, in square bytes.
    pub variance: f32,
}

impl Weight {
    pub fn exact(bytes: u64) -> Self {
        Self { bytes, blocks: 1.0, variance: 0.0 }
    }

    /// The size of the block itself, which for a sampled one is only near.
    pub fn block_bytes(self) -> u64 {
        (self.bytes as f64 / f64::from(self.blocks)).round() as u64
    }

    fn sampled(size: u64, mean_bytes: u64) -> Self {
        let chance = -(-(size as f64) / mean_bytes as f64).exp_m1();
        let bytes = size as f64 / chance;
        Self {
            bytes: bytes.round() as u64,
            blocks: chance.recip() as f32,
            variance: (bytes * bytes * (1.0 - chance)) as f32,
        }
    }
}

/// One thread's distance to its next sample point. All zeros is a valid start.
///
/// The hook's fast path subtracts from `countdown` any size below it, and calls
/// [`Sampler::decide`] for the rest. `countdown` never exceeds the mean, so that one comparison
/// catches both a sample point and a large block.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Sampler {
    pub countdown: u64,
    /// The part of the distance that is not in `countdown`.
    beyond: u64,
}

impl Sampler {
    /// Whether to record a block, and at what weight. `uniform` draws from `[0, 1)`.
    pub fn decide(
        &mut self,
        size: u64,
        mean_bytes: u64,
        mut uniform: impl FnMut() -> f64,
    ) -> Option<Weight> {
        if size >= mean_bytes {
            return Some(Weight::exact(size));
        }
        let mut draw = || (-(1.0 - uniform()).ln() * mean_bytes as f64) as u64 + 1;
        let distance = match self.countdown.saturating_add(self.beyond) {
            0 => draw(),
            distance => distance,
        };
        let hit = size >= distance;
        let distance = if hit { draw() } else { distance - size };
        self.countdown = distance.min(mean_bytes);
        self.beyond = distance - self.countdown;
        hit.then(|| Weight::sampled(size, mean_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEAN: u64 = 4096;

    /// Allocates `sizes` in turn as the hook would, and returns the estimate and variance for each.
    fn estimate(sizes: &[u64], rounds: u64, rng: &mut fastrand::Rng) -> Vec<(f64, f64)> {
        let mut sampler = Sampler::default();
        let mut sums = vec![(0.0, 0.0); sizes.len()];
        for _ in 0..rounds {
            for (&size, sum) in sizes.iter().zip(&mut sums) {
                if size < sampler.countdown {
                    sampler.countdown -= size;
                } else if let Some(weight) = sampler.decide(size, MEAN, || rng.f64()) {
                    *sum = (sum.0 + weight.bytes as f64, sum.1 + f64::from(weight.variance));
                }
            }
        }
        sums
    }

    #[test]
    fn no_size_is_favoured_even_when_the_pattern_repeats_with_the_mean() {
        let (sizes, rounds) = ([16, 80, 1000, 3000, 4096], 200_000);
        let sums = estimate(&sizes, rounds, &mut fastrand::Rng::with_seed(1));
        for (size, (bytes, variance)) in sizes.into_iter().zip(sums) {
            let miss = (bytes - (size * rounds) as f64).abs();
            assert!(miss <= 3.0 * variance.sqrt(), "{size}: off by {miss}");
        }
    }

    #[test]
    fn short_lived_threads_are_unbiased_and_the_variance_is_the_real_one() {
        let (mut rng, trials) = (fastrand::Rng::with_seed(2), 20_000.0);
        let runs: Vec<_> = (0..trials as u32).map(|_| estimate(&[100], 10, &mut rng)[0]).collect();
        let mean = runs.iter().map(|run| run.0).sum::<f64>() / trials;
        let observed = runs.iter().map(|run| (run.0 - 1000.0).powi(2)).sum::<f64>() / trials;
        let stated = runs.iter().map(|run| run.1).sum::<f64>() / trials;
        assert!((mean - 1000.0).abs() < 45.0, "{mean}");
        assert!((observed / stated - 1.0).abs() < 0.1, "{observed} against {stated}");
    }

    #[test]
    fn a_mean_of_zero_records_everything() {
        assert_eq!(Sampler::default().decide(0, 0, || 0.5), Some(Weight::exact(0)));
    }
}
