//! Which processes of a run are judged, and their joint figures.

use std::collections::BTreeMap;

use gpumem_record::{Record, Space, Totals, Usage};

/// A space's figures over the run's processes.
pub(crate) struct Joint<'a> {
    pub totals: Totals,
    pub served: Totals,
    pub tensors: Totals,
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// The process that reserved the most of it.
    pub largest: &'a Record,
}

/// Whether a process is a tool that a framework ran for a moment, such as ptxas. It leaves its heap
/// to the kernel by design, and is no line of the user's.
pub(crate) fn is_helper(record: &Record, records: &[Record]) -> bool {
    let (seen, process) = (&record.coverage, &record.process);
    let runs_it = |other: &Record| {
        (other.coverage.tensorflow_seen || other.coverage.cuda_seen)
            && other.process.host == process.host
            && process.ancestors.contains(&other.process.pid)
    };
    let is_plain = seen.python.is_none() && !seen.cuda_seen && !seen.tensorflow_seen;
    is_plain
        && record.failures.is_empty()
        && HELPERS.contains(&process.name.as_str())
        && records.iter().any(runs_it)
}

const HELPERS: &[&str] = &["ptxas", "nvlink", "fatbinary", "cc1", "cc1plus", "ld"];

pub(crate) fn by_rank<'a>(
    records: impl IntoIterator<Item = &'a Record>,
) -> BTreeMap<Option<u32>, Vec<&'a Record>> {
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        ranks.entry(record.process.rank_index()).or_default().push(record);
    }
    ranks
}

pub(crate) fn joint<'a>(records: &[&'a Record]) -> BTreeMap<Space, Joint<'a>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for &record in records {
        record
            .spaces
            .iter()
            .for_each(|(&space, usage)| users.entry(space).or_default().push((record, usage)));
    }
    users.into_iter().filter_map(|(space, users)| Some((space, join(&users)?))).collect()
}

fn join<'a>(users: &[(&'a Record, &Usage)]) -> Option<Joint<'a>> {
    // Only the peaks of processes that ran at the same time can have coincided.
    let peak = |figure: &dyn Fn(&Usage) -> u64| {
        let changes = users.iter().flat_map(|(record, usage)| {
            let (start_ns, bytes) = (record.process.started_unix_ns, i128::from(figure(usage)));
            [(start_ns, false, bytes), (record.process.saved_unix_ns(), true, -bytes)]
        });
        let mut changes: Vec<_> = changes.collect();
        changes.sort_unstable();
        let levels = changes.into_iter().scan(0, |level, (.., change)| {
            *level += change;
            Some(*level)
        });
        levels.max().unwrap_or_default().try_into().unwrap_or(u64::MAX)
    };
    let sum = |totals: fn(&Usage) -> &Totals| {
        let mut sum = Totals::default();
        users.iter().for_each(|(_, usage)| sum.add(totals(usage)));
        Totals { peak_bytes: peak(&|usage| totals(usage).peak_bytes), ..sum }
    };
    Some(Joint {
        totals: sum(|usage| &usage.totals),
        served: sum(|usage| &usage.served),
        tensors: sum(|usage| &usage.tensors),
        reserved_bytes: users
            .iter()
            .map(|(_, usage)| usage.reserved_bytes)
            .fold(0, u64::saturating_add),
        peak_reserved_bytes: peak(&|usage| usage.peak_reserved_bytes),
        largest: users.iter().max_by_key(|(_, usage)| usage.peak_reserved_bytes)?.0,
    })
}
