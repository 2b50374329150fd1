//! Live bytes along the run's axis.

use gpumem_record::{Period, Point};

/// Time has its full half of the say in the axis once a run has been busy for this long. In a
/// shorter one, a single page fault or context switch would distort it.
const TIMED_RUN_NS: f64 = 5e9;

/// Where each period ends, as a share of the run from 0 to 1. It blends work done with time spent.
pub(crate) struct Axis(Vec<f64>);

/// One point for every period.
#[derive(Clone)]
pub(crate) struct Series(pub Vec<Point>);

impl Axis {
    pub fn new(periods: &[Period]) -> Self {
        let events: f64 = periods.iter().map(|period| period.events as f64).sum();
        let busy_ns: f64 = periods.iter().map(|period| period.busy_ns as f64).sum();
        let time_say = 0.5 * (busy_ns / TIMED_RUN_NS).min(1.0);
        let ends = periods.iter().scan(0.0, |end, period| {
            *end += (1.0 - time_say) * period.events as f64 / events.max(1.0)
                + time_say * period.busy_ns as f64 / busy_ns.max(1.0);
            Some(*end)
        });
        Self(ends.collect())
    }

    pub fn periods(&self) -> usize {
        self.0.len()
    }

    pub fn share_of(&self, period: usize) -> f64 {
        self.0[period] - period.checked_sub(1).map_or(0.0, |before| self.0[before])
    }

    /// The same periods, with those before `first` given no share.
    pub fn since(&self, first: usize) -> Self {
        let start =
            first.checked_sub(1).and_then(|before| self.0.get(before)).map_or(0.0, |&end| end);
        Self(
            self.0
                .iter()
                .map(|end| (end - start).max(0.0) / (1.0 - start).max(f64::EPSILON))
                .collect(),
        )
    }

    pub fn end_of(&self, period: usize) -> f64 {
        self.0[period]
    }

    /// The first period that ends after a share of the run.
    pub fn period_at(&self, share: f64) -> usize {
        self.0.partition_point(|&end| end <= share).min(self.0.len().saturating_sub(1))
    }
}

impl Series {
    /// Adds histories up. Their lows need not have coincided, so the sum's are a lower bound.
    pub fn sum<'a>(periods: usize, histories: impl IntoIterator<Item = &'a [Point]>) -> Self {
        let mut sum = vec![Point::default(); periods];
        for history in histories {
            let (mut points, mut level) = (history.iter().peekable(), 0);
            for (period, total) in sum.iter_mut().enumerate() {
                let flat = Point {
                    low_bytes: level,
                    high_bytes: level,
                    end_bytes: level,
                    ..Point::default()
                };
                let point =
                    points.next_if(|point| usize::from(point.period) == period).unwrap_or(&flat);
                total.events = total.events.saturating_add(point.events);
                total.low_bytes = total.low_bytes.saturating_add(point.low_bytes);
                total.high_bytes = total.high_bytes.saturating_add(point.high_bytes);
                total.end_bytes = total.end_bytes.saturating_add(point.end_bytes);
                level = point.end_bytes;
            }
        }
        Self(sum)
    }

    /// The share of the run in periods that pass a test.
    pub fn share_where(&self, axis: &Axis, test: impl Fn(&Point) -> bool) -> f64 {
        (0..)
            .zip(&self.0)
            .filter(|(_, point)| test(point))
            .map(|(period, _)| axis.share_of(period))
            .sum()
    }

    /// The lowest trough that at least this share of the run lies at or below.
    pub fn trough_at(&self, axis: &Axis, share: f64) -> u64 {
        let mut troughs: Vec<_> = self.0.iter().map(|point| point.low_bytes).collect();
        troughs.sort_unstable();
        let below = troughs.partition_point(|&level| {
            self.share_where(axis, |point| point.low_bytes <= level) < share
        });
        troughs.get(below).or(troughs.last()).copied().unwrap_or_default()
    }

    pub fn peak_bytes(&self) -> u64 {
        self.0.iter().map(|point| point.high_bytes).max().unwrap_or_default()
    }
}
