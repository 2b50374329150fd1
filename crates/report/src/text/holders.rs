//! What holds a finding's memory, in words.

use gpumem_record::{HeldBy, Occasion, Record, Shape};

use super::COLUMNS;
use super::paragraph::{self, INDENT};
use crate::Report;
use crate::blame::{Frame, Owner};
use crate::finding::Finding;
use crate::holders::Holding;
use crate::site::Site;
use crate::words::{self, count, number, size};

const MAX_PATHS: usize = 3;
const NAME_COLUMNS: usize = 30;
/// What a line needs beside its path.
const LEAD_COLUMNS: usize = 16;

/// The lines for a finding's paragraph.
pub(super) fn lines(finding: &Finding, columns: usize) -> Vec<String> {
    // That native code holds a step's activations is no news.
    let has_layers = finding.step_peak().is_some_and(|step| step.top_layer().is_some());
    Holding::of(finding)
        .filter(|own| !has_layers || !own.search.holders.paths.is_empty())
        .map_or_else(Vec::new, |holding| of(holding, finding.site(), MAX_PATHS, columns))
}

pub(super) fn of(
    holding: Holding,
    site: Option<&Site>,
    most_paths: usize,
    columns: usize,
) -> Vec<String> {
    let (holders, mut lines) = (&holding.search.holders, Vec::new());
    let amount = |bytes| match holding.search.occasion {
        Occasion::Growth => format!("{:.0}%", 100.0 * holding.share(bytes)),
        _ => size(bytes as f64),
    };
    for (index, path) in holders.paths.iter().enumerate().take(most_paths) {
        let lead = if path.same_bytes_as.is_some() { "and also by" } else { "held by" };
        let (name, detail) = (format!("{lead} {}", fitted(path, columns)), detail(holding, path));
        let detail = format!("{}, {detail}", amount(path.bytes));
        match INDENT.len() + name.chars().count() + 2 + detail.chars().count() <= columns {
            true => lines.push(format!("{name}  {detail}")),
            false => {
                let detail = words::wrap(&detail, columns - 2 * INDENT.len());
                lines.push(name);
                lines.extend(detail.into_iter().map(|line| format!("{INDENT}{line}")));
            }
        }
        let next = holders.paths.get(index + 1).filter(|_| index + 1 < most_paths);
        if holding.twins(path).next().is_some()
            && next.is_none_or(|own| own.same_bytes_as.is_none())
        {
            lines.push(match path.same_bytes_as {
                Some(_) => {
                    "these keep the same bytes, so emptying only one of them frees nothing".into()
                }
                None => {
                    "another path keeps the same bytes, so emptying only this one frees nothing"
                        .into()
                }
            });
        }
    }
    let name = |name: &str| words::fit(name, NAME_COLUMNS);
    lines.extend(holding.garbage().map(|own| {
        let (amount, name) = (amount(own.bytes), name(&own.type_name));
        format!("held by garbage  {amount}, in cycles of {name} that gc.collect() would free")
    }));
    lines.extend(holding.unnamed().map(|own| {
        let (amount, name) = (amount(own.bytes), name(&own.type_name));
        format!("held by an unnamed {name}  {amount}, which only native code refers to")
    }));
    lines.extend(holding.native_bytes().map(|bytes| {
        let library = site.and_then(native_code).and_then(Frame::module).map(|module| {
            format!(", made in {}", name(&String::from_utf8_lossy(module.path.name())))
        });
        format!(
            "held by native code  {}, not traced to any Python object{}",
            amount(bytes),
            library.unwrap_or_default()
        )
    }));
    if holders.is_cut_short && holding.main_path().is_none() {
        lines.push(
            "the search for holders reached its bound before it had explained these bytes".into(),
        );
    }
    lines
}

/// The innermost native frame that belongs to neither the interpreter nor an allocator.
pub(crate) fn native_code<'a>(site: &Site<'a>) -> Option<Frame<'a>> {
    let is_telling = |owner| !matches!(owner, Owner::Runtime | Owner::Interpreter | Owner::Cuda);
    site.frames().find(|frame| frame.owner().is_some_and(is_telling) && !frame.is_plumbing())
}

/// The end of a path says the most.
fn fitted(path: &HeldBy, columns: usize) -> String {
    words::fit_end(&words::inert(&path.path), columns - LEAD_COLUMNS)
}

/// Such as `a list of 412 when last seen, from main, filled at train.py:19`.
fn detail(holding: Holding, path: &HeldBy) -> String {
    let name = words::fit(&path.type_name, NAME_COLUMNS);
    let article = if name == "ndarray" || name.starts_with(|first| "aeioAEIO".contains(first)) {
        "an"
    } else {
        "a"
    };
    let is_container = ["list", "dict", "set", "tuple", "deque"]
        .iter()
        .any(|own| name.to_lowercase().ends_with(own));
    let mut text = match (path.shape, path.length) {
        (Shape::Chain, length) => {
            format!("a chain of {} or more of type {name}", number(length.unwrap_or(0) as f64))
        }
        (Shape::Siblings(objects), None) => format!("{} of type {name}", number(objects as f64)),
        (Shape::Siblings(objects), Some(length)) => {
            format!(
                "{} of type {name} with {}",
                number(objects as f64),
                count(length as f64, "item")
            )
        }
        (Shape::Single, None) => format!("{article} {name}"),
        (Shape::Single, Some(length)) if is_container => {
            format!("{article} {name} of {}", number(length as f64))
        }
        (Shape::Single, Some(length)) => {
            format!("{article} {name} with {}", count(length as f64, "item"))
        }
    };
    if path.length.is_some()
        && path.shape != Shape::Chain
        && holding.search.occasion == Occasion::Growth
    {
        text += " when last seen";
    }
    text.extend(
        path.function.iter().map(|name| format!(", in {}()", words::fit_end(name, NAME_COLUMNS))),
    );
    text.extend(
        holding.stored_at(path).map(|own| format!(", filled at {}", paragraph::file_and_line(own))),
    );
    text
}

impl Report<'_> {
    /// What holds the memory of the top finding.
    pub fn holder_lines(&self) -> Vec<String> {
        self.findings.first().map_or_else(Vec::new, |top| lines(top, COLUMNS))
    }
}

/// A process's reply to `gpumem why`, or `None` if its record has none to that question.
pub fn answer(record: &Record, question: u64) -> Option<String> {
    let mut searches = Vec::from_iter(&record.searches);
    searches.retain(|own| own.occasion == Occasion::Question(question));
    searches.first()?;
    searches.sort_by_key(|search| search.space);
    let mut lines = Vec::new();
    for search in searches {
        let (holders, process) = (&search.holders, &record.process);
        let (bytes, space) = (size(holders.sought_bytes as f64), words::in_space(search.space));
        lines.push(format!(
            "{} (process {}) has {bytes} {space}, apart from imports",
            process.name, process.pid
        ));
        let mut found = of(Holding::of_search(record, search), None, usize::MAX, COLUMNS);
        found.extend(found.is_empty().then(|| "no one object holds much of it".into()));
        lines.extend(found.into_iter().map(|line| format!("{INDENT}{line}")));
    }
    Some(lines.iter().map(|line| words::fit(&words::inert(line), COLUMNS) + "\n").collect())
}
