//! Whether a series is growing. docs/reading-a-report.md states these rules for users.
//!
//! Only troughs count: a period's trough is the least that was live during it. The floor at a
//! period is the lowest trough from there on, so it rises only by what is never given back.

use std::ops::RangeInclusive;

use gpumem_record::Point;

use crate::series::{Axis, Series};

const MIN_RISES: usize = 8;
const MIN_LATE_RISES: usize = 2;
pub(crate) const MIN_BYTES: u64 = 8 << 20;
/// A rise counts as at most this many times the eighth largest, so one big block is not a trend.
const OUTLIER_FACTOR: f64 = 4.0;
/// A line that goes on allocating for this share of the run with no rise has levelled off.
const LEVEL_SHARE: f64 = 0.15;
const THIRD: f64 = 1.0 / 3.0;

pub(crate) struct Growth {
    /// How much it rose, warm-up aside.
    pub bytes: u64,
    /// The periods of the last third in which it rose, and by how much.
    pub late_periods: RangeInclusive<usize>,
    pub late_bytes: u64,
}

/// The rises of the floor up to a last period, with outliers cut down.
struct Floor<'a> {
    axis: &'a Axis,
    /// By the period in which the bytes were allocated.
    rises: Vec<f64>,
    outlier_bytes: f64,
}

/// `error_bytes` is the sampling error of the series at its peak.
pub(crate) fn of(series: &Series, axis: &Axis, error_bytes: f64) -> Option<Growth> {
    let points = series.0.as_slice();
    let last_third = axis.period_at(2.0 * THIRD);
    // Python frees the evidence as it ends, so the end is taken to be the highest late trough.
    let summit = (last_third..points.len()).rev().max_by_key(|&period| points[period].low_bytes)?;
    let mut floor = Floor::new(&points[..=summit], axis)?;
    let fall_bytes = deepest_fall(&points[axis.period_at(THIRD).min(summit)..=summit]);
    let mut last = summit;
    if fall_bytes as f64 >= floor.rise_from(2.0 * THIRD) / 2.0 {
        // In a sawtooth the last tooth has yet to fall, so only the valleys before it are evidence.
        let half = fall_bytes.div_ceil(2);
        let last_tooth = points
            .iter()
            .rposition(|point| point.low_bytes >= points[summit].low_bytes.saturating_sub(half))?;
        last = last_valley(&points[..=last_tooth], half);
        floor = Floor::new(&points[..=last], axis)?;
    }

    let (whole, late) = (floor.rise_from(0.0), floor.rise_from(2.0 * THIRD));
    let is_steep_throughout = whole <= 6.0 * late;
    let bytes = if is_steep_throughout { whole } else { 3.0 * late };
    let last_rise = floor.last_rise();
    let last_use = points.iter().rposition(|point| point.events > 0).unwrap_or(last_rise);
    let last_use = if last == summit { last_use } else { last };
    let is_growing = floor.count_from(2.0 * THIRD) >= MIN_LATE_RISES
        && bytes > error_bytes
        && (is_steep_throughout || late > 2.0 * fall_bytes as f64)
        && !floor.is_tailing_off()
        && axis.end_of(last_use) - axis.end_of(last_rise) < LEVEL_SHARE;

    // What the last period added is in no trough yet. It counts if nothing was ever given back.
    let never_fell = points[..=last].windows(2).all(|pair| pair[1].low_bytes == pair[0].high_bytes);
    let unseen = match points.get(last + 1) {
        _ if !is_steep_throughout => 0,
        _ if never_fell => series.peak_bytes() - points[last].low_bytes,
        None if last == summit => points[last].end_bytes.saturating_sub(points[last].low_bytes),
        _ => 0,
    };
    let bytes = bytes + (unseen as f64).min(floor.outlier_bytes);
    (is_growing && bytes >= MIN_BYTES as f64).then_some(Growth {
        bytes: bytes as u64,
        late_periods: last_third..=last_rise,
        late_bytes: floor.rises.iter().take(last_rise + 1).skip(last_third).sum::<f64>() as u64,
    })
}

fn deepest_fall(points: &[Point]) -> u64 {
    let falls = points.iter().scan(0, |crest, point| {
        *crest = point.low_bytes.max(*crest);
        Some(*crest - point.low_bytes)
    });
    falls.max().unwrap_or_default()
}

/// The bottom of the last fall of the troughs that is at least this deep.
fn last_valley(points: &[Point], depth_bytes: u64) -> usize {
    let (mut crest, mut valley, mut falling) = (0, 0, false);
    for (period, point) in points.iter().enumerate() {
        let trough = point.low_bytes;
        falling &= trough <= crest;
        if falling || crest.saturating_sub(trough) >= depth_bytes {
            (crest, valley, falling) = (trough, period, true);
        }
        crest = crest.max(trough);
    }
    valley
}

impl<'a> Floor<'a> {
    /// `None` if it rises too few times.
    fn new(points: &[Point], axis: &'a Axis) -> Option<Self> {
        let mut levels: Vec<u64> = points.iter().map(|point| point.low_bytes).collect();
        for period in (1..levels.len()).rev() {
            levels[period - 1] = levels[period - 1].min(levels[period]);
        }
        let rises: Vec<f64> = levels.windows(2).map(|pair| (pair[1] - pair[0]) as f64).collect();
        let mut largest = rises.clone();
        largest.sort_by(|a, b| b.total_cmp(a));
        let outlier_bytes =
            OUTLIER_FACTOR * largest.get(MIN_RISES - 1).filter(|&&rise| rise > 0.0)?;
        let rises = rises.into_iter().map(|rise| rise.min(outlier_bytes)).collect();
        Some(Self { axis, rises, outlier_bytes })
    }

    fn rises_from(&self, share: f64) -> impl Iterator<Item = f64> {
        self.rises.iter().skip(self.axis.period_at(share)).copied()
    }

    fn rise_from(&self, share: f64) -> f64 {
        self.rises_from(share).sum()
    }

    fn count_from(&self, share: f64) -> usize {
        self.rises_from(share).filter(|&rise| rise > 0.0).count()
    }

    /// The period by which all but a twentieth of the last third's rise was done.
    fn last_rise(&self) -> usize {
        let (slack, mut after) = (self.rise_from(2.0 * THIRD) / 20.0, 0.0);
        let beyond_slack = |rise: &f64| {
            after += rise;
            after > slack
        };
        self.rises.iter().rposition(beyond_slack).unwrap_or_default()
    }

    /// A cache that is nearly full slows down, unlike a slow leak that follows a fast start.
    fn is_tailing_off(&self) -> bool {
        let [from_middle, late, last_sixth] =
            [2.0, 4.0, 5.0].map(|sixths| self.rise_from(sixths / 6.0));
        let holds_its_pace = late >= MIN_BYTES as f64
            && self.count_from(2.0 * THIRD) >= MIN_RISES
            && last_sixth >= 0.7 * (late - last_sixth);
        late < (from_middle - late) / 4.0 && !holds_its_pace
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::Period;

    use super::*;

    const MIB: f64 = (1 << 20) as f64;
    const PERIODS: usize = 100;
    const SAMPLES_PER_PERIOD: usize = 20;

    /// The growth in MiB of a level given as a function of the share of the run.
    fn growth_mib(mut level_mib: impl FnMut(f64) -> f64) -> Option<f64> {
        let mut level = 0;
        let points = (0..PERIODS).map(|period| {
            let mut point =
                Point { events: 1, low_bytes: level, high_bytes: level, ..Point::default() };
            for sample in 1..=SAMPLES_PER_PERIOD {
                let share = (period * SAMPLES_PER_PERIOD + sample) as f64
                    / (PERIODS * SAMPLES_PER_PERIOD) as f64;
                level = (level_mib(share) * MIB) as u64;
                point.low_bytes = point.low_bytes.min(level);
                point.high_bytes = point.high_bytes.max(level);
            }
            Point { end_bytes: level, ..point }
        });
        let axis = Axis::new(&[Period { events: 1, ..Period::default() }; PERIODS]);
        of(&Series(points.collect()), &axis, 0.0).map(|growth| growth.bytes as f64 / MIB)
    }

    #[track_caller]
    fn assert_grows(expected_mib: f64, level_mib: impl FnMut(f64) -> f64) {
        let found = growth_mib(level_mib).expect("it should be growing");
        assert!((found / expected_mib - 1.0).abs() < 0.2, "{found} MiB, not {expected_mib}");
    }

    #[test]
    fn leaks_of_every_shape_grow() {
        assert_eq!(growth_mib(|x| 100.0 * x), Some(100.0));
        assert_grows(100.0, |x| if x < 0.995 { 100.0 * x } else { 0.0 });
        assert_grows(100.0, |x| 10.0 * (10.0 * x).floor());
        assert_grows(50.0, |x| 1000.0 + 50.0 * x);
        assert_grows(50.0, |x| 1000.0 * (5.0 * x).min(1.0) + 50.0 * x);
        assert_grows(50.0, |x| 1000.0 * (2.0 * x).min(1.0) + 50.0 * x);
        assert_grows(100.0, |x| 400.0 * (x - 0.75).max(0.0));
        assert_grows(200.0, |x| 200.0 * x * x);
        assert_grows(100.0, |x| 100.0 * x + 300.0 * (12.0 * x).fract());
        assert_grows(100.0, |x| 100.0 * x + if x < 0.1 { 900.0 } else { 0.0 });
    }

    #[test]
    fn healthy_shapes_do_not() {
        assert_eq!(growth_mib(|_| 500.0), None);
        assert_eq!(growth_mib(|x| 7.0 * x), None);
        assert_eq!(growth_mib(|x| 100.0 * (6.0 * x).floor()), None);
        assert_eq!(growth_mib(|x| x + if x > 0.9 { 500.0 } else { 0.0 }), None);
        assert_eq!(
            growth_mib(|x| 7.0 * x + if (0.4..0.5).contains(&x) { 900.0 } else { 0.0 }),
            None
        );
        for full_at in [0.1, 0.5, 0.7, 0.8] {
            assert_eq!(growth_mib(|x| 500.0 * (x / full_at).min(1.0)), None, "full at {full_at}");
        }
        for pace in [5.0, 8.0, 20.0] {
            assert_eq!(growth_mib(|x| 4000.0 * (1.0 - (-pace * x).exp())), None, "pace {pace}");
        }
        for teeth in [1.99, 2.5, 2.99, 4.7, 9.99, 30.5] {
            assert_eq!(growth_mib(|x| 300.0 * (teeth * x).fract()), None, "{teeth} teeth");
        }
    }

    #[test]
    fn noise_is_rarely_growth_and_rarely_hides_it() {
        let alarms = |slope_mib: f64| {
            let alarm = |seed: &u64| {
                let (mut random, mut noise) = (fastrand::Rng::with_seed(*seed), 0.0);
                let memory = [0.9, 0.99, 0.997][*seed as usize % 3];
                growth_mib(|x| {
                    noise = memory * noise + random.f64() - 0.5;
                    (500.0 + 10.0 * noise) * (10.0 * x).min(1.0) + slope_mib * x
                })
                .is_some()
            };
            (0..600).filter(alarm).count()
        };
        assert!(alarms(0.0) <= 6, "{} false alarms in 600", alarms(0.0));
        assert!(alarms(1000.0) >= 570, "{} found in 600", alarms(1000.0));
    }
}
