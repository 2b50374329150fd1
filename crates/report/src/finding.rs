//! Findings: a group in one space, with what is wrong with it.

use std::cmp::Reverse;

use gpumem_record::{Callsite, Record, Space};
use serde::Serialize;

use crate::blame::{self, Culprit, Frame};
use crate::group::{self, Group};
use crate::series::Axis;
use crate::{growth, leak};

/// Sampling errors are stated as this many standard deviations.
const ERROR_DEVIATIONS: f64 = 3.0;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Growing,
    Leaked,
    Steady,
    Inconclusive,
}

pub(crate) struct Finding<'a> {
    pub kind: Verdict,
    pub space: Space,
    culprit: Culprit<'a>,
    pub bytes: u64,
    /// The sampling variance of `bytes`.
    pub variance: f64,
    pub blocks: f64,
    pub bytes_per_minute: Option<f64>,
    pub pids: Vec<u32>,
    /// The heaviest callsite, and the record that it is in.
    pub site: &'a Callsite,
    pub record: &'a Record,
}

pub(crate) fn error_bytes(variance: f64) -> f64 {
    ERROR_DEVIATIONS * variance.sqrt()
}

/// What is wrong in one process.
pub(crate) fn in_groups<'a>(record: &'a Record, groups: &[Group<'a>]) -> Vec<Finding<'a>> {
    let axis = Axis::new(&record.periods);
    groups
        .iter()
        .filter_map(|group| growing(record, group, &axis).or_else(|| leaked(record, group)))
        .collect()
}

fn growing<'a>(record: &'a Record, group: &Group<'a>, axis: &Axis) -> Option<Finding<'a>> {
    let held = |site: &Callsite| {
        site.history.iter().map(|point| point.low_bytes).max().unwrap_or_default()
    };
    // Callsites that hold nothing from one period to the next add no error to the troughs.
    let holders: Vec<_> = group.sites.iter().copied().filter(|site| held(site) > 0).collect();
    let totals = group::sum(&holders);
    let growth = growth::of(&group.series, axis, error_bytes(totals.peak_variance))?;
    let (first, last) = growth.late_periods.into_inner();
    let began_ns = record.periods[first.saturating_sub(1)].end_ns;
    let minutes = record.periods[last].end_ns.saturating_sub(began_ns) as f64 / 60e9;
    let rise = |site: &&Callsite| {
        let before = site.history.iter().rfind(|point| usize::from(point.period) < first);
        (held(site).saturating_sub(before.map_or(0, |point| point.low_bytes)), held(site))
    };
    Some(Finding {
        bytes: growth.bytes,
        variance: totals.peak_variance,
        blocks: totals.peak_blocks
            * (growth.bytes as f64 / totals.peak_bytes.max(1) as f64).min(1.0),
        bytes_per_minute: (minutes > 0.0).then(|| growth.late_bytes as f64 / minutes),
        ..Finding::new(Verdict::Growing, record, group, holders.into_iter().max_by_key(rise)?)
    })
}

fn leaked<'a>(record: &'a Record, group: &Group<'a>) -> Option<Finding<'a>> {
    let sites: Vec<_> =
        group.sites.iter().copied().filter(|site| leak::is_leaked(record, site)).collect();
    let totals = group::sum(&sites);
    let site = sites.into_iter().max_by_key(|site| site.totals.live_bytes)?;
    leak::is_large_enough(record, group.space, totals.live_bytes).then(|| Finding {
        bytes: totals.live_bytes,
        variance: totals.live_variance,
        blocks: totals.live_blocks,
        ..Finding::new(Verdict::Leaked, record, group, site)
    })
}

/// Joins findings that several processes share, and puts the most serious first.
pub(crate) fn merge_and_rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| {
        (finding.kind, finding.space, finding.culprit, Reverse(finding.bytes))
    });
    findings.dedup_by(|lighter, kept| {
        let same =
            (lighter.kind, lighter.space, lighter.culprit) == (kept.kind, kept.space, kept.culprit);
        if same {
            kept.bytes = kept.bytes.saturating_add(lighter.bytes);
            kept.variance += lighter.variance;
            kept.blocks += lighter.blocks;
            kept.bytes_per_minute =
                kept.bytes_per_minute.map(|own| own + lighter.bytes_per_minute.unwrap_or(0.0));
            kept.pids.append(&mut lighter.pids);
        }
        same
    });
    findings.sort_by_key(|finding| (finding.kind, Reverse(finding.bytes)));
    findings
}

impl<'a> Finding<'a> {
    fn new(kind: Verdict, record: &'a Record, group: &Group<'a>, site: &'a Callsite) -> Self {
        Self {
            kind,
            space: group.space,
            culprit: group.culprit,
            bytes: 0,
            variance: 0.0,
            blocks: 0.0,
            bytes_per_minute: None,
            pids: vec![record.process.pid],
            site,
            record,
        }
    }

    pub fn blamed(&self) -> Option<Frame<'a>> {
        blame::blamed(self.record, &self.site.stack)
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> {
        blame::frames(self.record, &self.site.stack)
    }

    /// The text of a frame's line, if it was looked up.
    pub fn source(&self, frame: Frame) -> Option<&'a str> {
        let (file, line) = frame.place()?;
        self.record.names.source_lines.get(&(file.clone(), line))?.as_deref()
    }
}
