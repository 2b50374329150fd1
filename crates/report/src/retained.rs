//! Memory that was freed and that an allocator or a pool keeps, and the lines that freed it.

use std::cmp::Reverse;

use gpumem_record::{Gauge, Kind, Levels, Point, Space};

use crate::finding::{Detail, Finding, Share, Verdict};
use crate::group::{self, Group};
use crate::growth::MIN_REPEATS;
use crate::parts::Part;
use crate::series::Series;
use crate::site::Site;
use crate::subject::Subject;
use crate::{slabs, steps};

/// Less is not worth a change of setting.
const MIN_BYTES: u64 = 100 << 20;
/// It must also be this share of live bytes.
const MIN_SHARE_OF_LIVE: f64 = 0.3;
/// The run as it has settled is what follows this share of it.
const LATE_SHARE: f64 = 2.0 / 3.0;
/// glibc maps a larger block by itself, and gives it back when it is freed.
const LARGEST_HEAP_BLOCK_BYTES: f64 = (32 << 20) as f64;
const MAX_LINES: usize = 3;

pub(crate) fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    // A pool that stands in for TensorFlow's slab is no more a finding than the slab is.
    let spaces = subject
        .record
        .spaces
        .iter()
        .filter(|(_, usage)| usage.pool.is_none_or(|pool| !pool.serves_tensors));
    let spaces = spaces.filter(|(space, _)| !slabs::has_preallocated_pool(subject.record, **space));
    spaces.filter_map(|(&space, _)| in_space(subject, space)).collect()
}

fn in_space<'a>(subject: &Subject<'a>, space: Space) -> Option<Finding<'a>> {
    let (gauge, part) = match space {
        Space::Host => (Gauge::Kept, Part::FreedButKept),
        _ => (Gauge::PoolIdle, Part::FreeInPool),
    };
    let (record, axis) = (subject.record, &subject.axis);
    let is_high = |&(kept, live): &(u64, u64)| {
        kept >= MIN_BYTES && kept as f64 >= MIN_SHARE_OF_LIVE * live as f64
    };
    let (kept, live) = (subject.gauge(space, gauge), subject.gauge(space, Gauge::Live));
    // A cure gains what is kept when the process is at its fullest, or what is kept for good. It
    // gains nothing from pages that are freed and soon used again.
    let usage = &record.spaces[&space];
    let levels = |levels: &Levels| (levels.get(gauge), levels.get(Gauge::Live));
    let late = axis.since(axis.period_at(LATE_SHARE));
    let troughs = |period: usize| (kept.0[period].low_bytes, live.0[period].low_bytes);
    let high = Vec::from_iter((0..late.periods()).filter(|&period| is_high(&troughs(period))));
    let lasts = high.iter().map(|&period| late.share_of(period)).sum::<f64>() >= 0.5;
    // The last third of a run of one step is that step's frees.
    let is_brief = steps::count(record).is_some_and(|steps| steps < MIN_REPEATS as u64);
    // The very last reading may fall in the program's shutdown, when the heap is given back.
    let late_high = high.iter().filter(|&&period| late.share_of(period) > 0.0);
    let usual = late_high.map(|&period| troughs(period)).max().filter(|_| lasts && !is_brief);
    let at_fullest = Some(levels(&usage.fullest)).filter(|_| space == Space::Host);
    let rest = usage.rest.iter();
    let rest =
        rest.filter(|rest| rest.at_ns as f64 >= LATE_SHARE * record.process.elapsed_ns as f64);
    let moments = rest.map(|rest| levels(&rest.levels)).chain(at_fullest).chain(usual);
    let (bytes, live_bytes) = moments.filter(is_high).max()?;

    let shares = shares(subject, space, bytes);
    // The lines that freed it may all be suppressed.
    let sites = shares.first().map(|share| share.sites.clone());
    (sites.is_some() || subject.suppressed.is_empty()).then(|| Finding {
        sites: sites.unwrap_or_default(),
        part: Some(part),
        rate: subject.growth(&kept).map(|growth| subject.rate(&growth)).unwrap_or_default(),
        shares,
        detail: Detail::Retained { live_bytes },
        ..Finding::new(Verdict::Retained, record, space, bytes)
    })
}

/// No allocator says whose its free pages were. They are divided by how far each line's live bytes
/// fell or, where none fell far enough to explain them, by how much each line freed.
fn shares<'a>(subject: &Subject<'a>, space: Space, kept_bytes: u64) -> Vec<Share<'a>> {
    let leaves_holes = |site: &Site| {
        let block_bytes = site.totals.total_bytes as f64 / site.totals.total_blocks;
        matches!(site.stack.tags.kind, Kind::Block | Kind::Tensor)
            && (space != Space::Host || block_bytes < LARGEST_HEAP_BLOCK_BYTES)
    };
    let sites = subject.groups_in(space).flat_map(|group| group.sites.iter().copied());
    let groups = group::by(sites.filter(leaves_holes), Site::culprit);
    let fell = |group: &Group| deepest_fall(&group.series.0);
    let by_fall = groups.iter().map(fell).max().unwrap_or_default() >= kept_bytes / 4;
    let freed = |site: &Site| site.totals.total_bytes.saturating_sub(site.totals.live_bytes);
    let weigh = |site: &Site| match by_fall {
        true => deepest_fall(&Series::sum(subject.axis.periods(), [site.history.as_slice()]).0),
        false => freed(site),
    };
    let weights: Vec<f64> = groups
        .iter()
        .map(|group| {
            if by_fall {
                fell(group) as f64
            } else {
                group.sites.iter().map(|site| freed(site) as f64).sum()
            }
        })
        .collect();
    let whole: f64 = weights.iter().sum();
    if whole < kept_bytes as f64 / 4.0 {
        return Vec::new();
    }
    let mut weighted: Vec<_> = groups.into_iter().zip(weights).collect();
    weighted.retain(|(_, weight)| *weight >= whole / 10.0);
    weighted.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let share = |(Group { mut sites, .. }, weight): (Group<'a>, f64)| {
        sites.sort_by_cached_key(|site| Reverse(weigh(site)));
        let totals = group::sum(&sites);
        let blocks = (totals.total_blocks - totals.live_blocks).max(0.0);
        Share { sites, bytes: (kept_bytes as f64 * weight / whole) as u64, blocks }
    };
    weighted.into_iter().take(MAX_LINES).map(share).collect()
}

fn deepest_fall(points: &[Point]) -> u64 {
    let falls = points.iter().scan(0, |crest: &mut u64, point| {
        let into_period = crest.saturating_sub(point.low_bytes);
        *crest = point.high_bytes.max(*crest);
        Some(into_period.max(crest.saturating_sub(point.end_bytes)))
    });
    falls.max().unwrap_or_default()
}
