//! Whether a run passes, for a test or a CI job.

use std::collections::BTreeMap;

use gpumem_record::Space;

use crate::words::{self, size};
use crate::{Report, Verdict};

#[derive(Clone, Copy, Default)]
pub struct Thresholds {
    pub growth_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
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
        if self.verdict <= Verdict::Leaked {
            reasons.push(self.headline().trim_start_matches("gpumem: ").to_owned());
        }
        let mut growths = BTreeMap::<_, u64>::new();
        for row in self.rows() {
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
            let figures = [
                ("growth", growth_bytes, thresholds.growth_bytes),
                ("peak", peak_bytes, thresholds.peak_bytes),
            ];
            for (name, bytes, most_bytes) in figures {
                reasons.extend(most_bytes.filter(|&most| bytes > most).map(|most| {
                    let (bytes, most) = (size(bytes as f64), size(most as f64));
                    format!(
                        "the {name} {} is {bytes}, over --max-{name} {most}",
                        words::in_space(space)
                    )
                }));
            }
        }
        let ranks = self.ranks.iter().map(|member| member.records[0]);
        let mut firsts = self.records.first().copied().into_iter().chain(ranks);
        let is_cut_short = firsts.any(|record| !record.process.has_ended);
        match () {
            _ if !reasons.is_empty() => Judgement::Fails(reasons),
            _ if self.is_partial => {
                Judgement::Unknown("some of the run's records cannot be read".into())
            }
            _ if self.missing_ranks > 0 => {
                Judgement::Unknown("some of the job's ranks left no record".into())
            }
            _ if is_cut_short => Judgement::Unknown("the process has not exited".into()),
            _ if self.verdict == Verdict::Inconclusive => {
                Judgement::Unknown("the run repeated no work".into())
            }
            _ => Judgement::Passes,
        }
    }
}
