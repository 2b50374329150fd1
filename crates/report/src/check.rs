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

impl Report<'_> {
    pub fn check(&self, thresholds: Thresholds) -> Judgement {
        let mut reasons = Vec::new();
        let is_inconclusive = self.verdict == Verdict::Inconclusive;
        let headline = self.headline().trim_start_matches("gpumem: ").to_owned();
        if self.verdict <= Verdict::Leaked || is_inconclusive && thresholds.fails_if_inconclusive {
            reasons.push(headline.clone());
        }
        let ranks = self.ranks.iter().map(|member| member.records[0]);
        let firsts: Vec<_> = self.records.first().copied().into_iter().chain(ranks).collect();
        let crash = firsts.iter().find_map(|record| match doubt::failed_status(record) {
            Some(status) => Some(format!("the process exited with status {status}")),
            None => Some(format!(
                "the process {}",
                termination::phrase(Some(record.process.termination?))
            )),
        });
        reasons.extend(crash.filter(|_| thresholds.fails_if_crashed));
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
                reasons.extend(most_bytes.filter(|&most| bytes > most).map(|most| {
                    let (bytes, most) = (size(bytes as f64), size(most as f64));
                    let (place, lines) = (words::in_space(space), top_lines(&rows, space, figure));
                    format!("the {name} {place} is {bytes}, over --max-{name} {most}{lines}")
                }));
            }
        }
        let is_cut_short = firsts.iter().any(|record| !record.process.has_ended);
        match () {
            _ if !reasons.is_empty() => Judgement::Fails(reasons),
            _ if self.is_partial => {
                Judgement::Unknown("some of the run's records cannot be read".into())
            }
            _ if self.missing_ranks > 0 => {
                Judgement::Unknown("some of the job's ranks left no record".into())
            }
            _ if is_cut_short => Judgement::Unknown("the process has not exited".into()),
            _ if is_inconclusive => {
                Judgement::Unknown(headline.trim_start_matches("INCONCLUSIVE  ").into())
            }
            _ => Judgement::Passes,
        }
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
