//! The labels in /proc/PID/maps by which a process shows the folder of its run.
//!
//! Each is a file named `gpumem-SETTINGS-INDEX-HEX`, with one part of the folder's path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub const PREFIX: &str = "gpumem-";
/// A label may be 249 bytes long, and each byte of a path takes two.
const PATH_BYTES_PER_LABEL: usize = 100;

/// The `INDEX-HEX` of each label.
pub fn spell(folder: &Path) -> impl Iterator<Item = String> {
    let parts = folder.as_os_str().as_bytes().chunks(PATH_BYTES_PER_LABEL);
    parts.enumerate().map(|(index, part)| format!("{index}-{}", hex::encode(part)))
}

/// Undoes [`spell`]. Labels of other kinds are ignored.
pub fn folder<'a>(labels: impl IntoIterator<Item = &'a str>) -> Option<PathBuf> {
    let parts: BTreeMap<usize, Vec<u8>> = (labels.into_iter())
        .filter_map(|label| label.split_once('-'))
        .filter_map(|(index, part)| Some((index.parse().ok()?, hex::decode(part).ok()?)))
        .collect();
    (!parts.is_empty()).then(|| OsString::from_vec(parts.into_values().flatten().collect()).into())
}
