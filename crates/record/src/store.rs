//! Folders of records: `GPUMEM_DIR` holds a folder per run, which holds a file per process.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Dir, Mode, OFlags};

use crate::format::{self, FormatError};
use crate::{Process, Record};

const EXTENSION: &str = "gpumem";
pub(crate) const PARTIAL_EXTENSION: &str = "partial";

/// The records of one run, or of one job's ranks.
#[derive(Debug, Default)]
pub struct Run {
    pub path: PathBuf,
    pub records: Vec<Record>,
    /// The records of a large job that were read only as far as their totals.
    pub outlines: Vec<Record>,
    /// The other ranks of its job were looked for.
    pub is_job: bool,
    /// The runs of ranks that were started again while the job ran.
    pub earlier: Vec<PathBuf>,
    /// How many processes were not read, so as to bound memory.
    pub left_out: usize,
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

pub fn file_in(run: &Path, process: &Process) -> PathBuf {
    run.join(format!("{}-{:x}.{EXTENSION}", process.pid, process.started_unix_ns))
}

/// The file of a process that was loaded from a run, a record, or another rank of either's job.
pub fn find(loaded: &Path, process: &Process) -> Option<PathBuf> {
    let run = if loaded.is_dir() { loaded } else { loaded.parent()? };
    let runs = [run.into()].into_iter().chain(list(&run.join("..")));
    runs.map(|run| file_in(&run, process)).find(|file| file.is_file())
}

/// Writes a record into its run's folder, whole or not at all, for its owner's eyes only.
pub fn save(run: &Path, record: &Record) -> io::Result<PathBuf> {
    if let Some(parent) = run.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(run)?;
    let path = file_in(run, &record.process);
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

impl Run {
    pub fn of(path: PathBuf, records: Vec<Record>) -> Self {
        Self { path, records, ..Self::default() }
    }

    /// An error if not one record could be read.
    pub fn or_error(mut self) -> Result<Self, LoadError> {
        match self.records.is_empty() {
            true => Err(self.unreadable.pop().unwrap_or(LoadError::NoRun(self.path))),
            false => Ok(self),
        }
    }

    /// Reads files into it, and keeps its records in the order in which they started.
    pub fn read<'a>(&mut self, files: impl IntoIterator<Item = &'a PathBuf>) {
        for file in files {
            match read(file, format::decode) {
                Ok(record) => self.records.push(record),
                Err(error) => self.unreadable.push(error),
            }
        }
        self.records.sort_by_key(|record| record.process.started_unix_ns);
    }
}

/// Loads a record file, a run's folder, or the newest run in a `GPUMEM_DIR`.
pub fn load(path: &Path) -> Result<Run, LoadError> {
    let mut run = Run::of(locate(path)?, Vec::new());
    run.read(&if run.path.is_dir() { record_files(&run.path) } else { vec![path.into()] });
    run.or_error()
}

/// The path itself, unless it is a `GPUMEM_DIR`.
pub fn locate(path: &Path) -> Result<PathBuf, LoadError> {
    let unreadable = |error: io::Error| LoadError::Unreadable(path.into(), error.into());
    if !fs::metadata(path).map_err(unreadable)?.is_dir() || !record_files(path).is_empty() {
        return Ok(path.into());
    }
    newest_run(path).map_err(unreadable)?.ok_or_else(|| LoadError::NoRun(path.into()))
}

/// Loads whatever a run's folder holds, which may be nothing.
pub fn load_folder(path: PathBuf) -> Run {
    let mut run = Run::of(path, Vec::new());
    run.read(&record_files(&run.path));
    run
}

/// The processes of a run, read quickly and with no check.
pub fn peek(run: &Path) -> impl Iterator<Item = Process> {
    record_files(run).into_iter().filter_map(|file| format::peek(File::open(file).ok()?))
}

pub fn read_outline(path: &Path) -> Result<Record, LoadError> {
    read(path, format::decode_outline)
}

fn read(path: &Path, decode: fn(File) -> Result<Record, FormatError>) -> Result<Record, LoadError> {
    File::open(path)
        .map_err(FormatError::from)
        .and_then(decode)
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

pub fn record_files(folder: &Path) -> Vec<PathBuf> {
    list(folder).into_iter().filter(|path| is_record(path)).collect()
}

/// The run that was written to last.
fn newest_run(dir: &Path) -> io::Result<Option<PathBuf>> {
    let runs = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    Ok(runs.filter_map(|run| Some((written(&run)?, run))).max().map(|(_, run)| run))
}

/// When a run was last saved to.
pub(crate) fn written(run: &Path) -> Option<SystemTime> {
    record_files(run).iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max()
}

#[cfg(test)]
mod tests {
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
