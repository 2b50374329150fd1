//! Removes old runs, and nothing else.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::store::{self, PARTIAL_EXTENSION};
use crate::{Process, question};

/// One job may have more ranks than the folder keeps runs, and a process on another machine may
/// be running. Such runs stay, uncounted, for this long after they were last saved to.
const GRACE: Duration = Duration::from_secs(7 * 24 * 3600);
/// The program waits for this, so what is left is for later runs.
const PATIENCE: Duration = Duration::from_millis(250);

/// Keeps the newest `kept` runs in a `GPUMEM_DIR`. An older one stays too if it is someone else's,
/// is still running, or has been renamed or added to.
pub fn prune(dir: &Path, kept: usize) {
    let began = Instant::now();
    let user = rustix::process::geteuid().as_raw();
    let dated = store::list(dir).into_iter().filter(|run| has_runs_name(run)).filter_map(|run| {
        let about =
            run.symlink_metadata().ok().filter(|about| about.is_dir() && about.uid() == user)?;
        Some((about.modified().ok()?, run))
    });
    let is_spared = |(written, run): &(SystemTime, PathBuf)| {
        written.elapsed().map_or(true, |age| age < GRACE)
            && (has_ranks_name(run) || store::peek(run).any(|process| may_be_a_rank(&process)))
    };
    let mut runs: Vec<_> = dated.collect();
    runs.sort_unstable();
    let is_in_time = |_: &&(SystemTime, PathBuf)| began.elapsed() < PATIENCE;
    let candidates = runs.iter().rev().filter(|_| runs.len() > kept).take_while(is_in_time);
    for (_, run) in candidates.filter(|run| !is_spared(run)).skip(kept) {
        let files = store::list(run);
        if !files.is_empty() && files.iter().all(|file| is_done_with(file)) {
            files.iter().for_each(|file| drop(fs::remove_file(file)));
            let _ = fs::remove_dir(run);
        }
    }
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `NAME-PID-XXXX`.
fn has_runs_name(run: &Path) -> bool {
    let name = run.file_name().unwrap_or_default().to_string_lossy();
    matches!(name.rsplitn(3, '-').collect::<Vec<_>>()[..], [random, pid, _] if random.len() == 4 && is_hex(random) && is_hex(pid))
}

/// `NAME-HOST-rankN-PID-XXXX`.
fn has_ranks_name(run: &Path) -> bool {
    let name = run.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit('-').nth(2).and_then(|word| word.strip_prefix("rank")).is_some_and(is_hex)
}

/// A script that sets `TF_CONFIG` itself has no rank until its first op.
fn may_be_a_rank(process: &Process) -> bool {
    let is_under_way = process.is_under_way() && process.host.is_some();
    process.rank.is_some()
        || is_under_way && process.pid != std::process::id() && process.is_running() != Some(false)
}

fn is_done_with(file: &Path) -> bool {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let has_records_name =
        stem.split_once('-').is_some_and(|(pid, start)| is_hex(pid) && is_hex(start));
    if !has_records_name || !file.symlink_metadata().is_ok_and(|about| about.is_file()) {
        return false;
    }
    let is_over = || {
        let process = store::read_outline(file).ok()?.process;
        Some(process.has_ended || process.is_running() != Some(true))
    };
    file.extension().is_some_and(|ending| ending == PARTIAL_EXTENSION || question::owns(ending))
        || store::is_record(file) && is_over() == Some(true)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::{Identity, Record};

    #[test]
    fn only_old_and_untouched_runs_of_gpumems_own_go() {
        let dir = tempfile::tempdir().unwrap();
        let names = [
            "old-1-00aa",
            "renamed",
            "added-2-00aa",
            "junk-3-00aa",
            "running-4-00aa",
            "cut-5-00aa",
            "new-6-00aa",
        ];
        for (age, name) in (0..).zip(names) {
            let (run, mut record) = (dir.path().join(name), Record::default());
            if name.starts_with("running") {
                (record.process.pid, record.process.identity) =
                    (std::process::id(), Identity::own());
            }
            let file = store::save(&run, &record).unwrap();
            match &name[..3] {
                "add" => fs::write(run.join("notes.txt"), "mine").unwrap(),
                "jun" => fs::write(file, "not a record").unwrap(),
                "cut" => fs::write(file.with_extension(PARTIAL_EXTENSION), "GPU").unwrap(),
                "old" => question::save(&question::mark_file(&file, "warm"), &record).unwrap(),
                _ => {}
            }
            File::open(run)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age))
                .unwrap();
        }
        std::os::unix::fs::symlink("renamed", dir.path().join("link-7-00aa")).unwrap();
        prune(dir.path(), 1);
        let gone: Vec<_> = names
            .into_iter()
            .filter(|name| {
                store::load(&dir.path().join(name)).is_err() && !dir.path().join(name).exists()
            })
            .collect();
        assert_eq!(gone, ["old-1-00aa", "cut-5-00aa"]);
        assert_eq!(store::list(&dir.path().join("renamed")).len(), 1);
    }
}
