//! Puts function names and source lines into a record, for the frames that a report can show.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};

use gpumem_record::{FilePath, NativeFrame, Record};

use crate::blame::Frame;
use crate::{finding, group, symbols};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARS: usize = 400;

/// Looks up whatever the record lacks. Names that it holds already are kept.
pub fn resolve_names(record: &mut Record) {
    // Callsites with no Python line are grouped by function, so they need names before any verdict.
    let native_only = record.callsites.iter().filter(|site| site.stack.python.is_empty());
    add_symbols(record, native_only.flat_map(|site| &site.stack.native).copied().collect());

    let findings = finding::in_groups(record, &group::of(record));
    let shown = findings.iter().flat_map(|finding| &finding.site.stack.native).copied().collect();
    let users = findings.iter().flat_map(|finding| {
        finding.frames().filter(|frame| frame.is_users()).chain(finding.blamed())
    });
    let lines: BTreeSet<_> =
        users.filter_map(Frame::place).map(|(file, line)| (file.clone(), line)).collect();
    drop(findings);
    add_symbols(record, shown);
    for place in lines {
        record
            .names
            .source_lines
            .entry(place)
            .or_insert_with_key(|(file, line)| source_line(file, *line));
    }
}

fn add_symbols(record: &mut Record, frames: BTreeSet<NativeFrame>) {
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    for frame in frames.into_iter().filter(|frame| !record.names.symbols.contains_key(frame)) {
        by_module.entry(usize::from(frame.module().0)).or_default().push(frame);
    }
    for (module, frames) in by_module {
        let addresses: Vec<_> = frames.iter().map(|frame| frame.address()).collect();
        let found = symbols::look_up(&record.modules[module], &addresses);
        record.names.symbols.extend(frames.into_iter().zip(found));
    }
}

fn source_line(file: &FilePath, line: u32) -> Option<String> {
    // A script may have come from a pipe or a device, which must not be opened.
    fs::metadata(file.as_path()).ok().filter(fs::Metadata::is_file)?;
    let reader = BufReader::new(File::open(file.as_path()).ok()?.take(MAX_SOURCE_BYTES));
    let text = reader.split(b'\n').map_while(Result::ok).nth(line.checked_sub(1)? as usize)?;
    Some(String::from_utf8_lossy(text.trim_ascii()).chars().take(MAX_LINE_CHARS).collect())
}
