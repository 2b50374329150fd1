//! The report for a terminal: the answer first, in at most 30 lines of 100 columns.

use std::path::Path;

use gpumem_record::Space;

use crate::blame::{Frame, Owner};
use crate::finding::{self, Finding};
use crate::words::{self, count, size};
use crate::{Report, Verdict};

const MAX_LINES: usize = 30;
const COLUMNS: usize = 100;
const MAX_SPACES: usize = 10;
const MAX_NOTES: usize = 5;
const MAX_FINDINGS: usize = 5;
const PLACE_COLUMNS: usize = 56;

impl Report<'_> {
    /// `saved` is the run's folder, for the hint on the last line.
    pub fn to_text(&self, saved: Option<&Path>) -> String {
        let hint = saved
            .map(|run| format!("More: gpumem report {} --format json", words::shell_word(run)));
        let closing = [self.table(), self.notes_shown(), hint.iter().cloned().collect()];
        let closing = closing.into_iter().filter(|lines| !lines.is_empty());
        let closing: Vec<_> =
            closing.flat_map(|lines| [String::new()].into_iter().chain(lines)).collect();

        let mut lines = vec![self.headline()];
        let mut shown = 0;
        for (rank, finding) in self.findings.iter().take(MAX_FINDINGS).enumerate() {
            let paragraph = paragraph(rank + 1, finding);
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
        lines.extend(closing);
        // The hint is there to be copied, so it is never cut.
        let fitted = |line: &String| {
            let columns = if hint.as_ref() == Some(line) { usize::MAX } else { COLUMNS };
            words::fit(words::inert(line).trim_end(), columns) + "\n"
        };
        lines.iter().map(fitted).collect()
    }

    fn headline(&self) -> String {
        let Some(top) = self.findings.first() else {
            return match self.verdict {
                Verdict::Steady => "gpumem: STEADY  no line keeps growing after warm-up".into(),
                _ => "gpumem: INCONCLUSIVE  the run was too short to tell: it repeated no work"
                    .into(),
            };
        };
        let alike =
            self.findings.iter().filter(|other| (other.kind, other.space) == (top.kind, top.space));
        let bytes = size(alike.clone().map(|finding| finding.bytes as f64).sum());
        let about = if alike.clone().any(|finding| finding.variance > 0.0) { "about " } else { "" };
        match top.kind {
            Verdict::Growing => format!(
                "gpumem: GROWING  {about}{bytes} gained {}, and still rising",
                words::in_space(top.space)
            ),
            _ => {
                format!("gpumem: LEAKED  {about}{bytes} {} never freed", words::in_space(top.space))
            }
        }
    }

    fn table(&self) -> Vec<String> {
        let row = |name: &str, [live, peak, reserved]: [String; 3]| {
            format!("{name:<10}{live:>10}{peak:>11}{reserved:>14}")
        };
        let mut spaces: Vec<_> = self.spaces.iter().collect();
        // The host is last, and always shown.
        let hidden = spaces.len().saturating_sub(MAX_SPACES);
        spaces.drain(spaces.len().saturating_sub(hidden + 1)..spaces.len().saturating_sub(1));
        let rows = spaces.into_iter().map(|(&space, figures)| {
            let totals = &figures.totals;
            let estimate = |bytes: u64, variance: f64| {
                format!("{}{}", if variance > 0.0 { "~" } else { "" }, size(bytes as f64))
            };
            let label = if space == Space::Host { "RSS " } else { "" };
            let reserved = format!("{label}{}", size(figures.peak_reserved_bytes as f64));
            let (live, peak) = (
                estimate(totals.live_bytes, totals.live_variance),
                estimate(totals.peak_bytes, totals.peak_variance),
            );
            row(&words::space(space), [live, peak, reserved])
        });
        let header = row("", ["live", "peak", "reserved"].map(String::from));
        let more = (hidden > 0).then(|| format!("and {}", count(hidden as f64, "more space")));
        if self.spaces.is_empty() {
            Vec::new()
        } else {
            [header].into_iter().chain(rows).chain(more).collect()
        }
    }

    fn notes_shown(&self) -> Vec<String> {
        let mut general = Vec::new();
        if self
            .spaces
            .values()
            .any(|space| space.totals.peak_variance + space.totals.live_variance > 0.0)
        {
            general.push("~ marks an estimate from samples.".into());
        }
        if self.records.len() > 1 {
            general.push(format!(
                "The table adds up {}.",
                count(self.records.len() as f64, "process")
            ));
        }
        let mut lines: Vec<String> = Vec::new();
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

fn paragraph(rank: usize, finding: &Finding) -> Vec<String> {
    let mut lines = vec![String::new(), format!("{rank}. {}", summary(finding))];
    let Some(blamed) = finding.blamed() else {
        lines.push("   at a callsite whose stack is unknown".into());
        return lines;
    };
    lines.push(format!(
        "   {:<30} {}",
        place(blamed) + " ",
        finding.source(blamed).unwrap_or_default()
    ));
    let is_blamed = |frame: &Frame| frame.culprit() == blamed.culprit();
    let inside = || finding.frames().take_while(|frame| !is_blamed(frame));
    let is_telling = |frame: &Frame| {
        !frame.is_plumbing()
            && !matches!(frame.owner(), Some(Owner::Runtime | Owner::Interpreter | Owner::Cuda))
    };
    let is_native = |frame: &Frame| matches!(frame, Frame::Native { symbol: Some(_), .. });
    if let Some(entry) = inside().filter(is_native).find(is_telling) {
        lines.push(format!("   allocated here through {}", place(entry)));
    }
    let mut outside =
        finding.frames().skip_while(|frame| !is_blamed(frame)).filter(|frame| !is_blamed(frame));
    if let Some(caller) = outside.find(|frame| frame.is_users() && frame.function() != "_start") {
        lines.push(format!("   called from {}", place(caller)));
    }
    lines
}

fn summary(finding: &Finding) -> String {
    let (mark, error) = match finding.variance > 0.0 {
        true => ("~", format!(" (estimate, ±{})", size(finding::error_bytes(finding.variance)))),
        false => ("", String::new()),
    };
    let sign = if finding.kind == Verdict::Growing { "+" } else { "" };
    let (bytes, blocks) = (size(finding.bytes as f64), count(finding.blocks.max(1.0), "block"));
    let mut text =
        format!("{sign}{bytes}{error} {}, {mark}{blocks}", words::in_space(finding.space));
    text += &match finding.bytes_per_minute {
        Some(rate) => format!(", rising by {} a minute", size(rate)),
        None if finding.kind == Verdict::Leaked => ", never freed".into(),
        None => String::new(),
    };
    if finding.pids.len() > 1 {
        text += &format!(", in {}", count(finding.pids.len() as f64, "process"));
    } else if !finding.record.process.ancestors.is_empty() {
        text += &format!(", in process {}", finding.record.process.pid);
    }
    text
}

/// `train.py:41 in main`, or as much of that as is known.
fn place(frame: Frame) -> String {
    let function = words::fit(&words::short_function(&frame.function()), PLACE_COLUMNS);
    let name = |path: &gpumem_record::FilePath| {
        words::fit(&String::from_utf8_lossy(path.name()), PLACE_COLUMNS)
    };
    match (frame.place(), frame) {
        (Some((file, line)), _) => format!("{}:{line} in {function}", name(file)),
        (None, Frame::Native { module, symbol: Some(_), .. }) => {
            format!("{function} in {}", name(&module.path))
        }
        (None, _) => function,
    }
}
