//! Closing any descriptor of a file drops all of a process's POSIX locks on it, so the report keeps
//! away from the files that the program has locked.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gpumem_record::store;

/// Each is a device and an inode.
pub(crate) struct LockedFiles(Vec<(u64, u64)>);

impl LockedFiles {
    /// /proc/locks would list them at once, but each read of it waits for milliseconds.
    pub fn now() -> Self {
        let locked = |descriptor: &Path| {
            let about = fs::metadata(descriptor).ok().filter(fs::Metadata::is_file)?;
            let info = Path::new("/proc/thread-self/fdinfo").join(descriptor.file_name()?);
            fs::read_to_string(info).ok()?.contains(" POSIX ").then(|| (about.dev(), about.ino()))
        };
        Self(
            store::list("/proc/thread-self/fd".as_ref())
                .iter()
                .filter_map(|own| locked(own))
                .collect(),
        )
    }

    /// A script may have come from a pipe or a device, which must not be opened either.
    pub fn allow(&self, path: &Path) -> bool {
        fs::metadata(path)
            .is_ok_and(|own| own.is_file() && !self.0.contains(&(own.dev(), own.ino())))
    }
}
