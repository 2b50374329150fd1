//! From records to a verdict. The exit report and `gpumem report` share this one analysis.

mod blame;
mod cells;
mod check;
mod cure;
mod diff;
mod doubt;
mod failure;
mod file;
mod files;
mod finding;
mod group;
mod growing;
mod growth;
mod holders;
mod json;
mod leak;
mod lines;
mod live;
mod load;
mod locks;
mod names;
mod notes;
mod parts;
mod pipeline;
mod pool;
mod processes;
mod purpose;
mod ranks;
mod rate;
mod repeats;
mod retained;
mod series;
mod site;
mod slabs;
mod spike;
mod step_peak;
mod steps;
mod subject;
mod suppress;
mod symbols;
mod termination;
#[cfg(test)]
mod tests;
mod text;
pub mod view;
mod words;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use gpumem_record::store::Run;
use gpumem_record::{Bound, Gauge, Record, Space};

pub use cells::name_own_cells;
pub use check::{Case, Judgement, Thresholds};
pub use diff::Diff;
use doubt::Doubt;
pub use file::write_report;
use files::FileNames;
use finding::Finding;
pub use finding::Verdict;
pub use holders::{Suspect, suspects};
pub use lines::{Figures, Line, Row};
pub use live::{Live, heaviest_lines};
pub use load::{load, load_descendants};
pub use names::{resolve_every_frame, resolve_names, resolve_unfinished};
use processes::Joint;
use ranks::Member;
use rate::Rate;
use step_peak::{Batch, StepPeak};
use subject::Subject;
use suppress::Patterns;
pub use termination::is_nearly_full;
pub use text::{Prose, answer};
pub use words::{duration, inert, size, space as space_name};

/// The analysis of one run.
pub struct Report<'a> {
    pub verdict: Verdict,
    /// Ranked, most serious first.
    findings: Vec<Finding<'a>>,
    /// Set if the verdict is `inconclusive`.
    doubt: Option<Doubt<'a>>,
    /// Those of the first record's rank, if the run is a job's.
    spaces: BTreeMap<Space, Joint<'a>>,
    /// Empty unless there are several.
    ranks: Vec<Member<'a>>,
    missing_ranks: usize,
    outlines: &'a [Record],
    notes: Vec<String>,
    /// The processes that were judged.
    records: Vec<&'a Record>,
    subjects: Vec<Subject<'a>>,
    step_peaks: OnceCell<Vec<StepPeak<'a>>>,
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
        let (mut patterns, files) = (Patterns::of(&run.records), FileNames::of(&run.records));
        let judged = run.records.iter().filter(is_judged);
        let mut subjects: Vec<_> =
            judged.map(|record| Subject::new(record, &mut patterns, &files)).collect();
        let findings: Vec<_> = subjects.iter().map(Subject::findings).collect();
        let gist = |record: &Record| {
            let mut own = subjects.iter().zip(&findings);
            let own = own.find(|(subject, _)| std::ptr::eq(subject.record, record));
            own.map(|(subject, own)| subject.gist(own)).or_else(|| record.process.gist.clone())
        };
        let outlines = run.outlines.iter().filter(|own| !processes::is_helper(own, &run.outlines));
        let mut ranks = ranks::compare(subjects.iter().map(|own| own.record).chain(outlines), gist);
        let missing_ranks = if (run.is_job || ranks.len() > 1) && run.left_out == 0 {
            ranks::missing(&ranks)
        } else {
            0
        };
        if ranks.len() < 2 {
            ranks.clear();
        }
        let mut findings = finding::merge_and_rank(findings.into_iter().flatten().collect());
        for finding in findings.iter_mut().filter(|_| !ranks.is_empty()) {
            let symptom = finding.symptom();
            let holders = ranks.iter().filter(|member| member.symptoms.contains(&symptom));
            finding.ranks = holders.map(|member| member.rank.index).collect();
        }

        // A job's report is about the rank of its top finding, or else the one that differs.
        let candidates = ranks::odd_ones(&ranks).into_iter().chain(&ranks);
        let mut candidates = (findings.first().map(Finding::rank).into_iter())
            .chain(candidates.map(|member| Some(member.rank.index)));
        let rank_of = |subject: &Subject| subject.record.process.rank_index();
        let focus = candidates.find(|&rank| subjects.iter().any(|own| rank_of(own) == rank));
        let is_in_focus = |subject: &Subject| ranks.is_empty() || Some(rank_of(subject)) == focus;
        subjects.sort_by_key(|subject| !is_in_focus(subject));
        let doubt = findings.is_empty().then(|| doubt::find(&Vec::from_iter(&subjects))).flatten();
        let calm = if doubt.is_some() { Verdict::Inconclusive } else { Verdict::Steady };
        let verdict = findings.first().map_or(calm, |finding| finding.kind);
        let records: Vec<_> = subjects.iter().map(|subject| subject.record).collect();
        let spaces = processes::joint(&records[..subjects.partition_point(is_in_focus)]);
        let notes = notes::about(run, &subjects, missing_ranks, &patterns);
        Self {
            verdict,
            findings,
            doubt,
            spaces,
            ranks,
            missing_ranks,
            outlines: &run.outlines,
            notes,
            records,
            subjects,
            step_peaks: OnceCell::new(),
            is_partial: !run.unreadable.is_empty(),
        }
    }

    /// Whether a process may yet save a newer record.
    pub fn is_running(&self) -> bool {
        let mut processes =
            self.records.iter().copied().chain(self.outlines).map(|own| &own.process);
        processes.any(|process| process.is_under_way())
    }

    /// For each space, that of its failure if it had one, and otherwise that of its peak.
    fn step_peaks(&self) -> &[StepPeak<'a>] {
        self.step_peaks.get_or_init(|| self.find_step_peaks(None))
    }

    fn find_step_peaks(&self, batch: Option<u64>) -> Vec<StepPeak<'a>> {
        let of_space = |(&space, joint): (&Space, &Joint)| {
            let is_failure =
                |own: &&Finding| own.space == space && own.kind == Verdict::OutOfMemory;
            match self.findings.iter().find(is_failure) {
                Some(failure) => failure.step_peak().cloned(),
                None => StepPeak::at_peak(self.subject_of(joint.largest)?, space, batch),
            }
        };
        self.spaces.iter().filter_map(of_space).collect()
    }

    /// The batch of the step that failed or, if none did, of the device that has the least room.
    fn batch_in(&self, steps: &[StepPeak]) -> Option<Batch> {
        match self.findings.first().filter(|own| own.kind == Verdict::OutOfMemory) {
            Some(failure) => failure.step_peak()?.batch,
            None => steps.iter().filter_map(|own| own.batch).min_by_key(|own| own.largest),
        }
    }

    fn subject_of(&self, record: &Record) -> Option<&Subject<'a>> {
        self.subjects.iter().find(|own| std::ptr::eq(own.record, record))
    }

    fn outlook(&self, finding: &Finding) -> Outlook {
        let alike =
            |other: &&Finding| other.shares_room_with(finding) && !std::ptr::eq(*other, finding);
        let others = self.findings.iter().filter(alike).map(|other| other.rate);
        let rate = others.fold(finding.rate, Rate::plus);
        let kind = finding.site().map(|site| site.stack.tags.kind).unwrap_or_default();
        // A block stops taking pages once it has all been written.
        let usage = finding.record.spaces.get(&finding.space).filter(|_| finding.is_resident);
        let most_bytes = usage.map_or(u64::MAX, |usage| usage.fullest.get(Gauge::Untouched));
        let room = parts::room(finding.record, finding.space, kind);
        // The gauges do not say whose slabs the free bytes are in.
        let is_known = !slabs::is_shared(finding.record, finding.space);
        Outlook { rate, room: room.filter(|&(bytes, _)| bytes <= most_bytes && is_known) }
    }
}

impl Outlook {
    /// How many of some unit it takes to fill the room, at so many bytes each.
    fn left(&self, bytes_each: Option<f64>) -> Option<f64> {
        Some(self.room?.0 as f64 / bytes_each.filter(|&bytes| bytes > 0.0)?)
    }

    fn seconds_left(&self) -> Option<f64> {
        self.left(self.rate.bytes_per_minute).map(|minutes| 60.0 * minutes)
    }
}
