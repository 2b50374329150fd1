//! Folders of records: `GPUMEM_DIR` holds a folder per run, which holds a file per process.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};

use crate::Record;
use crate::format::{self, FormatError};

const EXTENSION: &str = "gpumem";
pub(crate) const PARTIAL_EXTENSION: &str = "partial";

/// The records of one run.
#[derive(Debug)]
pub struct Run {
    pub path: PathBuf,
    pub records: Vec<Record>,
    /// Files that were there but could not be read.
    pub unreadable: Vec<LoadError>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0:?}: {1}")]
    Unreadable(PathBuf, FormatError),
    #[error("{0:?} holds no gpumem run")]
    NoRun(PathBuf),
}

/// Writes a record into its run's folder, whole or not at all, for its owner's eyes only.
pub fn save(run: &Path, record: &Record) -> io::Result<PathBuf> {
    if let Some(parent) = run.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(run)?;
    let process = &record.process;
    let path = run.join(format!("{}-{:x}.{EXTENSION}", process.pid, process.started_unix_ns));
    let partial = path.with_extension(PARTIAL_EXTENSION);
    // A process that was killed while it saved has left one.
    let _ = fs::remove_file(&partial);
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&partial)
        .and_then(|mut file| file.write_all(&format::encode(record)?))
        .and_then(|()| fs::rename(&partial, &path));
    if written.is_err() {
        let _ = fs::remove_file(&partial);
        // This succeeds only if no other process has saved here.
        let _ = fs::remove_dir(run);
    }
    written.map(|()| path)
}

/// Loads a record file, a run's folder, or the newest run in a `GPUMEM_DIR`.
pub fn load(path: &Path) -> Result<Run, LoadError> {
    let unreadable = |error: io::Error| LoadError::Unreadable(path.into(), error.into());
    if !fs::metadata(path).map_err(unreadable)?.is_dir() {
        return Ok(Run { path: path.into(), records: vec![read(path)?], unreadable: vec![] });
    }
    let folder = if record_files(path).is_empty() {
        newest_run(path).map_err(unreadable)?.ok_or_else(|| LoadError::NoRun(path.into()))?
    } else {
        path.into()
    };
    let mut run = load_folder(folder);
    if run.records.is_empty() {
        return Err(run.unreadable.pop().unwrap_or(LoadError::NoRun(run.path)));
    }
    Ok(run)
}

/// Loads whatever a run's folder holds, which may be nothing.
pub fn load_folder(path: PathBuf) -> Run {
    let mut run = Run { path, records: vec![], unreadable: vec![] };
    for file in record_files(&run.path) {
        match read(&file) {
            Ok(record) => run.records.push(record),
            Err(error) => run.unreadable.push(error),
        }
    }
    run.records.sort_by_key(|record| record.process.started_unix_ns);
    run
}

fn read(path: &Path) -> Result<Record, LoadError> {
    File::open(path)
        .map_err(FormatError::from)
        .and_then(format::decode)
        .map_err(|error| LoadError::Unreadable(path.into(), error))
}

/// Whether a path is a file with a record's name.
pub fn is_record(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == EXTENSION) && path.is_file()
}

/// What a folder holds. Unlike `read_dir` it does not call `malloc`, which a signal may have
/// interrupted.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let opened = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .and_then(Dir::new);
    let entries = opened.into_iter().flatten().map_while(Result::ok);
    let entries = entries.filter(|entry| ![c".", c".."].contains(&entry.file_name()));
    entries.map(|entry| folder.join(OsStr::from_bytes(entry.file_name().to_bytes()))).collect()
}

fn record_files(folder: &Path) -> Vec<PathBuf> {
    list(folder).into_iter().filter(|path| is_record(path)).collect()
}

/// The run that was written to last.
fn newest_run(dir: &Path) -> io::Result<Option<PathBuf>> {
    let runs = fs::read_dir(dir)?.flatten().filter_map(|entry| {
        let files = record_files(&entry.path());
        let written =
            files.iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max()?;
        Some((written, entry.path()))
    });
    Ok(runs.max().map(|(_, path)| path))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn record(pid: u32) -> Record {
        let mut record = Record::default();
        record.process.pid = pid;
        record
    }

    #[test]
    fn a_dir_means_its_newest_run() {
        let dir = tempfile::tempdir().unwrap();
        save(&dir.path().join("a-new"), &record(2)).unwrap();
        let old = save(&dir.path().join("z-old"), &record(1)).unwrap();
        File::open(&old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(load(dir.path()).unwrap().records, [record(2)]);
        assert_eq!(load(&dir.path().join("z-old")).unwrap().records, [record(1)]);
        assert_eq!(load(&old).unwrap().records, [record(1)]);
    }

    #[test]
    fn one_bad_file_does_not_hide_the_others() {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(load(dir.path()), Err(LoadError::NoRun(_))));
        fs::write(dir.path().join("9.gpumem"), "junk").unwrap();
        assert!(load(dir.path()).unwrap_err().to_string().contains("not a gpumem record"));
        save(dir.path(), &record(1)).unwrap();
        let run = load(dir.path()).unwrap();
        assert_eq!((run.records.len(), run.unreadable.len()), (1, 1));
    }
}
