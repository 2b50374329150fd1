//! A run's figures for each blamed line, under names that hold from one run to the next.

use std::collections::BTreeMap;

use gpumem_record::Space;
use serde::Serialize;

use crate::Report;
use crate::group::{self, Group};
use crate::subject::Subject;

/// Growth is measured from this share of the run, or from its second step if that comes later.
const WARM_UP_SHARE: f64 = 0.05;
const FIRST_STEADY_STEP: u64 = 2;
/// It is measured to the lowest point after this share.
const LATE_SHARE: f64 = 0.9;
/// Every program frees its data as it ends.
const ENDING_PERIODS: usize = 2;

/// It has no folder and no address, since those differ between checkouts and processes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    pub space: Space,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    pub peak_bytes: u64,
    pub growth_bytes: u64,
    pub live_bytes: u64,
}

impl Report<'_> {
    /// Summed over the run's processes.
    pub(crate) fn lines(&self) -> BTreeMap<Line, Figures> {
        let mut lines = BTreeMap::<_, Figures>::new();
        for (subject, group) in
            self.subjects.iter().flat_map(|own| own.groups.iter().map(move |group| (own, group)))
        {
            let blamed = group.sites[0].blamed;
            // Native code is grouped by function, and so has no one line.
            let place =
                blamed.filter(|frame| frame.module().is_none()).and_then(|frame| frame.place());
            let file = place
                .map(|(file, _)| file)
                .or(blamed.and_then(|frame| Some(&frame.module()?.path)));
            let line = Line {
                space: group.space,
                file: file.map(|file| String::from_utf8_lossy(file.name()).into_owned()),
                line: place.map(|(_, line)| line),
                function: blamed.map(|frame| frame.function().into_owned()),
            };
            let peak_bytes = group.series.0.iter().map(|point| point.high_bytes).max().unwrap_or(0);
            let sum = lines.entry(line).or_default();
            sum.peak_bytes = sum.peak_bytes.saturating_add(peak_bytes);
            sum.growth_bytes = sum.growth_bytes.saturating_add(growth_bytes(subject, group));
            sum.live_bytes = sum.live_bytes.saturating_add(group::sum(&group.sites).live_bytes);
        }
        lines
    }
}

/// What a line gained after warm-up and still held late in the run, whether or not it levelled off.
fn growth_bytes(subject: &Subject, group: &Group) -> u64 {
    let (points, periods) = (&group.series.0, &subject.record.periods);
    let is_steady = |period: &gpumem_record::Period| {
        subject.step_source.is_none_or(|source| period.steps[source as usize] >= FIRST_STEADY_STEP)
    };
    let first =
        periods.iter().position(is_steady).unwrap_or(0).max(subject.axis.period_at(WARM_UP_SHARE));
    let last = points.len().saturating_sub(ENDING_PERIODS);
    let late = points
        .get(subject.axis.period_at(LATE_SHARE).min(last.saturating_sub(1))..last)
        .unwrap_or_default();
    let late_bytes = late.iter().map(|point| point.low_bytes).min().unwrap_or(0);
    late_bytes.saturating_sub(points.get(first).map_or(0, |point| point.end_bytes))
}
