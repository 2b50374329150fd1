//! Gives a notebook's cells the names that its user sees, such as `In [7]`.
//!
//! A kernel compiles each cell under a file name that no file has. The extension in python/ lists
//! them, as lines of JSON, in a file that it keeps open and that has no name on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use gpumem_record::{FilePath, PythonFrame, Record, store};
use serde::Deserialize;

use crate::names::MAX_LINE_CHARS;

/// The start of the name that the list had.
const LIST_PREFIX: &[u8] = b"gpumem-cells-";
const MAX_LIST_BYTES: u64 = 64 << 20;
const NAME_PREFIX: &str = "In [";
const UNNAMED_NOTE: &str = "Run %load_ext gpumem in the notebook to have its cells named.";

/// One run of a cell.
#[derive(Deserialize)]
struct Entry {
    file: String,
    number: u32,
    /// The lines of the cell that are above this code, such as `%%capture`.
    #[serde(default)]
    offset: u32,
    /// Only the first entry for a file has it.
    text: Option<String>,
}

/// A file is named after its text, so cells with the same text share one.
#[derive(Default)]
struct Cell {
    numbers: Vec<u32>,
    offset: u32,
    lines: BTreeMap<u32, Option<String>>,
}

/// Names the cells in a record of this process.
pub fn name_own_cells(record: &mut Record) {
    let Some(kernel) = record.python_frames.values().find_map(|own| kernel_of(&own.file)) else {
        return;
    };
    let is_list = |descriptor: &Path| {
        let target = fs::read_link(descriptor).map(|path| FilePath::from(path.as_path()));
        target.is_ok_and(|path| path.name().starts_with(LIST_PREFIX)) && descriptor.is_file()
    };
    // A worker that was sent a cell's function has no list of its own.
    let descriptors = |process| store::list(format!("/proc/{process}/fd").as_ref());
    let list = ["self", kernel].into_iter().flat_map(descriptors).find(|own| is_list(own));
    match list.and_then(|path| File::open(path).ok()) {
        Some(list) => name_cells(record, BufReader::new(list.take(MAX_LIST_BYTES))),
        None => record.coverage.gaps.push(UNNAMED_NOTE.into()),
    }
}

/// For a cell's file, the name in /proc of the process that compiled it.
fn kernel_of(file: &FilePath) -> Option<&str> {
    let folder = file.0.rsplit(|&byte| byte == b'/').nth(1).unwrap_or_default();
    let pid = folder.strip_prefix(b"ipykernel_").filter(|own| own.iter().all(u8::is_ascii_digit));
    let pid = pid.and_then(|own| str::from_utf8(own).ok());
    pid.or(file.0.starts_with(b"<ipython-input-").then_some("self"))
}

fn name_cells(record: &mut Record, list: impl BufRead) {
    let mut cells = BTreeMap::<FilePath, Cell>::new();
    for frame in record.python_frames.values().filter(|own| kernel_of(&own.file).is_some()) {
        cells.entry(frame.file.clone()).or_default().lines.insert(frame.line, None);
    }
    // The last line may be half written.
    let lines = list.split(b'\n').map_while(Result::ok);
    for entry in lines.filter_map(|line| serde_json::from_slice::<Entry>(&line).ok()) {
        let Some(cell) = cells.get_mut(&FilePath(entry.file.into())) else { continue };
        cell.numbers.push(entry.number);
        cell.offset = entry.offset;
        for (number, text) in (1..).zip(entry.text.iter().flat_map(|text| text.lines())) {
            let text = || Some(text.trim().chars().take(MAX_LINE_CHARS).collect());
            cell.lines.entry(number).and_modify(|line| *line = text());
        }
    }
    for frame in record.python_frames.values_mut() {
        // It counted as the user's because `python -m` started it.
        if frame.file.name() == b"ipykernel_launcher.py" {
            frame.is_users = Some(false);
        }
        let Some(cell) = cells.get(&frame.file) else { continue };
        // A front end runs code of its own, which has no number.
        let Some((&latest, earlier)) = cell.numbers.split_last() else {
            frame.file = FilePath(format!("{NAME_PREFIX} ]").into());
            continue;
        };
        let text = cell.lines.get(&frame.line).cloned().flatten();
        frame.file = FilePath(name(latest).into());
        frame.line = frame.line.saturating_add(cell.offset);
        record.names.source_lines.insert((frame.file.clone(), frame.line), text);
        if !earlier.is_empty() {
            record.names.repeated_cells.insert(latest, earlier.to_vec());
        }
    }
}

pub(crate) fn name(number: u32) -> String {
    format!("{NAME_PREFIX}{number}]")
}

/// The number of the cell that a frame is in.
pub(crate) fn number(frame: &PythonFrame) -> Option<u32> {
    let rest = frame.file.0.strip_prefix(NAME_PREFIX.as_bytes())?.strip_suffix(b"]")?;
    str::from_utf8(rest).ok()?.parse().ok()
}

/// Gives a record's cells the names that they have in a later one of its process, since a cell may
/// have run again, or the extension been loaded. A process never renumbers its frames.
pub(crate) fn catch_up(earlier: &mut Record, later: &Record) {
    for (id, frame) in &mut earlier.python_frames {
        let Some(now) = later.python_frames.get(id).filter(|&now| now != frame) else { continue };
        let place = (now.file.clone(), now.line);
        if let Some(text) = later.names.source_lines.get(&place) {
            earlier.names.source_lines.insert(place, text.clone());
        }
        *frame = now.clone();
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::PythonFrameId;

    use super::*;

    fn named(list: &str) -> Record {
        let mut record = Record::default();
        for (id, file) in (0..).zip(["/tmp/ipykernel_9/1.py", "/tmp/ipykernel_9/2.py", "a.py"]) {
            let frame = PythonFrame::new(FilePath(file.into()), "f".into(), 2);
            record.python_frames.insert(PythonFrameId(id), frame);
        }
        name_cells(&mut record, list.as_bytes());
        record
    }

    fn files(record: &Record) -> Vec<String> {
        record.python_frames.values().map(|frame| frame.file.to_text()).collect()
    }

    #[test]
    fn a_cell_has_its_latest_number_and_a_torn_entry_is_skipped() {
        let first = r#"{"file": "/tmp/ipykernel_9/1.py", "number": 2, "text": "a\n  b\n"}"#;
        let again = r#"{"file": "/tmp/ipykernel_9/1.py", "number": 7}"#;
        let mut earlier = named(&format!("{first}\n{}", &again[..40]));
        assert_eq!(files(&earlier), ["In [2]", "In [ ]", "a.py"]);
        let later = named(&format!("{first}\n{again}\n"));
        assert_eq!(files(&later), ["In [7]", "In [ ]", "a.py"]);
        catch_up(&mut earlier, &later);
        assert_eq!(earlier.python_frames, later.python_frames);
        assert_eq!(earlier.names.source_lines[&(FilePath("In [7]".into()), 2)], Some("b".into()));
    }
}
