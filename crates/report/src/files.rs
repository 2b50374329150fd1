//! The shortest names that tell a run's Python files apart.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{FilePath, Origin, Record};

/// Only the user's files that share a base name are listed.
#[derive(Default)]
pub(crate) struct FileNames<'a>(BTreeMap<&'a FilePath, &'a [u8]>);

impl<'a> FileNames<'a> {
    pub fn of(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let frames = records.into_iter().flat_map(|record| record.python_frames.values());
        let files: BTreeSet<_> = frames.map(|frame| (&frame.file, frame.is_users)).collect();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (file, is_users) in files {
            if Origin::of(file, is_users) == Origin::User {
                by_name.entry(file.name()).or_default().push(file);
            }
        }
        let mut names = BTreeMap::new();
        for namesakes in by_name.values().filter(|files| files.len() > 1) {
            for &file in namesakes {
                let mut slashes = (0..file.0.len()).rev().filter(|&at| file.0[at] == b'/');
                let is_unique = |at: &usize| {
                    namesakes.iter().all(|&own| own == file || !own.0.ends_with(&file.0[*at..]))
                };
                let start = slashes.find(is_unique).map_or(0, |slash| slash + 1);
                names.insert(file, &file.0[start..]);
            }
        }
        Self(names)
    }

    /// `utils.py`, or `data/utils.py` if the run has another.
    pub fn get(&self, file: &'a FilePath) -> &'a [u8] {
        self.0.get(file).copied().unwrap_or(file.name())
    }
}
