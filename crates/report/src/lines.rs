//! A run's figures for each blamed line, under names that hold from one run to the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{Gauge, Kind, Record, Space};
use serde::Serialize;

use crate::group::{self, Group};
use crate::series::Series;
use crate::site::Site;
use crate::subject::Subject;
use crate::{Report, processes, words};

/// It has no address, and only the folders that tell its file from another of the same name, since
/// the rest differ between checkouts and processes.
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
    /// Zero unless it is still rising.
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
        let file = site.file.or(library.map(|file| file.name()));
        Self {
            space: site.space,
            file: file.map(|file| String::from_utf8_lossy(file).into_owned()),
            line: place.map(|(_, line)| line),
            function: blamed.map(|frame| frame.function().into_owned()),
        }
    }

    pub(crate) fn without_folders(self) -> Self {
        let base_name = |file: String| file.rsplit('/').next().unwrap_or_default().into();
        Self { file: self.file.map(base_name), ..self }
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
    fn new(subject: &Subject<'a>, group: &Group<'a>, space: &[Series; 2]) -> Self {
        let heaviest = group.sites.iter().max_by_key(|site| site.totals.peak_bytes);
        let (site, totals) = (heaviest.unwrap_or(&group.sites[0]), group::sum(&group.sites));
        let line = Line::of(site);
        let place = site.blamed.and_then(|frame| frame.place()).filter(|_| line.line.is_some());
        let rate = subject.growth(&group.series).map(|growth| subject.rate(&growth));
        Self {
            line,
            figures: Figures {
                peak_bytes: peak_bytes(group, space),
                growth_bytes: subject.gained_bytes(&group.series),
                live_bytes: totals.live_bytes,
            },
            bytes_per_minute: rate.and_then(|rate| rate.bytes_per_minute).unwrap_or(0.0),
            is_estimate: totals.peak_variance > 0.0,
            rank: subject.record.process.rank_index(),
            path: place.map(|(file, _)| file.to_text()),
            source: site.blamed.and_then(|frame| site.source(frame)),
            op: site.op(),
            is_inferred: site.is_inferred,
        }
    }

    /// One line in several processes, of which only those that ran at the same time add up.
    fn join(mut rows: Vec<(&Record, Self)>) -> Self {
        let most = |figure: fn(&Self) -> u64| {
            processes::most_at_once(rows.iter().map(|(record, row)| (*record, figure(row))))
        };
        let figures = Figures {
            peak_bytes: most(|row| row.figures.peak_bytes),
            growth_bytes: most(|row| row.figures.growth_bytes),
            live_bytes: most(|row| row.figures.live_bytes),
        };
        let bytes_per_minute = most(|row| row.bytes_per_minute as u64) as f64;
        let is_estimate = rows.iter().any(|(_, row)| row.is_estimate);
        Self { figures, bytes_per_minute, is_estimate, ..rows.swap_remove(0).1 }
    }
}

impl<'a> Report<'a> {
    /// One for each line of each rank, over all of that rank's processes. What grew most is first.
    pub fn rows(&self) -> Vec<Row<'a>> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for subject in &self.subjects {
            for groups in subject.groups.chunk_by(|a, b| a.space == b.space) {
                let is_live =
                    |own: &&Site| own.space == groups[0].space && own.stack.tags.kind != Kind::Slab;
                let lines = subject.sites.iter().filter(is_live);
                let lines = Series::sum(subject.axis.periods(), lines.map(|own| &own.history[..]));
                let space = [subject.gauge(groups[0].space, Gauge::Live), lines];
                for row in groups.iter().map(|group| Row::new(subject, group, &space)) {
                    let key = (row.rank, row.line.clone());
                    rows.entry(key).or_default().push((subject.record, row));
                }
            }
        }
        let mut rows: Vec<_> = rows.into_values().map(Row::join).collect();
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

/// The crests of a line's callsites need not have coincided, so their sum is held to what the
/// space's own crest leaves beside the other lines' troughs.
fn peak_bytes(group: &Group, [space, lines]: &[Series; 2]) -> u64 {
    let periods = group.series.0.iter().zip(&space.0).zip(&lines.0);
    let crests = periods.map(|((own, space), lines)| {
        let others_bytes = lines.low_bytes.saturating_sub(own.low_bytes);
        own.high_bytes.min(space.high_bytes.saturating_sub(others_bytes))
    });
    let of_sites = group.sites.iter().map(|site| site.totals.peak_bytes);
    let most_bytes = of_sites.clone().fold(0, u64::saturating_add);
    crests.chain(of_sites).max().unwrap_or(0).min(most_bytes)
}
