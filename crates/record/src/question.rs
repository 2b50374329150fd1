//! How `gpumem why` asks a running process: by a file beside its record.
//!
//! Only the owner of a run can write in its folder. The file holds a number, and the process replies
//! by saving a search with that number.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) const EXTENSION: &str = "question";

/// It is withdrawn when dropped.
pub struct Question(PathBuf);

impl Question {
    pub fn ask(record_file: &Path, number: u64) -> io::Result<Self> {
        let path = record_file.with_extension(EXTENSION);
        fs::write(&path, number.to_le_bytes()).map(|()| Self(path))
    }

    /// Removes a process's question, if it has one, and returns its number.
    pub fn take(record_file: &Path) -> Option<u64> {
        let (path, mut bytes) = (record_file.with_extension(EXTENSION), [0; 8]);
        path.is_file().then_some(())?;
        File::open(&path).ok()?.read_exact(&mut bytes).ok()?;
        fs::remove_file(path).ok().map(|()| u64::from_le_bytes(bytes))
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
