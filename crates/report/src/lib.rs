//! From records to a verdict. The exit report and `gpumem report` share this one analysis.

mod advice;
mod blame;
mod check;
mod diff;
mod failure;
mod fate;
mod finding;
mod group;
mod growing;
mod growth;
mod json;
mod leak;
mod lines;
mod names;
mod notes;
mod parts;
mod pipeline;
mod pool;
mod processes;
mod retained;
mod series;
mod site;
mod spike;
mod steps;
mod subject;
mod suppress;
mod symbols;
mod text;
mod words;

use std::collections::BTreeMap;

use gpumem_record::store::Run;
use gpumem_record::{Bound, Record, Space};

pub use check::{Judgement, Thresholds};
pub use diff::Diff;
pub use finding::Verdict;
use finding::{Finding, Rate};
pub use names::{resolve_names, resolve_unfinished};
use processes::Joint;
use subject::Subject;
use suppress::Patterns;
pub use words::{inert, size};

/// The analysis of one run.
pub struct Report<'a> {
    pub verdict: Verdict,
    /// Ranked, most serious first.
    findings: Vec<Finding<'a>>,
    spaces: BTreeMap<Space, Joint<'a>>,
    notes: Vec<String>,
    /// The processes that were judged.
    records: Vec<&'a Record>,
    subjects: Vec<Subject<'a>>,
    /// Some of the run's files could not be read.
    is_partial: bool,
}

/// Where a space is heading, with all that grows in it.
struct Outlook {
    rate: Rate,
    room: Option<(u64, Bound)>,
}

impl<'a> Report<'a> {
    /// Analyses a run whose records have been through [`resolve_names`].
    pub fn new(run: &'a Run) -> Self {
        let is_judged = |record: &&Record| !processes::is_helper(record, &run.records);
        let records: Vec<_> = run.records.iter().filter(is_judged).collect();
        let mut patterns = Patterns::of(&run.records);
        let subjects: Vec<_> =
            records.iter().map(|record| Subject::new(record, &mut patterns)).collect();
        let findings =
            finding::merge_and_rank(subjects.iter().flat_map(Subject::findings).collect());
        let verdict = match findings.first() {
            Some(finding) => finding.kind,
            None if subjects.iter().any(Subject::repeats_work) => Verdict::Steady,
            None => Verdict::Inconclusive,
        };
        let notes = notes::about(run, &subjects, &patterns);
        Self {
            verdict,
            findings,
            spaces: processes::joint(&records),
            notes,
            records,
            subjects,
            is_partial: !run.unreadable.is_empty(),
        }
    }

    fn outlook(&self, finding: &Finding) -> Outlook {
        let alike = |other: &&Finding| other.space == finding.space;
        let rate = self
            .findings
            .iter()
            .filter(alike)
            .map(|other| other.rate)
            .fold(Rate::default(), Rate::plus);
        let kind = finding.site().map(|site| site.stack.tags.kind).unwrap_or_default();
        Outlook { rate, room: parts::room(finding.record, finding.space, kind) }
    }
}

impl Outlook {
    fn steps_left(&self) -> Option<f64> {
        Some(self.room?.0 as f64 / self.rate.bytes_per_step.filter(|&rate| rate > 0.0)?)
    }

    fn seconds_left(&self) -> Option<f64> {
        Some(60.0 * self.room?.0 as f64 / self.rate.bytes_per_minute.filter(|&rate| rate > 0.0)?)
    }
}
