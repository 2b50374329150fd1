//! The manual's table of what has been run where. Reading it here keeps the two from disagreeing.

use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../../../../docs/support.md");

/// The table's row for something such as `TensorFlow 2.22`, as a sentence.
pub fn of(subject: &str) -> String {
    let cells = |line: &'static str| Some(line.strip_prefix('|')?.split('|').map(str::trim));
    let mut rows = PAGE.lines().filter_map(cells).map(Vec::from_iter);
    match rows.find(|row| names(row[0], subject)).as_deref() {
        Some([_, tracking, caps, pool, ..]) => {
            format!("{subject}: tracking, {tracking}; caps, {caps}; the pool, {pool}")
        }
        _ => format!("{subject}: not run"),
    }
}

/// A cell may list versions, as in `Python 3.8, 3.9`.
fn names(cell: &str, subject: &str) -> bool {
    let by_version = cell.split_once(' ').zip(subject.split_once(' '));
    cell == subject
        || by_version.is_some_and(|((name, versions), (own, version))| {
            name == own && versions.split(", ").any(|listed| listed == version)
        })
}

/// `3.11` for `3.11.7`, and `3.13t` for `3.13.1t`.
pub fn minor_release(version: &str) -> String {
    Vec::from_iter(version.split('.').take(2)).join(".")
        + if version.ends_with('t') { "t" } else { "" }
}

/// Such as `PyTorch 2.2`, for each framework that is installed in this `site-packages`.
pub fn frameworks(packages: &Path) -> Vec<String> {
    let subject = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (package, version) = name.strip_suffix(".dist-info")?.split_once('-')?;
        let framework = match package {
            "tensorflow" | "tensorflow_cpu" | "tensorflow_gpu" => "TensorFlow",
            "torch" => "PyTorch",
            "jaxlib" => "JAX",
            _ => return None,
        };
        Some(format!("{framework} {}", minor_release(version)))
    };
    fs::read_dir(packages).into_iter().flatten().flatten().filter_map(subject).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_only_if_the_table_lists_it() {
        assert!(of("TensorFlow 2.3").contains("the pool, simulator"));
        assert!(of("aarch64").contains("tracking, emulation"));
        assert_eq!(of("TensorFlow 2.2"), "TensorFlow 2.2: not run");
    }
}
