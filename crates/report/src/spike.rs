//! A passing peak far above the usual level, and the lines that made it up.

use std::cmp::Reverse;

use gpumem_record::{FrameworkId, Gauge, Point, Record, Space};

use crate::finding::{Detail, Finding, Verdict};
use crate::group::{self, Group};
use crate::growth::MIN_REPEATS;
use crate::series::{Axis, Series};
use crate::step_peak::StepPeak;
use crate::subject::Subject;

const MIN_BYTES: u64 = 256 << 20;
/// The usual level is the trough that this share of the run lies below.
const USUAL_SHARE: f64 = 0.25;
const BASE_SHARE: f64 = 0.1;
/// A level that is held for this share of the run, within a quarter of the rise, is not passing.
const HELD_SHARE: f64 = 0.35;
/// A framework and its interpreter may take this long to shut down.
const SHUTDOWN_NS: u64 = 3_000_000_000;
/// Fewer periods than this have no usual level.
const MIN_PERIODS: usize = 8;
/// A line is named if it made at least one part in this many of the rise.
const SMALLEST_PART: u64 = 10;

pub(crate) fn find<'a>(subject: &Subject<'a>, space: Space) -> Vec<Finding<'a>> {
    let (usage, axis) = (&subject.record.spaces[&space], &working_axis(subject, space));
    let Some(peak) = usage.peak.as_ref().filter(|_| axis.periods() >= MIN_PERIODS) else {
        return Vec::new();
    };
    let judged = subject.groups_in(space).flat_map(|group| &group.sites);
    let series = Series::sum(axis.periods(), judged.clone().map(|site| site.history.as_slice()));
    let top_bytes = judged.map(|site| site.at_peak_bytes).fold(0, u64::saturating_add);
    let rise_bytes = top_bytes.saturating_sub(series.trough_at(axis, USUAL_SHARE));
    let (peak_bytes, near_bytes) = (usage.totals.peak_bytes, top_bytes - rise_bytes / 4);
    let usual_bytes = peak_bytes.saturating_sub(rise_bytes);

    let is_spike = rise_bytes >= MIN_BYTES.max(usual_bytes / 2)
        && series.share_where(axis, |point| point.low_bytes >= near_bytes) < HELD_SHARE
        && passes(subject, &series, top_bytes - rise_bytes / 2);
    let topmost = subject.sites[peak.callsite as usize];
    let is_routine = || {
        topmost.framework() != FrameworkId::TensorFlow
            && is_reached_by_most_steps(subject, &series, top_bytes - rise_bytes / 2)
    };
    if !is_spike || is_routine() || StepPeak::is_expected(subject, space, rise_bytes) {
        return Vec::new();
    }

    // A slow rise lifts the usual level, so the lines are measured from the calm between two peaks.
    let is_near = |point: &Point| point.high_bytes >= near_bytes;
    let (first, last) = (series.0.iter().position(is_near), series.0.iter().rposition(is_near));
    let between = first.map_or(0, |first| first + 1)..last.unwrap_or(0);
    let calm = between.min_by_key(|&period| series.0[period].low_bytes);
    let calm = calm.filter(|&period| series.0[period].low_bytes <= top_bytes - rise_bytes);
    let base = |series: &Series| {
        calm.map_or_else(|| series.trough_at(axis, BASE_SHARE), |period| series.0[period].low_bytes)
    };
    let usual_bytes = peak_bytes.saturating_sub(top_bytes.saturating_sub(base(&series)));
    let finding = |group: &Group<'a>| {
        let at_peak_bytes =
            group.sites.iter().map(|site| site.at_peak_bytes).fold(0, u64::saturating_add);
        let bytes = at_peak_bytes.saturating_sub(base(&group.series));
        let mut sites: Vec<_> =
            group.sites.iter().map(|own| own.weighing(own.at_peak_bytes)).collect();
        sites.retain(|site| site.at_peak_bytes > 0);
        sites.sort_by_key(|site| Reverse(site.at_peak_bytes));
        let totals = group::sum(&sites);
        Finding {
            variance: totals.peak_variance,
            blocks: group::blocks_in(&sites, bytes),
            sites,
            detail: Detail::Spike { peak_bytes, usual_bytes, moment: &peak.moment, last: topmost },
            ..Finding::new(Verdict::Spike, subject.record, space, bytes)
        }
    };
    let mut findings: Vec<_> = subject.groups_in(space).map(finding).collect();
    findings.sort_by_key(|finding| Reverse(finding.bytes));
    let named =
        findings.iter().take_while(|finding| finding.bytes >= rise_bytes / SMALLEST_PART).count();
    findings.truncate(named.max(1));
    findings
}

/// Such a level is the step's own need. A period may have several steps, or be a part of one.
fn is_reached_by_most_steps(subject: &Subject, series: &Series, level_bytes: u64) -> bool {
    let Some(source) = subject.step_source else { return false };
    let (mut before, mut counted, mut reached) = (0, 0, 0u64);
    for (period, point) in subject.record.periods.iter().zip(&series.0) {
        let now = period.steps[source as usize];
        if point.high_bytes >= level_bytes {
            let first = if now > before { before } else { now.saturating_sub(1) };
            reached = reached.saturating_add(now.saturating_sub(first.max(counted)));
            counted = now;
        }
        before = now;
    }
    reached >= MIN_REPEATS as u64 && reached > before / 2
}

/// What is usual is judged from the first step on or, without steps, from the space's first use.
fn working_axis(subject: &Subject, space: Space) -> Axis {
    let record = subject.record;
    let stepping = subject.step_source.and_then(|source| {
        record.periods.iter().position(|period| period.steps[source as usize] > 0)
    });
    let used = record.spaces[&space].history(Gauge::Live).first().map(|point| point.period.into());
    let is_long_enough = |first: &usize| first + MIN_PERIODS <= record.periods.len();
    subject.axis.since(stepping.max(used).filter(is_long_enough).unwrap_or(0))
}

/// Whether the level comes down again from above `half_bytes`. Every program frees its data as it
/// ends, so a fall counts only if work follows it, or if the rise was over in a moment.
fn passes(subject: &Subject, series: &Series, half_bytes: u64) -> bool {
    let points = &series.0;
    let risen = points.iter().rposition(|point| point.high_bytes > half_bytes).unwrap_or(0);
    let first = points.iter().position(|point| point.high_bytes > half_bytes).unwrap_or(0);
    let steps = |period: usize| subject.record.periods[period].steps;
    let work_follows =
        points[first..points.len() - 1].iter().any(|own| own.end_bytes <= half_bytes);
    let held_share = series.share_where(&subject.axis, |point| point.low_bytes > half_bytes);
    let has_fallen = points[risen].end_bytes <= half_bytes;
    work_follows && (has_fallen || risen + 1 < points.len())
        || has_fallen
            && steps(first) == steps(risen)
            && held_share < BASE_SHARE
            && !ends_in_long_wait(subject.record)
}

/// A free has no time of its own, so what the last period gave up may have been held through that wait.
fn ends_in_long_wait(record: &Record) -> bool {
    let (last_ns, end_ns) =
        (record.periods.last().map_or(0, |own| own.end_ns), record.process.elapsed_ns);
    end_ns.saturating_sub(last_ns) > SHUTDOWN_NS.max((HELD_SHARE * end_ns as f64) as u64)
}
