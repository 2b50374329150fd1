//! Standard output, standard error and the files that the user names.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpumem_record::store;

/// A reader that has had enough is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Unlike `eprint!`, it does not panic when nobody is reading.
pub fn complain(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A plain file is replaced in one step, so that whoever polls it never reads a part.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    ensure!(!store::is_record(path), "{path:?} is a run's record, and is not overwritten");
    let existing = path.symlink_metadata().ok();
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // The umask applies, as to any new file.
    let partial = (existing.as_ref().is_none_or(|about| about.is_file())).then(|| {
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder).ok()
    });
    let written = match partial.flatten() {
        Some(mut partial) => partial.write_all(bytes).and_then(|()| {
            existing
                .map_or(Ok(()), |about| partial.as_file().set_permissions(about.permissions()))?;
            partial.persist(path).map(drop).map_err(|error| error.error)
        }),
        None => fs::write(path, bytes),
    };
    written.with_context(|| format!("cannot write {path:?}"))
}
