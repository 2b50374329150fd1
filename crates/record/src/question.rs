//! How the command asks a running process: by a file beside its record.
//!
//! Only the owner of a run can write in its folder. The file holds a number. The process replies to
//! `gpumem why` by saving a search with that number, and to `gpumem mark` with a snapshot, which is a
//! record in a file of its own that has a search for each of the heaviest lines.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Record, format};

const EXTENSION: &str = "question";
const SNAPSHOT: &str = "snapshot-";
const MARK: &str = "mark-";

/// It is withdrawn when dropped.
pub struct Question(PathBuf);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Holders,
    Snapshot,
}

impl Question {
    pub fn ask(record_file: &Path, number: u64, wanted: Wanted) -> io::Result<Self> {
        let path = record_file.with_extension(EXTENSION);
        let mut bytes = number.to_le_bytes().to_vec();
        bytes.extend((wanted == Wanted::Snapshot).then_some(1));
        fs::write(&path, bytes).map(|()| Self(path))
    }

    /// Removes a process's question, if it has one, and returns its number and kind.
    pub fn take(record_file: &Path) -> Option<(u64, Wanted)> {
        let (path, mut bytes) = (record_file.with_extension(EXTENSION), [0; 9]);
        path.is_file().then_some(())?;
        let wanted = match File::open(&path).ok()?.read(&mut bytes).ok()? {
            8 => Wanted::Holders,
            9 => Wanted::Snapshot,
            _ => return None,
        };
        fs::remove_file(path).ok()?;
        Some((u64::from_le_bytes(*bytes.first_chunk()?), wanted))
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Where the snapshot that a question asked for appears.
pub fn snapshot_file(record_file: &Path, number: u64) -> PathBuf {
    record_file.with_extension(format!("{SNAPSHOT}{number}"))
}

/// Where a snapshot is kept under a name, which has no dot or slash.
pub fn mark_file(record_file: &Path, name: &str) -> PathBuf {
    record_file.with_extension(format!("{MARK}{name}"))
}

/// Undoes [`mark_file`].
pub fn mark_name(file: &Path) -> Option<&str> {
    file.extension()?.to_str()?.strip_prefix(MARK)
}

/// Writes a snapshot or a mark, whole or not at all, for its owner's eyes only.
pub fn save(path: &Path, record: &Record) -> io::Result<()> {
    let partial = path.with_extension(format!("{SNAPSHOT}by-{}", std::process::id()));
    let written = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&partial)
        .and_then(|mut file| file.write_all(&format::encode(record)?))
        .and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Whether a file with this extension is one of this module's.
pub(crate) fn owns(extension: &OsStr) -> bool {
    let text = extension.to_string_lossy();
    text == EXTENSION || text.starts_with(SNAPSHOT) || text.starts_with(MARK)
}
