//! The stretches of a run that are judged, and how progress through each is measured.

use gpumem_record::{Period, StepSource};

use super::MIN_REPEATS;
use crate::series::Axis;

/// Without steps to tell, this share of a run is taken to be warm-up.
const WARM_UP_SHARE: f64 = 0.05;

pub(crate) struct Phase {
    /// The first period after warm-up.
    pub first: usize,
    /// How far through the phase each of the run's periods ends, from 0 to 1.
    pub(super) ends: Vec<f64>,
    pub(super) share_of_run: f64,
    /// How long the loop may have run before `first`, as a share of the phase.
    pub(super) lead: f64,
}

impl Phase {
    /// The first is the main one. A training loop is measured in steps, which neither a busy
    /// machine nor a cache that speeds it up can distort. What comes before its second step is
    /// loading and tracing, and what follows its last is judged by itself.
    pub fn all(periods: &[Period], source: Option<StepSource>) -> Vec<Self> {
        let axis = Axis::new(periods);
        let step = |period: &Period| source.map_or(0, |source| period.steps[source as usize]);
        let steps = periods.iter().map(step).max().unwrap_or(0);
        let first_with = |number| periods.iter().position(|period| step(period) >= number);
        // A step is counted as it begins.
        let after_last = first_with(steps).map_or(0, |period| period + 1);
        if steps < MIN_REPEATS as u64 {
            let warm = axis.period_at(WARM_UP_SHARE) + 1;
            let all = Self::along(&axis, if steps > 0 { after_last.max(warm) } else { warm });
            let lead = if steps > 0 { 0.0 } else { 1.0 / all.share_of_run - 1.0 };
            return vec![Self { lead, ..all }];
        }
        let first = first_with(2).unwrap_or(0);
        let by_steps = Self { lead: 1.0 / steps as f64, ..Self::counting(periods, first, step) };
        // A last evaluation may take more steps than the training did, but it adds no epoch.
        let has_epochs = periods.iter().any(|period| period.epochs >= MIN_REPEATS as u64);
        let by_epochs = has_epochs.then(|| Self::counting(periods, first, |period| period.epochs));
        [by_steps, Self::along(&axis, after_last)].into_iter().chain(by_epochs).collect()
    }

    fn counting(periods: &[Period], first: usize, count: impl Fn(&Period) -> u64) -> Self {
        let all = periods.iter().map(&count).max().unwrap_or(0);
        let ends = periods.iter().scan(0, |most, period| {
            *most = count(period).max(*most);
            Some(*most as f64 / all as f64)
        });
        Self { first, ends: ends.collect(), share_of_run: 1.0, lead: 0.0 }
    }

    fn along(axis: &Axis, first: usize) -> Self {
        let (first, periods) = (first.min(axis.periods()), 0..axis.periods());
        let rest = axis.since(first);
        Self {
            first,
            lead: 0.0,
            ends: periods.map(|period| rest.end_of(period)).collect(),
            share_of_run: (first..axis.periods()).map(|period| axis.share_of(period)).sum(),
        }
    }

    /// The first period that ends after a share of the phase.
    pub(super) fn period_at(&self, share: f64) -> usize {
        self.ends.partition_point(|&end| end <= share).min(self.ends.len().saturating_sub(1))
    }
}
