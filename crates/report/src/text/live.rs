//! What is live, or what changed between two moments, for a terminal or a notebook.

use std::cmp::Reverse;

use gpumem_record::{Kind, Space};

use super::{COLUMNS, holders, paragraph};
use crate::cells;
use crate::holders::Holding;
use crate::live::{Entry, LEAST_HOST_BYTES, Live, Section};
use crate::words::{self, size};

const MAX_ENTRIES: usize = 20;
const MAX_PATHS: usize = 4;
const MAX_REPEATS: usize = 3;
const FIGURE_COLUMNS: usize = 11;
const OUTPUT_HISTORY: &str = "IPython keeps each cell's result, and %reset -f out lets them go";

impl Live<'_> {
    /// `when` ends each headline, as `since the mark` does.
    pub fn to_text(&self, when: &str) -> String {
        let sections = self.sections.iter().map(|section| self.section(section, when));
        let sections = Vec::from_iter(sections.filter(|lines| !lines.is_empty()));
        if sections.is_empty() {
            let verb = if self.is_change { "gained or freed" } else { "has" };
            return format!("gpumem: no line {verb} {} {when}\n", size(LEAST_HOST_BYTES as f64));
        }
        let fitted = |line: &String| words::fit(words::inert(line).trim_end(), COLUMNS) + "\n";
        sections.join(&String::new()).iter().map(fitted).collect()
    }

    fn section(&self, section: &Section, when: &str) -> Vec<String> {
        let least_bytes = if section.space == Space::Host { LEAST_HOST_BYTES } else { 1 };
        let shows = |bytes: i64| bytes.unsigned_abs() >= least_bytes;
        let mut shown = Vec::from_iter(&section.entries);
        shown.retain(|entry| shows(entry.gained_bytes() / noise_factor(entry)));
        shown.sort_by_key(|entry| Reverse(entry.gained_bytes().unsigned_abs()));
        shown.truncate(MAX_ENTRIES);
        let rest_bytes = section.gained_bytes().saturating_sub(section.import_bytes);
        let rest = [(rest_bytes.saturating_sub(sum(&shown)), "smaller lines")].into_iter();
        let rest = rest.chain([(section.import_bytes, "imports")]).filter(|own| shows(own.0));
        let rest = Vec::from_iter(rest.map(|(bytes, name)| self.row(bytes, false, name)));
        if shown.is_empty() && rest.is_empty() {
            return Vec::new();
        }

        let rank = section.rank.map(|rank| format!(" in rank {rank}")).unwrap_or_default();
        let (bytes, space) = (self.figure(section.gained_bytes()), words::in_space(section.space));
        let mut lines = vec![format!("gpumem: {bytes} {space}{rank} {when}")];
        shown.sort_by_key(|entry| (entry.cell, Reverse(entry.gained_bytes())));
        let mut cells = Vec::from_iter(shown.chunk_by(|one, next| one.cell == next.cell));
        // Cells whose totals read alike stay in the order in which they ran.
        cells.sort_by_key(|own| {
            (own[0].cell.is_none(), Reverse(sum(own).saturating_add(1 << 19) >> 20))
        });
        let has_cells = shown.iter().any(|entry| entry.cell.is_some());
        for entries in cells {
            lines.push(String::new());
            lines.extend(has_cells.then(|| self.cell_heading(entries)));
            lines.extend(entries.iter().flat_map(|entry| self.entry(entry)));
        }
        lines.extend((!rest.is_empty()).then(String::new));
        lines.extend(rest);
        lines
    }

    fn cell_heading(&self, entries: &[&Entry]) -> String {
        let (repeats, bytes) = (entries[0].repeats, self.figure(sum(entries)));
        let name = entries[0].cell.map_or("Outside any cell".into(), cells::name);
        let others = match repeats.len() {
            0 => return format!("{name}  {bytes}"),
            1..=MAX_REPEATS => Vec::from_iter(repeats.iter().copied().map(cells::name)).join(", "),
            more => words::count(more as f64, "earlier cell"),
        };
        format!("{name}  {bytes}, including {others}, which ran the same code")
    }

    fn entry(&self, entry: &Entry) -> Vec<String> {
        let line = paragraph::line_of(&entry.site, false);
        let process = &entry.site.record.process;
        let is_child = process.ancestors.iter().any(|pid| self.pids.contains(pid));
        let mut details = Vec::from_iter(match entry.processes {
            1 => is_child.then(|| format!("in process {}", process.pid)),
            more => Some(format!("in {more} processes; any holders are those of one")),
        });
        if let Some(search) = &entry.search {
            let holding = Holding::of_search(entry.site.record, search);
            details.extend(holders::of(holding, Some(&entry.site), MAX_PATHS, super::COLUMNS));
            let mut paths = search.holders.paths.iter().take(MAX_PATHS);
            if entry.cell.is_some() && paths.any(|own| is_output_history(&own.path)) {
                details.push(OUTPUT_HISTORY.into());
            }
        }
        let details = details.iter().map(|line| format!("{:FIGURE_COLUMNS$}  {line}", ""));
        [self.row(entry.gained_bytes(), entry.is_estimate, &line)]
            .into_iter()
            .chain(details)
            .collect()
    }

    fn row(&self, bytes: i64, is_estimate: bool, name: &str) -> String {
        let figure = format!("{}{}", if is_estimate { "~" } else { "" }, self.figure(bytes));
        format!("{figure:>FIGURE_COLUMNS$}  {name}")
    }

    fn figure(&self, bytes: i64) -> String {
        let sign = match bytes {
            ..=-1 => "-",
            1.. if self.is_change => "+",
            _ => "",
        };
        format!("{sign}{}", size(bytes.unsigned_abs() as f64))
    }
}

/// Python maps an arena for whichever line fills the last one, and a kernel's own code is always at
/// work. Such lines are shown from a few times the usual size.
fn noise_factor(entry: &Entry) -> i64 {
    let is_users = entry.site.blamed.is_some_and(|frame| frame.is_users());
    if is_users && entry.site.stack.tags.kind != Kind::Mapping { 1 } else { 4 }
}

fn sum(entries: &[&Entry]) -> i64 {
    entries.iter().map(|entry| entry.gained_bytes()).fold(0, i64::saturating_add)
}

/// Whether a path starts at `Out` or at one of its aliases, such as `__` and `_7`.
fn is_output_history(path: &str) -> bool {
    let name = path.split(['[', '.']).next().unwrap_or_default();
    let is_numbered = name.strip_prefix('_').is_some_and(|rest| rest.parse::<u32>().is_ok());
    is_numbered || ["Out", "_oh", "_", "__", "___"].contains(&name)
}
