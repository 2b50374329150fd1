//! The report for a terminal: the answer first, in at most 30 lines of 100 columns.

mod advice;
mod headline;
mod holders;
mod live;
mod pace;
mod paragraph;
mod ranks;
mod step;
mod table;
mod unwrapped;
mod warning;

use std::path::Path;

pub(crate) use advice::sentence;
pub(crate) use headline::next_run;
pub use holders::answer;
pub(crate) use holders::native_code;
pub(crate) use ranks::clause;
pub(crate) use step::tensor_of;
pub use unwrapped::{HolderWords, Wording};

use crate::doubt::Doubt;
use crate::words::{self, count};
use crate::{Report, Verdict};

const MAX_LINES: usize = 30;
const COLUMNS: usize = 100;
const MAX_NOTES: usize = 4;
const MAX_FINDINGS: usize = 5;

/// Each list of strings is a list of lines.
pub struct Prose {
    pub headline: String,
    pub ranks: Vec<String>,
    pub findings: Vec<Vec<String>>,
    pub tables: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

impl Report<'_> {
    /// `saved` is the run's folder, for the hint on the last line.
    pub fn to_text(&self, saved: Option<&Path>) -> String {
        let job =
            if self.records.iter().any(|own| own.process.rank.is_some()) { " --job" } else { "" };
        let hint = saved.map(|run| {
            format!("More: gpumem report {}{job} --format html", words::shell_word(run))
        });
        let closing = [
            self.rank_table(),
            self.table(),
            self.step_lines(),
            self.notes_shown(),
            hint.iter().cloned().collect(),
        ];
        let closing = closing.into_iter().filter(|lines| !lines.is_empty());
        let closing: Vec<_> =
            closing.flat_map(|lines| [String::new()].into_iter().chain(lines)).collect();

        let mut lines = vec![self.headline()];
        lines.extend(self.rank_verdict());
        lines.extend(self.doubt_lines());
        let mut shown = 0;
        for (rank, finding) in self.findings.iter().take(MAX_FINDINGS).enumerate() {
            let paragraph = paragraph::lines(rank + 1, finding);
            if shown > 0 && lines.len() + paragraph.len() + 1 + closing.len() > MAX_LINES {
                break;
            }
            lines.extend(paragraph);
            shown += 1;
        }
        if shown < self.findings.len() {
            lines.push(format!(
                "   and {} in the JSON report",
                count((self.findings.len() - shown) as f64, "more finding")
            ));
        }
        // The first finding is never cut, so the tables make way for it.
        let room = MAX_LINES.saturating_sub(lines.len() + hint.iter().len());
        let (tables, last) = closing.split_at(closing.len() - hint.iter().len());
        lines.extend(tables.iter().take(room).chain(last).cloned());
        // The hint is there to be copied, so it is never cut.
        let fitted = |line: &String| {
            let columns = if hint.as_ref() == Some(line) { usize::MAX } else { COLUMNS };
            words::fit(words::inert(line).trim_end(), columns) + "\n"
        };
        lines.iter().map(fitted).collect()
    }

    /// The same words with nothing left out or cut, for a page that has room.
    pub fn to_prose(&self) -> Prose {
        let findings = self.findings.iter().enumerate();
        let findings = findings.map(|(rank, own)| paragraph::lines(rank + 1, own).split_off(1));
        let doubt = self.doubt.as_ref().map(|_| self.doubt_lines().split_off(1));
        Prose {
            headline: self.headline(),
            ranks: self.rank_verdict(),
            findings: findings.chain(doubt).collect(),
            tables: [self.rank_table(), self.table(), self.step_lines()]
                .into_iter()
                .filter(|own| !own.is_empty())
                .collect(),
            notes: self.notes.iter().cloned().chain(self.general_notes()).collect(),
        }
    }

    /// What an inconclusive run holds, and the run that would settle it.
    fn doubt_lines(&self) -> Vec<String> {
        let Some(doubt) = &self.doubt else { return Vec::new() };
        let mut lines = match doubt {
            Doubt::Unsettled(finding) => paragraph::lines(1, finding),
            _ => vec![String::new()],
        };
        lines.push(format!("   to settle it: {}", next_run(doubt)));
        lines
    }

    /// A failure has its step's peak in its own paragraph.
    fn step_lines(&self) -> Vec<String> {
        let fullest = self.step_peaks().iter().max_by_key(|own| own.bytes);
        let Some(fullest) = fullest.filter(|_| self.verdict != Verdict::OutOfMemory) else {
            return Vec::new();
        };
        let subject = self.subject_of(fullest.record);
        let imbalance = subject.and_then(|subject| fullest.imbalance(subject, false));
        step::summary(fullest, self.batch_in(self.step_peaks()), imbalance.as_ref())
    }

    fn general_notes(&self) -> Vec<String> {
        let mut general = Vec::new();
        if self
            .spaces
            .values()
            .any(|space| space.totals.peak_variance + space.totals.live_variance > 0.0)
        {
            general.push("~ marks an estimate from samples.".into());
        }
        if !self.ranks.is_empty() {
            let rank = self.records[0].process.rank_index();
            let whose = rank.map_or("the launcher".into(), |rank| format!("rank {rank}"));
            general.push(format!("The table of spaces is of {whose}."));
        } else if self.records.len() > 1 {
            general.push(format!(
                "The table adds up {}, and gives the parts of the largest.",
                count(self.records.len() as f64, "process")
            ));
        }
        general
    }

    fn notes_shown(&self) -> Vec<String> {
        let (general, mut lines) = (self.general_notes(), Vec::<String>::new());
        for note in self.notes.iter().chain(&general) {
            match lines.last_mut() {
                Some(line) if line.len() + note.len() < COLUMNS => *line += &format!(" {note}"),
                _ => lines.push(note.clone()),
            }
        }
        lines.truncate(MAX_NOTES);
        lines
    }
}
