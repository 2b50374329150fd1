//! The figures of each space, rank and line.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{Record, Space};

use crate::lines::{Line, Row};
use crate::{Report, parts, pool, processes, steps, text, words};

/// One space, over the processes of the rank that the report is about.
pub struct SpaceFigures {
    pub space: Space,
    pub peak_bytes: u64,
    pub live_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub peak_is_estimate: bool,
    pub live_is_estimate: bool,
    /// Those of its largest process, when that was at its fullest.
    pub parts: Vec<(&'static str, u64)>,
    /// What gpumem's pool did there, in words.
    pub pool: Option<String>,
}

pub struct RankFigures<'a> {
    pub index: u32,
    pub host: Option<&'a str>,
    pub verdict: Option<&'static str>,
    /// Resident, and live on its fullest device.
    pub peak_bytes: [u64; 2],
    pub difference: Option<String>,
}

pub struct LineFigures<'a> {
    pub row: Row<'a>,
    /// What it held when its space was at its peak. The row's own peak may have come at another time.
    pub at_peak_bytes: u64,
    /// Every op that allocated under it.
    pub ops: BTreeSet<&'a str>,
}

impl<'a> Report<'a> {
    pub fn space_figures(&self) -> Vec<SpaceFigures> {
        let figures = self.spaces.iter().map(|(&space, joint)| {
            let parts = parts::of(joint.largest, space).into_iter();
            let pool =
                joint.largest.spaces[&space].pool.map(|own| pool::lines(joint.largest, &own));
            SpaceFigures {
                space,
                peak_bytes: joint.totals.peak_bytes,
                live_bytes: joint.totals.live_bytes,
                peak_reserved_bytes: joint.peak_reserved_bytes,
                peak_is_estimate: joint.totals.peak_variance > 0.0,
                live_is_estimate: joint.totals.live_variance > 0.0,
                parts: parts.map(|(part, bytes)| (part.name(), bytes)).collect(),
                pool: pool.map(|[levels, calls]| format!("{}; {}", levels.trim(), calls.trim())),
            }
        });
        figures.collect()
    }

    /// Those that differ come first.
    pub fn rank_figures(&self) -> Vec<RankFigures<'_>> {
        let mut ranks = Vec::from_iter(self.ranks.iter().map(|member| RankFigures {
            index: member.rank.index,
            host: member.host(),
            verdict: member.verdict.map(|verdict| verdict.name()),
            peak_bytes: member.peaks,
            difference: member.differences.first().map(text::clause),
        }));
        ranks.sort_by_key(|own| own.difference.is_none());
        ranks
    }

    /// In the order of [`Report::rows`].
    pub fn line_figures(&self) -> Vec<LineFigures<'a>> {
        let mut lines = BTreeMap::<_, (Vec<(&Record, u64)>, BTreeSet<_>)>::new();
        for subject in &self.subjects {
            for group in &subject.groups {
                let heaviest = group.sites.iter().max_by_key(|site| site.totals.peak_bytes);
                let line = Line::of(heaviest.unwrap_or(&group.sites[0]));
                let (held, ops) =
                    lines.entry((subject.record.process.rank_index(), line)).or_default();
                let at_peak = group.sites.iter().map(|site| site.at_peak_bytes);
                held.push((subject.record, at_peak.fold(0, u64::saturating_add)));
                ops.extend(group.sites.iter().filter_map(|site| site.op()));
            }
        }
        let figures = self.rows().into_iter().map(|row| {
            let (held, ops) = lines.remove(&(row.rank, row.line.clone())).unwrap_or_default();
            LineFigures { at_peak_bytes: processes::most_at_once(held.into_iter()), ops, row }
        });
        figures.collect()
    }

    /// The processes whose callsites were read.
    pub fn process_count(&self) -> usize {
        self.records.len()
    }

    /// Such as `1,200 steps`.
    pub fn steps_taken(&self) -> Option<String> {
        let most = self.records.iter().filter_map(|record| steps::count(record)).max()?;
        Some(words::count(most as f64, "step"))
    }

    /// How the run ended, and what was not seen.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}
