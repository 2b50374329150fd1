//! From records to a verdict. The exit report and `gpumem report` share this one analysis.

mod blame;
mod finding;
mod group;
mod growth;
mod json;
mod leak;
mod names;
mod notes;
mod series;
mod symbols;
mod text;
mod words;

use std::collections::BTreeMap;

use gpumem_record::store::Run;
use gpumem_record::{Record, Space, SpaceTotals};

use finding::Finding;
pub use finding::Verdict;
pub use names::resolve_names;

/// The analysis of one run.
pub struct Report<'a> {
    pub verdict: Verdict,
    /// Ranked, most serious first.
    findings: Vec<Finding<'a>>,
    /// Summed over the run's processes.
    spaces: BTreeMap<Space, SpaceTotals>,
    notes: Vec<String>,
    records: &'a [Record],
}

impl<'a> Report<'a> {
    /// Analyses a run whose records have been through [`resolve_names`].
    pub fn new(run: &'a Run) -> Self {
        let (mut findings, mut repeats_work) = (Vec::new(), false);
        let mut spaces = BTreeMap::<Space, SpaceTotals>::new();
        for record in &run.records {
            let groups = group::of(record);
            repeats_work |= groups.iter().any(group::Group::repeats_work);
            findings.extend(finding::in_groups(record, &groups));
            for (&space, own) in &record.spaces {
                let sum = spaces.entry(space).or_default();
                sum.totals.add(&own.totals);
                sum.reserved_bytes = sum.reserved_bytes.saturating_add(own.reserved_bytes);
                sum.peak_reserved_bytes =
                    sum.peak_reserved_bytes.saturating_add(own.peak_reserved_bytes);
            }
        }
        let findings = finding::merge_and_rank(findings);
        let verdict = match findings.first() {
            Some(finding) => finding.kind,
            None if repeats_work => Verdict::Steady,
            None => Verdict::Inconclusive,
        };
        Self { verdict, findings, spaces, notes: notes::about(run), records: &run.records }
    }
}
