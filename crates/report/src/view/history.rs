//! A timeline's live bytes, divided among the lines that allocated them.
//!
//! The record has each callsite's bytes at the end of each period, at its space's peak and at each
//! failure. All of those are readings here, so the peak has the same figures as everywhere else.

use std::cmp::Reverse;

use gpumem_record::{Failure, Gauge, Kind, Space};
use serde::Serialize;

use super::Timeline;
use crate::Report;
use crate::lines::Line;
use crate::parts::Part;
use crate::series::Series;
use crate::site::Site;
use crate::steps;
use crate::subject::Subject;

const MAX_BANDS: usize = 40;
const MAX_FAILURES: usize = 8;
/// Parts that a finding may be about, each with the gauge that follows it.
const PARTS: [(Part, Gauge); 3] = [
    (Part::Driver, Gauge::Unseen),
    (Part::FreedButKept, Gauge::Kept),
    (Part::FreeInPool, Gauge::PoolIdle),
];

pub struct History<'a> {
    /// In the order of their times.
    pub readings: Vec<Reading>,
    /// Lines with a finding come first, and then those that held the most.
    pub bands: Vec<Band<'a>>,
    /// What imports and start-up held at each reading.
    pub start_up_bytes: Vec<u64>,
    /// What else was followed, with a value for each reading that ends a period.
    pub levels: Vec<(&'static str, Vec<Option<u64>>)>,
    /// The names of those that show a finding which live bytes do not.
    pub blamed_levels: Vec<&'static str>,
    pub is_estimate: bool,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub occasion: Occasion,
    pub at_ns: u64,
    /// The allocations that had been recorded in any space. Within a period it is interpolated.
    pub allocations: f64,
    pub step: u64,
    pub epoch: u64,
    pub live_bytes: u64,
    /// The most that was live in the period that this ends.
    pub high_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Period,
    Peak,
    Failure,
    /// The last period of a process that exited, which takes in all that it freed as it did.
    Exit,
    /// When a process that had not exited saved its record.
    Saved,
}

pub struct Band<'a> {
    /// As [`Line::name`] gives it.
    pub line: String,
    pub source: Option<&'a str>,
    /// One for each reading.
    pub bytes: Vec<u64>,
}

/// Where a reading's figures are in the record.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Period(usize),
    Peak,
    Failure(&'a Failure),
    Saved,
}

impl<'a> Report<'a> {
    pub fn history(&self, timeline: &Timeline<'a>) -> Option<History<'a>> {
        let is_its = |own: &&Subject| std::ptr::eq(&own.record.process, timeline.process);
        let (subject, space) = (self.subjects.iter().find(is_its)?, timeline.space);
        let (origins, readings): (Vec<_>, Vec<_>) = readings(subject, space).into_iter().unzip();
        let findings = Vec::from_iter(self.suspects().filter(|own| own.space == space));

        let mut groups = Vec::from_iter(subject.groups_in(space));
        groups.sort_by_cached_key(|group| {
            let culprit = group.sites[0].culprit();
            let rank =
                findings.iter().position(|own| own.site().is_some() && own.culprit() == culprit);
            let ends = group.series.0.iter().map(|point| point.end_bytes);
            let at_peak = sum(group.sites.iter().map(|site| site.at_peak_bytes));
            (rank.unwrap_or(usize::MAX), Reverse(ends.fold(at_peak, u64::max)))
        });
        let bands = groups.iter().take(MAX_BANDS).map(|group| {
            let site = &group.sites[0];
            Band {
                line: Line::of(site).name(),
                source: site.blamed.and_then(|frame| site.source(frame)),
                bytes: bytes_at(&origins, &group.sites, &group.series),
            }
        });
        let is_start_up = |own: &Site| {
            own.space == space && own.stack.warm_up && own.stack.tags.kind != Kind::Slab
        };
        let start_up = Vec::from_iter(subject.sites.iter().copied().filter(is_start_up));
        let series =
            Series::sum(subject.axis.periods(), start_up.iter().map(|own| &own.history[..]));

        let spread = |values: &[u64]| {
            Vec::from_iter(origins.iter().map(|origin| match *origin {
                Origin::Period(period) => values.get(period).copied(),
                Origin::Saved => values.get(subject.axis.periods()).copied(),
                Origin::Peak | Origin::Failure(_) => None,
            }))
        };
        // The first two are the live bytes and their highs.
        let mut levels =
            Vec::from_iter(timeline.levels().iter().skip(2).map(|own| (own.0, spread(own.1))));
        let is_beyond_live = findings.iter().any(|own| own.part.is_some() || own.is_resident);
        let resident = levels.first().filter(|_| is_beyond_live && space == Space::Host);
        let mut blamed_levels = Vec::from_iter(resident.map(|own| own.0));
        for (part, gauge) in PARTS {
            if findings.iter().any(|own| own.part == Some(part)) {
                let ends = subject.gauge(space, gauge).0.into_iter().map(|own| own.end_bytes);
                let now = subject.record.spaces[&space].levels.get(gauge);
                levels.push((part.name(), spread(&Vec::from_iter(ends.chain([now])))));
                blamed_levels.push(part.name());
            }
        }
        Some(History {
            bands: bands.filter(|own| own.bytes.iter().any(|&bytes| bytes > 0)).collect(),
            start_up_bytes: bytes_at(&origins, &start_up, &series),
            levels,
            blamed_levels,
            is_estimate: subject.record.spaces[&space].totals.peak_variance > 0.0,
            readings,
        })
    }
}

fn sum(bytes: impl Iterator<Item = u64>) -> u64 {
    bytes.fold(0, u64::saturating_add)
}

/// `sites` are in the record's order, and `series` is their sum.
fn bytes_at(origins: &[Origin], sites: &[Site], series: &Series) -> Vec<u64> {
    let has = |index: u32| sites.binary_search_by_key(&index, |site| site.index).is_ok();
    let bytes = |origin: &Origin| match *origin {
        Origin::Period(period) => series.0[period].end_bytes,
        Origin::Peak => sum(sites.iter().map(|site| site.at_peak_bytes)),
        Origin::Failure(failure) => {
            sum(failure.holders.iter().filter(|own| has(own.callsite)).map(|own| own.bytes))
        }
        Origin::Saved => sum(sites.iter().map(|site| site.totals.live_bytes)),
    };
    origins.iter().map(bytes).collect()
}

fn readings<'a>(subject: &Subject<'a>, space: Space) -> Vec<(Origin<'a>, Reading)> {
    let (record, live) = (subject.record, subject.gauge(space, Gauge::Live).0);
    let (usage, periods, process) = (&record.spaces[&space], &record.periods, &record.process);
    let source = steps::source(record).map(|source| source as usize);
    let last = periods.len().saturating_sub(1);

    // Each goes before the reading of some period.
    let mut marks = Vec::new();
    if let Some(peak) = &usage.peak {
        let period = live.iter().position(|point| point.high_bytes >= usage.totals.peak_bytes);
        let origin = (Origin::Peak, Occasion::Peak);
        marks.push((period.unwrap_or(last), origin, &peak.moment, usage.totals.peak_bytes));
    }
    let failures =
        record.failures.iter().filter(|own| record.callsite(own.callsite).space == space);
    for failure in failures.filter(|own| !own.was_allowed).take(MAX_FAILURES) {
        let live_bytes = failure.levels.get(Gauge::Live);
        let next = periods.partition_point(|own| own.end_ns < failure.moment.at_ns);
        // A period lasts until the next allocation, so it may end with what the error freed.
        let ends_later = next.checked_sub(1).is_some_and(|before| {
            let is_last = next > last && process.has_ended;
            let has_risen = live.get(next).is_some_and(|own| own.high_bytes >= live_bytes);
            is_last || live[before].end_bytes < live_bytes && !has_risen && !failure.is_kill
        });
        let origin = (Origin::Failure(failure), Occasion::Failure);
        marks.push((next - usize::from(ends_later), origin, &failure.moment, live_bytes));
    }
    marks.sort_by_key(|&(period, _, moment, _)| (period, moment.at_ns));

    let (mut all, mut marks) = (Vec::new(), marks.into_iter().peekable());
    let mut before = Reading {
        occasion: Occasion::Period,
        at_ns: 0,
        allocations: 0.0,
        step: 0,
        epoch: 0,
        live_bytes: 0,
        high_bytes: None,
    };
    for index in 0..=periods.len() {
        let (origin, end) = match periods.get(index).zip(live.get(index)) {
            Some((period, point)) => {
                let is_exit = index == last && process.has_ended;
                let reading = Reading {
                    occasion: if is_exit { Occasion::Exit } else { Occasion::Period },
                    at_ns: period.end_ns,
                    allocations: before.allocations + period.events as f64,
                    step: source.map_or(0, |at| period.steps[at]),
                    epoch: period.epochs,
                    live_bytes: point.end_bytes,
                    high_bytes: Some(point.high_bytes),
                };
                (Origin::Period(index), reading)
            }
            None => {
                let reading = Reading {
                    occasion: Occasion::Saved,
                    at_ns: process.elapsed_ns,
                    step: source.map_or(0, |at| process.steps[at]),
                    live_bytes: usage.levels.get(Gauge::Live),
                    high_bytes: None,
                    ..before
                };
                (Origin::Saved, reading)
            }
        };
        while let Some((_, (origin, occasion), moment, live_bytes)) =
            marks.next_if(|own| own.0 <= index)
        {
            let since = |at_ns: u64| at_ns.saturating_sub(before.at_ns) as f64;
            let share = (since(moment.at_ns) / since(end.at_ns).max(1.0)).min(1.0);
            let reading = Reading {
                occasion,
                at_ns: moment.at_ns,
                allocations: before.allocations + share * (end.allocations - before.allocations),
                step: source.map_or(0, |at| moment.steps[at].number),
                epoch: before.epoch,
                live_bytes,
                high_bytes: None,
            };
            all.push((origin, reading));
        }
        if end.occasion != Occasion::Saved || !process.has_ended || periods.is_empty() {
            all.push((origin, end));
        }
        before = end;
    }
    // Small blocks are timed by a coarser clock, and a period outlasts its last allocation.
    let mut latest_ns = 0;
    for (_, reading) in &mut all {
        latest_ns = reading.at_ns.max(latest_ns);
        reading.at_ns = latest_ns;
    }
    all
}
