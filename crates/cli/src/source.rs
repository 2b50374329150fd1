//! The run that an argument means.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gpumem_record::store::{self, Run};
use gpumem_record::{Process, label};
use serde::de::IgnoredAny;

#[derive(clap::Args)]
pub struct Source {
    /// A run's folder, one record, a running process's id, or a GPUMEM_DIR, which means its newest
    /// run and that run's other ranks
    #[arg(env = "GPUMEM_DIR", default_value = gpumem_settings::DEFAULT_DIR)]
    run: PathBuf,
    /// Merge the other ranks of this run's job, from the folders beside it
    #[arg(long)]
    job: bool,
    #[arg(skip)]
    pid: Option<u32>,
}

/// A process that is under gpumem has no record.
#[derive(Debug)]
pub struct NotSaved(u32);

impl fmt::Display for NotSaved {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "process {} has saved no record yet, or runs with GPUMEM_DIR=none", self.0)
    }
}

impl Source {
    pub fn new(run: &Path, job: bool) -> Self {
        Self { run: run.into(), job, pid: None }
    }

    /// Once it has found a running job, it keeps to that one.
    pub fn load(&mut self) -> Result<Run> {
        let pid = self.run.to_str().and_then(|text| text.parse().ok());
        if let Some(pid) = pid.filter(|_| !self.run.exists()) {
            (self.run, self.pid) = (folder_of(pid)?, Some(pid));
        }
        ensure!(
            !is_json_report(&self.run),
            "{:?} is a JSON report, which lacks the figures of most lines; give the run's folder, \
             from GPUMEM_DIR, or a .gpumem file in it",
            self.run
        );
        let mut run = gpumem_report::load(&self.run, self.job)?;
        // A notebook's kernels share their server's folder.
        if let Some(pid) = self.pid.filter(|_| !self.job && run.outlines.is_empty()) {
            run.records.retain(|record| is_under(&record.process, pid));
        }
        if run.path != self.run && run.records.iter().any(|record| record.process.is_under_way()) {
            (self.run, self.job) = (run.path.clone(), true);
        }
        Ok(run.or_error()?)
    }
}

fn is_json_report(path: &Path) -> bool {
    let read = |file| serde_json::from_reader(BufReader::new(file)).ok();
    let json: Option<BTreeMap<String, IgnoredAny>> =
        path.is_file().then(|| read(File::open(path).ok()?)).flatten();
    json.is_some_and(|fields| fields.contains_key("schema") && fields.contains_key("verdict"))
}

fn is_under(process: &Process, pid: u32) -> bool {
    process.pid == pid || process.lineage.contains(&pid)
}

/// The run of a process, which may have its folder from an ancestor. For a shell or `gpumem run`
/// it is the run of a descendant.
fn folder_of(pid: u32) -> Result<PathBuf> {
    ensure!(parent(pid).is_some(), "there is no run or process called {pid}");
    let everyone = fs::read_dir("/proc")?.flatten();
    let everyone = everyone.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let descendants = everyone.filter(|&other| lineage(other).skip(1).any(|above| above == pid));
    let folders: Vec<_> = lineage(pid).chain(descendants).filter_map(shown_folder).collect();
    let holds_it = |folder: &&PathBuf| {
        store::peek(folder).any(|own| is_under(&own, pid) && own.is_running() == Some(true))
    };
    match (BTreeSet::from_iter(&folders).into_iter().find(holds_it), folders.first()) {
        (Some(folder), _) => Ok(folder.clone()),
        (None, Some(_)) => bail!(NotSaved(pid)),
        (None, None) => bail!("process {pid} is not under gpumem, or is another user's"),
    }
}

/// A process and its ancestors.
fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| parent(pid).filter(|&parent| parent != 0))
}

fn parent(pid: u32) -> Option<u32> {
    let status = read(pid, "status")?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn shown_folder(pid: u32) -> Option<PathBuf> {
    let (maps, prefix) = (read(pid, "maps")?, format!("/memfd:{}", label::PREFIX));
    let names = maps.lines().filter_map(|line| line.split_once(&prefix)?.1.split(' ').next());
    label::folder(names.filter_map(|name| Some(name.split_once('-')?.1)))
}

fn read(pid: u32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
}
