//! What changed between two runs, line by line.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lines::{Figures, Line};
use crate::words::{self, count, size};
use crate::{Report, Verdict, json};

const MAX_ROWS: usize = 20;
const NAME_COLUMNS: usize = 46;

pub struct Diff {
    verdicts: [Verdict; 2],
    /// The largest change first.
    changes: Vec<(Line, [Figures; 2])>,
}

impl Diff {
    pub fn new(before: &Report, after: &Report) -> Self {
        let sides = [before.lines(), after.lines()];
        let lines: BTreeSet<_> = sides.iter().flat_map(|side| side.keys()).collect();
        let figures =
            |line: &Line| sides.each_ref().map(|side| side.get(line).copied().unwrap_or_default());
        let mut changes: Vec<_> =
            lines.into_iter().map(|line| (line.clone(), figures(line))).collect();
        changes.retain(|(_, [then, now])| then != now);
        changes.sort_by_key(|(_, [then, now])| {
            let by = |figure: fn(&Figures) -> u64| figure(then).abs_diff(figure(now));
            Reverse(
                by(|own| own.peak_bytes)
                    .max(by(|own| own.growth_bytes))
                    .max(by(|own| own.live_bytes)),
            )
        });
        Self { verdicts: [before.verdict, after.verdict], changes }
    }

    pub fn to_text(&self) -> String {
        let [before, after] = self.verdicts.map(Verdict::name);
        let mut lines = vec![format!("gpumem: {before} -> {after}"), String::new()];
        let row = |[peak, growth, live, space, name]: [String; 5]| {
            format!("{peak:>10}{growth:>11}{live:>11}  {space:<10}{name}")
        };
        lines.push(match self.changes.is_empty() {
            true => "No line changed.".into(),
            false => row(["peak", "growth", "at end", "space", "allocated at"].map(String::from)),
        });
        for (line, [then, now]) in self.changes.iter().take(MAX_ROWS) {
            let change = |figure: fn(&Figures) -> u64| match (figure(then), figure(now)) {
                (then, now) if then == now => "0".into(),
                (then, now) => format!(
                    "{}{}",
                    if now > then { '+' } else { '-' },
                    size(now.abs_diff(then) as f64)
                ),
            };
            let [peak, growth, live] = [
                change(|own| own.peak_bytes),
                change(|own| own.growth_bytes),
                change(|own| own.live_bytes),
            ];
            let name = words::fit(&words::inert(&line.name()), NAME_COLUMNS);
            lines.push(row([peak, growth, live, words::space(line.space), name]));
        }
        if let hidden @ 1.. = self.changes.len().saturating_sub(MAX_ROWS) {
            lines.push(format!("and {} with --format json", count(hidden as f64, "more line")));
        }
        lines.join("\n") + "\n"
    }

    pub fn to_json(&self) -> String {
        let changes = self.changes.iter().map(|(line, [before, after])| {
            let Line { file, line: number, function, .. } = line;
            let fields = json!({ "file": file, "line": number, "function": function, "before": before, "after": after });
            json::join([json::space(line.space), fields])
        });
        let [before, after] = &self.verdicts;
        format!(
            "{:#}\n",
            json!({ "schema": 1, "before": before, "after": after, "changes": Value::from_iter(changes) })
        )
    }
}
