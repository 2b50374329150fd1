//! Whether a run passes, for a test or a CI job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::Space;

use crate::words::{self, size};
use crate::{Figures, Report, Row, Verdict, doubt, termination};

const MAX_LINES: usize = 3;

type Figure = fn(&Figures) -> u64;

#[derive(Clone, Copy, Default)]
pub struct Thresholds {
    pub growth_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub fails_if_inconclusive: bool,
    pub fails_if_crashed: bool,
}

/// Each comes with its reasons.
pub enum Judgement {
    Passes,
    Fails(Vec<String>),
    Unknown(String),
}

/// One condition that a run is held to.
pub struct Case {
    /// It is the same from run to run, so that a CI server can keep its history.
    pub name: String,
    pub judgement: Judgement,
}

impl Judgement {
    /// A failure counts for more than a doubt.
    pub fn of_all(cases: &[Case]) -> Self {
        let (mut reasons, mut doubt) = (Vec::new(), None);
        for case in cases {
            match &case.judgement {
                Self::Passes => {}
                Self::Fails(own) => reasons.extend(own.iter().cloned()),
                Self::Unknown(own) => _ = doubt.get_or_insert(own),
            }
        }
        match reasons.is_empty() {
            true => doubt.cloned().map_or(Self::Passes, Self::Unknown),
            false => Self::Fails(reasons),
        }
    }

    /// It passes if there is no reason to fail and no doubt.
    fn new(reason: Option<String>, doubt: Option<&str>) -> Self {
        match (reason, doubt) {
            (Some(reason), _) => Self::Fails(vec![reason]),
            (None, Some(doubt)) => Self::Unknown(doubt.into()),
            (None, None) => Self::Passes,
        }
    }
}

impl Report<'_> {
    pub fn check(&self, thresholds: Thresholds) -> Vec<Case> {
        let ranks = self.ranks.iter().map(|member| member.records[0]);
        let firsts: Vec<_> = self.records.first().copied().into_iter().chain(ranks).collect();
        // No condition passes on a part of the run.
        let gap = match () {
            _ if self.is_partial => Some("some of the run's records cannot be read"),
            _ if self.missing_ranks > 0 => Some("some of the job's ranks left no record"),
            _ if firsts.iter().any(|record| record.process.termination.is_some()) => {
                Some("the process was killed")
            }
            _ if firsts.iter().any(|record| !record.process.has_ended) => {
                Some("the process has not exited")
            }
            _ => None,
        };
        let is_inconclusive = self.verdict == Verdict::Inconclusive;
        let headline = self.headline().trim_start_matches("gpumem: ").to_owned();
        let fails =
            self.verdict <= Verdict::Leaked || is_inconclusive && thresholds.fails_if_inconclusive;
        let doubt = gap.or(is_inconclusive.then(|| headline.trim_start_matches("INCONCLUSIVE  ")));
        let judgement = Judgement::new(fails.then(|| headline.clone()), doubt);
        let mut cases = vec![Case { name: "verdict".into(), judgement }];
        let crash = firsts.iter().find_map(|record| match doubt::failed_status(record) {
            Some(status) => Some(format!("the process exited with status {status}")),
            None => Some(format!(
                "the process {}",
                termination::phrase(Some(record.process.termination?))
            )),
        });
        if thresholds.fails_if_crashed {
            cases.push(Case { name: "exit status".into(), judgement: Judgement::new(crash, gap) });
        }
        let rows = self.rows();
        let mut growths = BTreeMap::<_, u64>::new();
        for row in &rows {
            let bytes = growths.entry((row.rank, row.line.space)).or_default();
            *bytes = bytes.saturating_add(row.figures.growth_bytes);
        }
        let mut worst = BTreeMap::<Space, [u64; 2]>::new();
        for own in self.holdings() {
            let [growth_bytes, peak_bytes] = worst.entry(own.space).or_default();
            *growth_bytes =
                growths.get(&(own.rank, own.space)).map_or(0, |&bytes| bytes).max(*growth_bytes);
            *peak_bytes = own.peak_bytes.max(*peak_bytes);
        }
        for (space, [growth_bytes, peak_bytes]) in worst {
            let (of_growth, of_peak): (Figure, Figure) =
                (|own| own.growth_bytes, |own| own.peak_bytes);
            let figures = [
                ("growth", growth_bytes, thresholds.growth_bytes, of_growth),
                ("peak", peak_bytes, thresholds.peak_bytes, of_peak),
            ];
            for (name, bytes, most_bytes, figure) in figures {
                let Some(most) = most_bytes else { continue };
                let place = words::in_space(space);
                let reason = (bytes > most).then(|| {
                    let (bytes, most) = (size(bytes as f64), size(most as f64));
                    let lines = top_lines(&rows, space, figure);
                    format!("the {name} {place} is {bytes}, over --max-{name} {most}{lines}")
                });
                let judgement = Judgement::new(reason, gap);
                cases.push(Case { name: format!("{name} {place}"), judgement });
            }
        }
        cases
    }
}

/// The lines that have the most of a figure, each on a line of its own.
fn top_lines(rows: &[Row], space: Space, figure: Figure) -> String {
    let mut rows: Vec<_> = rows.iter().filter(|row| row.line.space == space).collect();
    rows.sort_by_key(|row| Reverse(figure(&row.figures)));
    let top = rows.iter().take(MAX_LINES).filter(|row| figure(&row.figures) > 0);
    let line = |row: &&Row| {
        let (bytes, source) = (size(figure(&row.figures) as f64), row.source.unwrap_or_default());
        format!(
            "\n{}",
            words::inert(&format!("{bytes:>11}  {}  {source}", row.line.name())).trim_end()
        )
    };
    top.map(line).collect()
}
