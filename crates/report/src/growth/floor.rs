//! Reduces a series to the rises that it never gave back.

use gpumem_record::Point;

use super::{ENDING_SHARE, Phase, Rise};

#[derive(Default)]
pub(crate) struct Floor {
    /// Those after warm-up, oldest first.
    pub(super) rises: Vec<Rise>,
    pub(super) warm_up_bytes: f64,
    /// The deepest fall of the troughs, late in the phase.
    pub(super) fall_bytes: f64,
    /// How far each valley after a fall like that lies above the one before.
    pub(super) valleys: Vec<Rise>,
    /// How far through the phase the last allocation came.
    pub(super) last_use: f64,
    /// These two are the phase's.
    pub(super) share_of_run: f64,
    pub(super) lead: f64,
}

impl Floor {
    /// `begins_repeat` says of a period whether it may belong to a later repeat of the program's
    /// work than the one before it.
    pub fn new(points: &[Point], phase: &Phase, begins_repeat: impl Fn(usize) -> bool) -> Self {
        Self::find(points, phase, begins_repeat).unwrap_or_default()
    }

    fn find(
        points: &[Point],
        phase: &Phase,
        begins_repeat: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let (points, first) = (points.get(..phase.ends.len())?, phase.first);
        // Python frees the evidence as it ends, so the end is taken to be the highest late trough.
        // What follows a loop's last step may add to that, but only until it begins to fall.
        let done = phase.period_at(1.0 - f64::EPSILON);
        let rising =
            points[done..].windows(2).take_while(|pair| pair[1].low_bytes >= pair[0].low_bytes);
        let ending =
            phase.period_at(1.0 - ENDING_SHARE)..points.len().min(done + 1 + rising.count());
        let summit = ending.clone().max_by_key(|&period| points[period].low_bytes)?;
        let summit = summit + relapse(&points[summit..ending.end]).unwrap_or(0);
        let mut levels: Vec<_> = points[..=summit].iter().map(|point| point.low_bytes).collect();

        // A sawtooth's last tooth has yet to fall, so as much as fell before is taken off the top.
        let late = &levels[phase.period_at(1.0 / 3.0).min(summit)..];
        let fall_bytes = deepest_fall(late);
        let mut bottoms = valleys(&levels, fall_bytes.div_ceil(2));
        let last_bytes = last_level(&points[first.min(summit)..=summit], points.get(summit + 1));
        levels.push(last_bytes.saturating_sub(fall_bytes));
        bottoms.retain(|&period| period > first);
        let bottoms = [&[first.min(summit)][..], &bottoms].concat();
        let valleys = between(&bottoms, &levels, phase);
        let levels = floor(levels);

        let (mut rises, mut is_new) = (Vec::<Rise>::new(), true);
        for period in first..=summit {
            let (bytes, at) = ((levels[period + 1] - levels[period]) as f64, phase.ends[period]);
            is_new |= begins_repeat(period);
            match rises.last_mut() {
                _ if bytes == 0.0 => continue,
                Some(last) if !is_new || last.at == at => {
                    *last = Rise { bytes: last.bytes + bytes, at, last_period: period, ..*last }
                }
                _ => rises.push(Rise { bytes, at, first_period: period, last_period: period }),
            }
            is_new = false;
        }
        let last_use = points.iter().rposition(|point| point.events > 0);
        Some(Self {
            rises,
            warm_up_bytes: (levels[first.min(summit)] - levels[0]) as f64,
            fall_bytes: fall_bytes as f64,
            valleys,
            last_use: last_use.map_or(0.0, |period| phase.ends[period]),
            share_of_run: phase.share_of_run,
            lead: phase.lead,
        })
    }
}

/// The rise from each bottom to the next, and from the last to where the last tooth would fall.
fn between(bottoms: &[usize], levels: &[u64], phase: &Phase) -> Vec<Rise> {
    let (last, depths) = (levels.len() - 2, bottoms.iter().map(|&period| levels[period]));
    let mut depths = floor(depths.collect());
    depths.push(levels[last + 1].max(depths[depths.len() - 1]));
    let periods = bottoms.iter().zip(bottoms[1..].iter().chain([&last]));
    let rises = periods.zip(depths.windows(2)).map(|((&first_period, &last_period), depths)| {
        let (bytes, at) = ((depths[1] - depths[0]) as f64, phase.ends[last_period]);
        Rise { bytes, at, first_period, last_period }
    });
    rises.collect()
}

/// The bottom of a fall from the first point that is half made up again, and so was no ending.
fn relapse(points: &[Point]) -> Option<usize> {
    let is_made_up = |&at: &usize| {
        let (top_bytes, bottom_bytes) = (points[0].low_bytes, points[at].low_bytes);
        let is_high = |later: &Point| later.high_bytes >= bottom_bytes.midpoint(top_bytes);
        top_bytes - bottom_bytes >= top_bytes / 4 && points[at + 1..].iter().any(is_high)
    };
    (1..points.len()).filter(is_made_up).min_by_key(|&at| points[at].low_bytes)
}

fn floor(mut levels: Vec<u64>) -> Vec<u64> {
    for at in (1..levels.len()).rev() {
        levels[at - 1] = levels[at - 1].min(levels[at]);
    }
    levels
}

/// What was added after the last trough, in its period or the next, is in no trough. It is taken to
/// be their crest less what usually passes, and no more than two earlier periods added.
fn last_level(points: &[Point], next: Option<&Point>) -> u64 {
    let (earlier, last) = (|| points.windows(2), &points[points.len() - 1]);
    let passing = earlier().map(|pair| pair[0].high_bytes.saturating_sub(pair[1].low_bytes));
    let added = earlier().map(|pair| pair[1].low_bytes.saturating_sub(pair[0].low_bytes));
    let crest_bytes = last.high_bytes.max(next.map_or(0, |next| next.high_bytes));
    let most_bytes = last.low_bytes.saturating_add(added.max().unwrap_or(0).saturating_mul(2));
    crest_bytes.saturating_sub(passing.max().unwrap_or(0)).clamp(last.low_bytes, most_bytes)
}

fn deepest_fall(levels: &[u64]) -> u64 {
    let falls = levels.iter().scan(0, |crest, &level| {
        *crest = level.max(*crest);
        Some(*crest - level)
    });
    falls.max().unwrap_or_default()
}

/// Where the levels are lowest after each fall of `depth_bytes`, with as great a rise between.
fn valleys(levels: &[u64], depth_bytes: u64) -> Vec<usize> {
    let (mut extreme, mut is_falling, mut valleys) = (0, false, Vec::new());
    for (period, &level) in levels.iter().enumerate() {
        let goes_on = is_falling == (level < extreme);
        let turns = !goes_on && level.abs_diff(extreme) >= depth_bytes.max(1);
        if goes_on && is_falling {
            valleys.pop();
        }
        is_falling ^= turns;
        if goes_on || turns {
            extreme = level;
            valleys.extend(is_falling.then_some(period));
        }
    }
    valleys
}
