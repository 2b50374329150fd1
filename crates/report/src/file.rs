//! The file that `GPUMEM_REPORT` names, which several processes or a log may share.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

/// Replaces a report from before this process started, or its own last one. It adds to another
/// that was written since.
pub fn write_report(path: &Path, text: &str, started: SystemTime) -> io::Result<()> {
    static OWN_BYTES: AtomicU64 = AtomicU64::new(0);
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start));
    let metadata = file.metadata()?;
    let is_own = OWN_BYTES.swap(text.len() as u64, Relaxed) == metadata.len();
    if metadata.is_file() && !is_stream && (is_own || metadata.modified()? < started) {
        file.set_len(0)?;
    }
    file.write_all(text.as_bytes())
}
