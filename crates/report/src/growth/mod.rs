//! The one model of growth. docs/architecture.md has its parameters.
//!
//! Only troughs count: a period's trough is the least that was live during it. The floor at a
//! period is the lowest trough from there on, so it rises only by what is never given back. A
//! series grows if its floor rises again and again, up to the end, and does not slow down.

mod floor;
mod phase;

use std::ops::RangeInclusive;

pub(crate) use floor::Floor;
pub(crate) use phase::Phase;

/// Three rises may be three things that each happen once, such as a first trace, a first
/// validation and a first checkpoint.
pub(crate) const MIN_REPEATS: usize = 4;
/// Interpreters and allocators drift by a few MiB in healthy programs.
pub(crate) const MIN_BYTES: u64 = 8 << 20;
/// A rise that shows no pattern, or has no line, is worth a word from this size on.
pub(crate) const MUCH_BYTES: u64 = 64 << 20;
/// Libraries set themselves up, and their caches fill, within about this long.
pub(crate) const SET_UP_SECONDS: f64 = 10.0;
/// This share of a run may go on what follows the loop. A rise that is shorter is no loop.
const ENDING_SHARE: f64 = 0.15;
/// The pace is compared between the halves of the whole rise, and then of ever later parts of it,
/// which find a slow leak after a fast start.
const WINDOWS: [f64; 3] = [1.0, 0.5, 0.25];

pub(crate) struct Growth {
    /// How much it rose.
    pub bytes: u64,
    /// The periods in which it did.
    pub periods: RangeInclusive<usize>,
    /// The rise from the end of one period to the end of another, which gives the present pace.
    pub recent_periods: [usize; 2],
    pub recent_bytes: f64,
    /// Set if it rises now and then, evenly, and is level between.
    pub repeats: Option<Repeats>,
}

#[derive(Clone, Copy)]
pub(crate) struct Repeats {
    pub count: usize,
    pub bytes_each: f64,
    /// The periods in which the first and the last one ended.
    pub periods: [usize; 2],
}

/// What the floor gained in one repeat of the program's work.
#[derive(Clone, Copy)]
struct Rise {
    bytes: f64,
    /// How far through the phase it came, from 0 to 1.
    at: f64,
    first_period: usize,
    last_period: usize,
}

impl Floor {
    /// The growth, however small, if the floor is still rising at an even pace.
    pub fn growth(&self) -> Option<Growth> {
        // Troughs that wander can climb by chance, but seldom by twice as much as they ever fall.
        self.trend(&self.rises, 2.0 * self.fall_bytes).or_else(|| {
            // A sawtooth is judged by its valleys, nearly all of which must lie above the last.
            let rising = Vec::from_iter(self.valleys.iter().copied().filter(|own| own.bytes > 0.0));
            // A few could do that by chance, unless they rise evenly.
            let whole = self.valleys.split_last()?.1;
            let is_telling = rising.len() >= 2 * MIN_REPEATS
                || are_alike(gaps(whole)) && are_alike(whole.iter().skip(1).map(|own| own.bytes));
            (is_telling && 4 * rising.len() >= 3 * self.valleys.len()).then_some(())?;
            self.trend(&rising, self.fall_bytes / 10.0)
        })
    }

    /// `noise_bytes` is the least that the later half of the rise must gain.
    fn trend(&self, rises: &[Rise], noise_bytes: f64) -> Option<Growth> {
        let all = without_outliers(rises, self.warm_up_bytes)?;
        let largest_bytes = all.iter().map(|rise| rise.bytes).fold(0.0, f64::max);
        let began = bulk(&all).first()?.at;
        let (rises, share) = WINDOWS.into_iter().find_map(|share| {
            let is_whole = share == 1.0;
            let start =
                all.partition_point(|rise| !is_whole && rise.at < 1.0 - share * (1.0 - began));
            // A leak that began with the run rose in warm-up too, among other things.
            let head_bytes = if is_whole { self.warm_up_bytes.min(largest_bytes) } else { 0.0 };
            // Each further look is a further chance for noise, so it takes more evidence.
            let least = if is_whole { MIN_REPEATS } else { 3 * MIN_REPEATS };
            let sizes = all[start..].iter().map(|rise| rise.bytes).chain([head_bytes]);
            let is_trend = effective_count(sizes) >= least as f64 - 0.5
                && self.keeps_rising(bulk(&all[start..]), 1.0 - share / 2.0, noise_bytes);
            is_trend.then_some((&all[start..], share))
        })?;
        // Of what it gained in warm-up, only so much is taken to be the leak as its pace explains.
        let repeats = repeats(rises);
        let paced_bytes = repeats.map_or(self.lead * sum(rises), |own| own.bytes_each);
        let head_bytes = match self.warm_up_bytes {
            _ if share < 1.0 => 0.0,
            bytes if bytes <= 2.0 * (paced_bytes + largest_bytes) => bytes,
            _ => paced_bytes,
        };
        // The last rise may be only a part of one, so the pace does without it if it can.
        let steady = bulk(rises);
        let steady = &steady[..steady.len() - usize::from(steady.len() > MIN_REPEATS)];
        let recent = &steady[(steady.len() / 2).min(steady.len().saturating_sub(MIN_REPEATS))..];
        Some(Growth {
            bytes: (head_bytes + sum(rises)) as u64,
            periods: rises[0].first_period..=rises[rises.len() - 1].last_period,
            recent_periods: [recent[0].last_period, recent[recent.len() - 1].last_period],
            recent_bytes: sum(&recent[1..]),
            repeats,
        })
    }

    /// Whether rises go on to the end, and their later half keeps a share of the earlier's pace.
    fn keeps_rising(&self, rises: &[Rise], pace_share: f64, noise_bytes: f64) -> bool {
        let [first, .., last] = rises else { return false };
        let usual_wait = gaps(rises).rev().take(MIN_REPEATS).fold(0.0, f64::max);
        let [early_bytes, all_bytes] =
            [first.at.midpoint(last.at), last.at].map(|at| level(rises, at));
        1.0 - last.at <= ENDING_SHARE.max((2.0 * usual_wait).min(1.0 / 3.0))
            && (last.at - first.at) * self.share_of_run >= ENDING_SHARE
            && all_bytes - early_bytes >= noise_bytes.max(pace_share * early_bytes)
    }

    /// Whether the run went on for long enough, after the floor had risen, to show that it is done.
    /// A line that goes on allocating shows that sooner than one that has merely not run again.
    pub fn has_settled(&self) -> bool {
        bulk(&self.rises)
            .last()
            .is_none_or(|last| last.at <= 0.5 || self.last_use - last.at >= ENDING_SHARE)
    }

    /// The periods in which it rose after warm-up.
    pub fn periods(&self) -> Option<RangeInclusive<usize>> {
        Some(self.rises.first()?.first_period..=self.rises.last()?.last_period)
    }

    /// What it gained after warm-up and never gave back.
    pub fn gained_bytes(&self) -> u64 {
        sum(&self.rises) as u64
    }
}

fn sum(rises: &[Rise]) -> f64 {
    rises.iter().map(|rise| rise.bytes).sum()
}

/// Cuts each rise down to a few times the size that repeats, so that one large block is no trend.
fn without_outliers(rises: &[Rise], warm_up_bytes: f64) -> Option<Vec<Rise>> {
    let mut sizes: Vec<_> = rises.iter().map(|rise| rise.bytes).chain([warm_up_bytes]).collect();
    sizes.sort_by(|a, b| b.total_cmp(a));
    let most_bytes = MIN_REPEATS as f64 * sizes.get(MIN_REPEATS - 1).filter(|&&own| own > 0.0)?;
    Some(rises.iter().map(|&rise| Rise { bytes: rise.bytes.min(most_bytes), ..rise }).collect())
}

/// Leaves out the first and the last fiftieth of the bytes. Specks before and after the bulk of a
/// rise say nothing of when it ran.
fn bulk(rises: &[Rise]) -> &[Rise] {
    let specks = |from_one_end: &mut dyn Iterator<Item = &Rise>| {
        let mut room_bytes = sum(rises) / 50.0;
        let fits = |rise: &&Rise| {
            room_bytes -= rise.bytes;
            room_bytes > 0.0
        };
        from_one_end.take_while(fits).count()
    };
    &rises[specks(&mut rises.iter())..rises.len() - specks(&mut rises.iter().rev())]
}

fn gaps(rises: &[Rise]) -> impl DoubleEndedIterator<Item = f64> + Clone {
    rises.windows(2).map(|pair| pair[1].at - pair[0].at)
}

fn are_alike(mut values: impl Iterator<Item = f64> + Clone) -> bool {
    let least = values.clone().fold(f64::INFINITY, f64::min);
    values.all(|value| value <= 2.5 * least)
}

/// Kish's effective sample size: the number of equal rises that these are worth.
fn effective_count(sizes: impl Iterator<Item = f64> + Clone) -> f64 {
    sizes.clone().sum::<f64>().powi(2) / sizes.map(|bytes| bytes * bytes).sum::<f64>()
}

/// What had been gained since the first rise, with each spread over the wait before it.
fn level(rises: &[Rise], at: f64) -> f64 {
    let part = |pair: &[Rise]| {
        let share = (at - pair[0].at) / (pair[1].at - pair[0].at).max(f64::EPSILON);
        pair[1].bytes * share.clamp(0.0, 1.0)
    };
    rises.windows(2).map(part).sum()
}

/// Bursts of like size at like intervals, as a leak in each epoch or fold makes them.
fn repeats(rises: &[Rise]) -> Option<Repeats> {
    let speck_bytes = rises.iter().map(|rise| rise.bytes).fold(0.0, f64::max) / 10.0;
    let telling: Vec<_> = rises.iter().filter(|rise| rise.bytes >= speck_bytes).copied().collect();
    let bursts: Vec<_> = telling.chunk_by(|a, b| b.first_period <= a.last_period + 1).collect();
    let ends: Vec<_> = bursts.iter().map(|burst| burst[burst.len() - 1]).collect();
    let periods = rises[rises.len() - 1].last_period - rises[0].first_period;
    let is_even = bursts.len() >= MIN_REPEATS - 1
        && periods >= 3 * (telling.len() - 1)
        && are_alike(bursts[1..].iter().map(|burst| sum(burst)))
        && are_alike(gaps(&ends));
    is_even.then(|| Repeats {
        count: bursts.len(),
        bytes_each: sum(&telling[bursts[0].len()..]) / (bursts.len() - 1) as f64,
        periods: [ends[0].last_period, ends[ends.len() - 1].last_period],
    })
}

#[cfg(test)]
mod tests;
