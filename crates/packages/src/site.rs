//! A folder that packages are installed into, and what its metadata says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use gpumem_record::store;

use crate::{FRAMEWORKS, Launch, import_name};

#[derive(Debug)]
pub(crate) struct Site {
    is_conventional: bool,
    /// The metadata folder of each distribution, by its name.
    distributions: BTreeMap<String, PathBuf>,
    /// The packages that were installed from a folder, a file or a repository, and not an index.
    direct: BTreeSet<String>,
    verdicts: BTreeMap<String, bool>,
}

pub(crate) fn is_conventional(folder: &Path) -> bool {
    folder.ends_with("site-packages") || folder.ends_with("dist-packages")
}

impl Site {
    /// A folder of any name is one if a framework is a top-level package in it.
    pub fn at(folder: &Path) -> Option<Self> {
        let is_package = |path: &Path| path.join("__init__.py").exists();
        let is_conventional = is_conventional(folder);
        let has_framework = || FRAMEWORKS.iter().any(|name| is_package(&folder.join(name)));
        (is_conventional || has_framework() && !is_package(folder)).then_some(())?;
        let distributions = distributions(folder);
        // conda builds each of its packages from a folder.
        let is_direct = |about: &&PathBuf| {
            about.join("direct_url.json").exists()
                && matches!(read(about, "INSTALLER").trim(), "pip" | "uv")
        };
        let direct = distributions.values().filter(is_direct).flat_map(|own| packages(own));
        let direct = direct.collect();
        Some(Self { is_conventional, distributions, direct, verdicts: BTreeMap::new() })
    }

    pub fn is_users(&mut self, package: &str, launch: &Launch) -> bool {
        let verdict = self.verdicts.get(package).copied();
        verdict.unwrap_or_else(|| {
            let verdict = self.decide(package, launch);
            *self.verdicts.entry(package.into()).or_insert(verdict)
        })
    }

    fn decide(&self, package: &str, launch: &Launch) -> bool {
        if self.direct.contains(package) || launch.is_of(package) {
            return true;
        }
        if self.is_conventional && !launch.names(package) {
            return false;
        }
        let by_name = self.distributions.get(&package.to_lowercase());
        let by_files = || self.distributions.values().find(|own| packages(own).contains(package));
        by_name.or_else(by_files).is_none_or(|about| {
            launch.names(package) && !launch.names_a_framework() && requires_a_framework(about)
        })
    }
}

fn distributions(folder: &Path) -> BTreeMap<String, PathBuf> {
    let named = |about: PathBuf| {
        let file = about.file_name()?.to_str()?;
        let stem = file.strip_suffix(".dist-info").or(file.strip_suffix(".egg-info"))?;
        Some((stem.split('-').next()?.to_lowercase(), about))
    };
    store::list(folder).into_iter().filter_map(named).collect()
}

/// The top-level packages that a distribution installed.
fn packages(about: &Path) -> BTreeSet<String> {
    let listed = Some(read(about, "top_level.txt")).filter(|text| !text.trim().is_empty());
    let text = listed.unwrap_or_else(|| read(about, "RECORD"));
    let tops = text.lines().filter_map(|line| line.split('/').next());
    tops.map(|top| import_name(OsStr::new(top)).into()).collect()
}

fn requires_a_framework(about: &Path) -> bool {
    let metadata = read(about, "METADATA");
    let mut required = metadata.lines().filter_map(|line| line.strip_prefix("Requires-Dist: "));
    required.any(|line| {
        let name = line.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        FRAMEWORKS.contains(&name.to_lowercase().as_str()) && !line.contains("extra ==")
    })
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}
