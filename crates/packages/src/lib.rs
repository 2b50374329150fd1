//! Decides whose code a Python file is, by its package and not by its folder.
//!
//! This runs under a heap hook, so it never calls libc's `malloc`, and it looks at each folder once.
#![forbid(unsafe_code)]

mod launch;
mod site;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use launch::Launch;
use site::Site;

/// The packages whose memory gpumem explains. They are never the user's by themselves.
pub const FRAMEWORKS: [&str; 6] = ["tensorflow", "keras", "tf_keras", "torch", "jax", "jaxlib"];

const MAX_FOLDERS: usize = 10_000;

/// What the user said about packages, and how the program was started.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub user_packages: Vec<String>,
    pub library_packages: Vec<String>,
    pub launch: Launch,
}

#[derive(Debug, Default)]
pub struct Packages {
    hints: Hints,
    /// `None` for a folder that packages are not installed into.
    folders: BTreeMap<PathBuf, Option<Site>>,
}

impl Packages {
    pub fn new(hints: Hints) -> Self {
        Self { hints, folders: BTreeMap::new() }
    }

    /// `None` for a file that is in no installed package, and that the user said nothing of.
    pub fn is_users(&mut self, file: &Path) -> Option<bool> {
        let Self { hints, folders } = self;
        let is_in = |names: &[String], name: &str| names.iter().any(|own| own == name);
        // A package may carry its own copies of others, so the outermost one decides.
        let mut inside: Vec<_> = file.ancestors().zip(file.ancestors().skip(1)).collect();
        inside.retain(|(_, folder)| folder.is_absolute());
        let conventional = inside.iter().position(|(_, folder)| site::is_conventional(folder));
        let candidates = conventional.map_or(&inside[..], |at| &inside[at..=at]);
        for &(package, folder) in candidates.iter().rev() {
            if !folders.contains_key(folder) && folders.len() < MAX_FOLDERS {
                folders.insert(folder.into(), Site::at(folder));
            }
            if let Some(Some(site)) = folders.get_mut(folder) {
                return Some(match import_name(package.file_name()?) {
                    name if is_in(&hints.library_packages, name) => false,
                    name if is_in(&hints.user_packages, name) => true,
                    name => !FRAMEWORKS.contains(&name) && site.is_users(name, &hints.launch),
                });
            }
        }
        file.iter().any(|name| is_in(&hints.library_packages, import_name(name))).then_some(false)
    }
}

/// Whether a file begins as those that AutoGraph writes do.
pub fn is_autographs(file: &Path) -> bool {
    let mut start = Vec::new();
    File::open(file).and_then(|file| file.take(512).read_to_end(&mut start)).is_ok()
        && String::from_utf8_lossy(&start).contains("\ndef outer_factory(")
}

/// `six` for `six.py`.
fn import_name(file_name: &OsStr) -> &str {
    file_name.to_str().and_then(|name| name.split('.').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FILES: &[(&str, &str)] = &[
        ("site-packages/numpy-2.0.dist-info/METADATA", "Name: numpy\n"),
        ("site-packages/pillow-11.dist-info/RECORD", "PIL/Image.py,sha256=x,1\n"),
        ("site-packages/my_lab-1.dist-info/RECORD", "../../../bin/go,,\nlab/train.py,,\n"),
        ("site-packages/my_lab-1.dist-info/direct_url.json", "{}"),
        ("site-packages/my_lab-1.dist-info/INSTALLER", "pip\n"),
        ("site-packages/scipy-1.dist-info/RECORD", "scipy/io.py,,\n"),
        ("site-packages/scipy-1.dist-info/direct_url.json", "{}"),
        ("site-packages/scipy-1.dist-info/INSTALLER", "conda"),
        ("site-packages/trainer-3.dist-info/METADATA", "Requires-Dist: tensorflow-cpu>=2\n"),
        ("site-packages/tqdm-4.dist-info/METADATA", "Requires-Dist: keras; extra == 'k'\n"),
        ("deps/tensorflow/__init__.py", ""),
        ("deps/absl_py-2.dist-info/top_level.txt", "absl\n"),
        ("lab/__init__.py", ""),
        ("lab/keras/__init__.py", ""),
    ];

    fn verdicts<const N: usize>(hints: Hints, files: [&str; N]) -> [Option<bool>; N] {
        let (root, mut packages) = (tempfile::tempdir().unwrap(), Packages::new(hints));
        for (name, text) in FILES {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        files.map(|file| packages.is_users(&root.path().join(file)))
    }

    fn installed<const N: usize>(script: &str, names: [&str; N]) -> [bool; N] {
        let hints = Hints { launch: Launch::of_script(script, false), ..Hints::default() };
        let files = names.map(|name| format!("site-packages/{name}/code.py"));
        verdicts(hints, files.each_ref().map(String::as_str)).map(Option::unwrap)
    }

    #[test]
    fn what_came_from_an_index_is_a_library_and_what_came_from_a_folder_is_not() {
        let script = "import numpy as np, scipy.io\nfrom PIL import Image\nimport copied, tqdm";
        assert_eq!(installed(script, ["numpy", "scipy", "PIL", "tqdm", "unnamed"]), [false; 5]);
        assert_eq!(installed(script, ["lab", "copied"]), [true; 2]);
    }

    #[test]
    fn a_trainer_is_the_users_if_the_script_leaves_the_framework_to_it() {
        assert_eq!(installed("from trainer.cli import main", ["trainer"]), [true]);
        assert_eq!(installed("import keras\nimport trainer", ["trainer", "keras"]), [false; 2]);
    }

    #[test]
    fn a_framework_on_the_path_is_a_library_and_a_folder_of_its_name_is_not() {
        let files = ["deps/tensorflow/python/ops.py", "deps/absl/app.py", "deps/train.py"];
        assert_eq!(verdicts(Hints::default(), files), [Some(false), Some(false), Some(true)]);
        assert_eq!(verdicts(Hints::default(), ["lab/keras/net.py", "tensorflow/a.py"]), [None; 2]);
    }

    #[test]
    fn the_user_has_the_last_word() {
        let (user_packages, library_packages) = (vec!["keras".into()], vec!["lab".into()]);
        let hints = Hints { user_packages, library_packages, ..Hints::default() };
        let files = ["site-packages/keras/a.py", "site-packages/lab/a.py", "lab/a.py"];
        assert_eq!(verdicts(hints, files), [Some(true), Some(false), Some(false)]);
    }
}
