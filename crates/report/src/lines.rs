//! A run's figures for each blamed line, under names that hold from one run to the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{Period, Space};
use serde::Serialize;

use crate::group::{self, Group};
use crate::series::Series;
use crate::site::Site;
use crate::subject::Subject;
use crate::{Report, words};

/// Growth is measured from this share of the run, or from its second step if that comes later.
const WARM_UP_SHARE: f64 = 0.05;
const FIRST_STEADY_STEP: u64 = 2;
/// It is measured to the lowest point after this share.
const LATE_SHARE: f64 = 0.9;
/// Every program frees its data as it ends.
const ENDING_PERIODS: usize = 2;
/// A line's pace is measured from this share of the run on.
const RECENT_SHARE: f64 = 2.0 / 3.0;

/// It has no folder and no address, since those differ between checkouts and processes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub space: Space,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Figures {
    pub peak_bytes: u64,
    pub growth_bytes: u64,
    pub live_bytes: u64,
}

pub struct Row<'a> {
    pub line: Line,
    pub figures: Figures,
    /// How fast its troughs rose lately.
    pub bytes_per_minute: f64,
    pub is_estimate: bool,
    /// These are of its heaviest callsite.
    pub rank: Option<u32>,
    pub path: Option<String>,
    pub source: Option<&'a str>,
    pub op: Option<&'a str>,
    pub is_inferred: bool,
}

impl Line {
    pub(crate) fn of(site: &Site) -> Self {
        let blamed = site.blamed;
        // Native code is grouped by function, and so has no one line.
        let place = blamed.filter(|frame| frame.module().is_none()).and_then(|frame| frame.place());
        let library = blamed.and_then(|frame| Some(&frame.module()?.path));
        let file = place.map(|(file, _)| file).or(library);
        Self {
            space: site.space,
            file: file.map(|file| String::from_utf8_lossy(file.name()).into_owned()),
            line: place.map(|(_, line)| line),
            function: blamed.map(|frame| frame.function().into_owned()),
        }
    }

    /// Such as `train.py:41 in main`.
    pub fn name(&self) -> String {
        let function = words::short_function(self.function.as_deref().unwrap_or_default());
        match (&self.file, self.line) {
            (Some(file), Some(number)) => format!("{file}:{number} in {function}"),
            (Some(file), None) => format!("{function} in {file}"),
            (None, _) => "an unknown stack".into(),
        }
    }
}

impl<'a> Row<'a> {
    fn new(subject: &Subject<'a>, group: &Group<'a>) -> Self {
        let heaviest = group.sites.iter().max_by_key(|site| site.totals.peak_bytes);
        let (site, totals) = (heaviest.unwrap_or(&group.sites[0]), group::sum(&group.sites));
        let line = Line::of(site);
        let place = site.blamed.and_then(|frame| frame.place()).filter(|_| line.line.is_some());
        Self {
            line,
            figures: Figures {
                peak_bytes: group.series.peak_bytes(),
                growth_bytes: growth_bytes(subject, &group.series),
                live_bytes: totals.live_bytes,
            },
            bytes_per_minute: bytes_per_minute(subject, &group.series).unwrap_or(0.0),
            is_estimate: totals.peak_variance > 0.0,
            rank: subject.record.process.rank_index(),
            path: place.map(|(file, _)| file.to_text()),
            source: site.blamed.and_then(|frame| site.source(frame)),
            op: site.op(),
            is_inferred: site.is_inferred,
        }
    }

    fn add(&mut self, other: &Self) {
        let (sum, figures) = (&mut self.figures, other.figures);
        sum.peak_bytes = sum.peak_bytes.saturating_add(figures.peak_bytes);
        sum.growth_bytes = sum.growth_bytes.saturating_add(figures.growth_bytes);
        sum.live_bytes = sum.live_bytes.saturating_add(figures.live_bytes);
        self.bytes_per_minute += other.bytes_per_minute;
        self.is_estimate |= other.is_estimate;
    }
}

impl<'a> Report<'a> {
    /// One for each line of each rank, summed over that rank's processes. What grew most is first.
    pub fn rows(&self) -> Vec<Row<'a>> {
        let mut rows = BTreeMap::<_, Row>::new();
        for subject in &self.subjects {
            for row in subject.groups.iter().map(|group| Row::new(subject, group)) {
                let key = (row.rank, row.line.clone());
                rows.entry(key).and_modify(|sum| sum.add(&row)).or_insert(row);
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| Reverse((row.figures.growth_bytes, row.figures.peak_bytes)));
        rows
    }

    /// In a job, each line has the figures of the rank in which it grew most.
    pub(crate) fn lines(&self) -> BTreeMap<Line, Figures> {
        let mut lines = BTreeMap::new();
        self.rows().into_iter().for_each(|row| _ = lines.entry(row.line).or_insert(row.figures));
        lines
    }
}

/// What was gained after warm-up and still held late in the run, whether or not it levelled off.
pub(crate) fn growth_bytes(subject: &Subject, Series(points): &Series) -> u64 {
    let is_steady = |period: &Period| {
        subject.step_source.is_none_or(|source| period.steps[source as usize] >= FIRST_STEADY_STEP)
    };
    let first = subject.record.periods.iter().position(is_steady).unwrap_or(0);
    let first = first.max(subject.axis.period_at(WARM_UP_SHARE));
    let last = points.len().saturating_sub(ENDING_PERIODS);
    let late = points
        .get(subject.axis.period_at(LATE_SHARE).min(last.saturating_sub(1))..last)
        .unwrap_or_default();
    let late_bytes = late.iter().map(|point| point.low_bytes).min().unwrap_or(0);
    late_bytes.saturating_sub(points.get(first).map_or(0, |point| point.end_bytes))
}

fn bytes_per_minute(subject: &Subject, Series(points): &Series) -> Option<f64> {
    let first = subject.axis.period_at(RECENT_SHARE).max(1);
    let last = points.len().checked_sub(ENDING_PERIODS).filter(|&last| last > first)?;
    // A period's trough is at its start, while the level is rising.
    let [from_ns, to_ns] = [first, last].map(|period| subject.record.periods[period - 1].end_ns);
    let bytes = points[last].low_bytes.saturating_sub(points[first].low_bytes);
    (to_ns > from_ns).then(|| 60e9 * bytes as f64 / (to_ns - from_ns) as f64)
}
