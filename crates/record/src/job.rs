//! Finds the runs that are one job's ranks. Each rank has a folder of its own, and a job that is
//! launched again may look the same, so launches are told apart by time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::store::{self, LoadError};
use crate::{Rank, Record};

/// Ranks that never ran within this time of each other are of different launches.
const SLACK: Duration = Duration::from_secs(600);
const MAX_THREADS: usize = 8;

/// The outline of each record in some runs.
#[derive(Default)]
pub struct Survey {
    pub outlines: Vec<(PathBuf, Record)>,
    pub unreadable: Vec<LoadError>,
    /// The runs of ranks that were started again while the job ran.
    pub earlier: Vec<PathBuf>,
}

/// When a run's processes lived, and which of a job's ranks it has.
#[derive(Clone, Copy)]
struct Member {
    start_ns: u64,
    end_ns: u64,
    /// The lowest, since one launcher may start several.
    rank: u32,
}

/// Leaves the processes of one run with the ranks of its newest job, and with no others. A launcher
/// may be a rank of the batch system's, and a script that sets `TF_CONFIG` itself does so too late
/// for the children that it forks.
pub fn settle_ranks<'a>(records: impl IntoIterator<Item = &'a mut Record>) {
    let mut processes: Vec<_> = records.into_iter().map(|record| &mut record.process).collect();
    let has_task = |rank: &Rank| rank.task.is_some();
    let tasks =
        processes.iter().filter_map(|own| Some((own.pid, own.rank.clone().filter(has_task)?)));
    let tasks: BTreeMap<_, _> = tasks.collect();
    for process in processes.iter_mut().filter(|own| !own.rank.as_ref().is_some_and(has_task)) {
        let inherited = process.ancestors.iter().find_map(|pid| tasks.get(pid));
        process.rank = inherited.cloned().or(process.rank.take());
    }
    let ranks =
        processes.iter().filter_map(|own| Some((own.started_unix_ns, own.rank.as_ref()?.job)));
    let newest = ranks.max().map(|(_, job)| job);
    processes.into_iter().for_each(|own| drop(own.rank.take_if(|rank| Some(rank.job) != newest)));
}

impl Survey {
    pub fn of(run: &Path) -> Self {
        let mut survey = Self::default();
        for file in store::record_files(run) {
            match store::read_outline(&file) {
                Ok(outline) => survey.outlines.push((file, outline)),
                Err(error) => survey.unreadable.push(error),
            }
        }
        settle_ranks(survey.outlines.iter_mut().map(|(_, outline)| outline));
        survey
    }

    pub fn job(&self) -> Option<u64> {
        self.outlines.iter().find_map(|(_, outline)| Some(outline.process.rank.as_ref()?.job))
    }

    /// Adds the runs beside `run` that were launched with it.
    pub fn add_other_ranks(&mut self, run: &Path) {
        let Some((job, own)) = self.job().zip(self.member()) else { return };
        let began = SystemTime::UNIX_EPOCH + Duration::from_nanos(own.start_ns);
        let mut folders = store::list(&run.join(".."));
        let name = run.canonicalize().ok().and_then(|run| Some(run.file_name()?.to_owned()));
        folders.retain(|folder| folder.file_name() != name.as_deref());
        let survey = |folder: &PathBuf| {
            store::written(folder).filter(|&written| written + SLACK >= began)?;
            let survey = Self::of(folder);
            Some((survey.member().filter(|_| survey.job() == Some(job))?, survey))
        };
        let mut others: Vec<_> = in_parallel(&folders, survey);
        others.sort_by_key(|(other, _)| (own.gap_ns(other), Reverse(other.start_ns)));

        let (mut nearest, mut superseded) = (BTreeMap::new(), Vec::new());
        for (other, survey) in others {
            match other.rank == own.rank || nearest.contains_key(&other.rank) {
                true => superseded.push((other, survey)),
                false => drop(nearest.insert(other.rank, (other, survey))),
            }
        }
        let mut members = vec![own];
        for (other, survey) in nearest.into_values() {
            let gap_ns = own.gap_ns(&other);
            let is_of_another_launch = gap_ns > SLACK.as_nanos() as u64
                || superseded.iter().any(|(old, _)| old.gap_ns(&other) < gap_ns);
            if !is_of_another_launch {
                members.push(other);
                self.outlines.extend(survey.outlines);
                self.unreadable.extend(survey.unreadable);
            }
        }
        superseded.retain(|(old, _)| members.iter().any(|member| member.gap_ns(old) == 0));
        let folder =
            |(_, old): &(Member, Self)| old.outlines.first()?.0.parent()?.canonicalize().ok();
        self.earlier = superseded.iter().filter_map(folder).collect();
    }

    fn member(&self) -> Option<Member> {
        let processes = || self.outlines.iter().map(|(_, outline)| &outline.process);
        Some(Member {
            start_ns: processes().map(|own| own.started_unix_ns).min()?,
            end_ns: processes().map(|own| own.saved_unix_ns()).max()?,
            rank: processes().filter_map(|own| own.rank_index()).min()?,
        })
    }
}

impl Member {
    /// Zero if the two ran at the same time.
    fn gap_ns(&self, other: &Self) -> u64 {
        self.start_ns.max(other.start_ns).saturating_sub(self.end_ns.min(other.end_ns))
    }
}

fn in_parallel<T: Send>(
    folders: &[PathBuf],
    read: impl Fn(&PathBuf) -> Option<T> + Sync,
) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    thread::scope(|scope| {
        let shares = folders.chunks(folders.len().div_ceil(threads).max(1));
        let read = &read;
        let workers: Vec<_> = shares
            .map(|share| scope.spawn(move || Vec::from_iter(share.iter().filter_map(read))))
            .collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results
            .flat_map(|own| own.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs that are merged with the first. Each is a job, a rank, and its start and end.
    fn merged(runs: &[(u64, u32, u64, u64)]) -> Vec<u32> {
        let dir = tempfile::tempdir().unwrap();
        for (pid, &(job, index, start_s, end_s)) in (0..).zip(runs) {
            let mut record = Record::default();
            let process = &mut record.process;
            (process.pid, process.rank) = (pid, Some(Rank { job, index, count: None, task: None }));
            process.started_unix_ns = start_s * 1_000_000_000;
            process.elapsed_ns = (end_s - start_s) * 1_000_000_000;
            store::save(&dir.path().join(pid.to_string()), &record).unwrap();
        }
        let mut survey = Survey::of(&dir.path().join("0"));
        survey.add_other_ranks(&dir.path().join("0"));
        survey.outlines.iter().map(|(_, outline)| outline.process.pid).collect()
    }

    #[test]
    fn another_job_or_launch_stays_apart() {
        assert_eq!(merged(&[(1, 0, 10, 20), (1, 1, 11, 19), (2, 2, 10, 20)]), [0, 1]);
        let relaunched = [(1, 0, 30, 40), (1, 0, 10, 20), (1, 1, 10, 20), (1, 2, 31, 40)];
        assert_eq!(merged(&relaunched), [0, 3]);
        assert_eq!(merged(&[(1, 0, 5000, 5010), (1, 1, 10, 20)]), [0]);
    }

    #[test]
    fn a_rank_that_was_started_again_is_its_last_run_from_either_side() {
        assert_eq!(merged(&[(1, 0, 10, 99), (1, 1, 10, 20), (1, 1, 30, 99)]), [0, 2]);
        assert_eq!(merged(&[(1, 1, 30, 99), (1, 1, 10, 20), (1, 0, 10, 99)]), [0, 2]);
    }

    #[test]
    fn a_launcher_loses_the_batch_systems_rank_and_a_forked_child_gets_its_parents() {
        let rank = |job, task: Option<&str>| Rank {
            job,
            index: 0,
            count: None,
            task: task.map(Into::into),
        };
        let (slurms, own) = (rank(1, None), rank(2, Some("worker 0")));
        let mut records = [(0, &slurms), (1, &own), (2, &slurms)].map(|(pid, rank)| {
            let mut record = Record::default();
            let process = &mut record.process;
            (process.pid, process.started_unix_ns) = (pid, pid.into());
            (process.ancestors, process.rank) = ((0..pid).rev().collect(), Some(rank.clone()));
            record
        });
        settle_ranks(&mut records);
        assert_eq!(records.map(|record| record.process.rank), [None, Some(own.clone()), Some(own)]);
    }

    #[test]
    fn a_rank_that_died_before_the_last_one_started_is_still_merged() {
        assert_eq!(merged(&[(1, 0, 100, 200), (1, 1, 90, 95), (1, 1, 10, 20)]), [0, 1]);
    }
}
