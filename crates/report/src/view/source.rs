//! The program's text around the lines of a finding.
//!
//! A record keeps only those lines themselves. Their neighbours come from the file, and only if it
//! is still the one that ran, since a line that was mended afterwards must not be shown as the fault.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use gpumem_record::{FilePath, Record};

use crate::blame::Frame;

const CONTEXT_LINES: u32 = 2;
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARS: usize = 400;

pub struct Listing {
    pub path: String,
    /// In order, with gaps.
    pub lines: Vec<SourceLine>,
    /// False if it has only what the record kept.
    pub is_from_file: bool,
}

pub struct SourceLine {
    pub number: u32,
    pub text: String,
    /// What it does in the finding, such as `stores`. A line of context has none.
    pub roles: Vec<&'static str>,
}

/// One for each file that has some text to show, in the order of `roles`.
pub(super) fn listings(record: &Record, roles: &[(Frame, &'static str)]) -> Vec<Listing> {
    let mut files = Vec::<(&FilePath, BTreeMap<u32, Vec<_>>)>::new();
    for ((file, line), role) in roles.iter().filter_map(|own| Some((own.0.place()?, own.1))) {
        let index = files.iter().position(|own| own.0 == file).unwrap_or_else(|| {
            files.push((file, BTreeMap::new()));
            files.len() - 1
        });
        let roles = files[index].1.entry(line).or_default();
        roles.extend((!roles.contains(&role)).then_some(role));
    }
    let listings = files.into_iter().map(|(file, marked)| listing(record, file, &marked));
    listings.filter(|own| own.lines.iter().any(|line| !line.roles.is_empty())).collect()
}

fn listing(record: &Record, file: &FilePath, marked: &BTreeMap<u32, Vec<&'static str>>) -> Listing {
    let kept = record.names.source_lines.range((file.clone(), 0)..=(file.clone(), u32::MAX));
    let kept = BTreeMap::from_iter(kept.filter_map(|(key, text)| Some((key.1, text.as_deref()?))));
    let whole = read_unchanged(record, file, &kept);
    let text_of = |number: u32| match &whole {
        Some(lines) => lines.get(number.checked_sub(1)? as usize).cloned(),
        None => kept.get(&number).map(|&text| text.into()),
    };
    let mut numbers = Vec::from_iter(
        marked
            .keys()
            .flat_map(|own| own.saturating_sub(CONTEXT_LINES)..=own.saturating_add(CONTEXT_LINES)),
    );
    numbers.sort_unstable();
    numbers.dedup();
    let line = |number| {
        let text = text_of(number)?.chars().take(MAX_LINE_CHARS).collect();
        Some(SourceLine { number, text, roles: marked.get(&number).cloned().unwrap_or_default() })
    };
    let lines = numbers.into_iter().filter_map(line).collect();
    Listing { path: file.to_text(), lines, is_from_file: whole.is_some() }
}

fn read_unchanged(
    record: &Record,
    file: &FilePath,
    kept: &BTreeMap<u32, &str>,
) -> Option<Vec<String>> {
    let about = fs::metadata(file.as_path()).ok()?;
    let saved = SystemTime::UNIX_EPOCH + Duration::from_nanos(record.process.saved_unix_ns());
    let is_known = file.as_path().is_absolute() || !kept.is_empty();
    if !is_known
        || !about.is_file()
        || about.len() > MAX_FILE_BYTES
        || about.modified().ok()? > saved
    {
        return None;
    }
    let bytes = fs::read(file.as_path()).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.lines().map(|line| line.trim_end().replace('\t', "    ")));
    let whole = Vec::from_iter(text.lines());
    let agrees = |(&number, &kept): (&u32, &&str)| {
        let line = number.checked_sub(1).and_then(|index| whole.get(index as usize));
        line.is_some_and(|line| line.trim_ascii().chars().take(MAX_LINE_CHARS).eq(kept.chars()))
    };
    kept.iter().all(agrees).then_some(lines)
}
