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
        (other.coverage.framework_seen || other.coverage.cuda_seen)
            && other.process.host == process.host
            && process.ancestors.contains(&other.process.pid)
    };
    let is_plain = seen.python.is_none() && !seen.cuda_seen && !seen.framework_seen;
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

/// Of things that each weigh something in one process, those whose processes ran at the same time
/// and weigh the most together. Only they can have coincided.
pub(crate) fn at_once<'a, T>(items: Vec<T>, weigh: impl Fn(&T) -> (&'a Record, u64)) -> Vec<T> {
    let span = |item: &T| {
        let process = &weigh(item).0.process;
        process.started_unix_ns..=process.saved_unix_ns()
    };
    let changes = items.iter().flat_map(|item| {
        let ((start_ns, end_ns), bytes) = (span(item).into_inner(), i128::from(weigh(item).1));
        [(start_ns, false, bytes), (end_ns, true, -bytes)]
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |level, (at_ns, is_end, change)| {
        *level += change;
        Some((*level, !is_end, at_ns))
    });
    let fullest_ns = levels.max().map_or(0, |(.., at_ns)| at_ns);
    items.into_iter().filter(|item| span(item).contains(&fullest_ns)).collect()
}

/// The most that some processes can have held together.
pub(crate) fn most_at_once<'a>(holdings: impl Iterator<Item = (&'a Record, u64)>) -> u64 {
    at_once(holdings.collect(), |&own| own).iter().map(|own| own.1).fold(0, u64::saturating_add)
}

fn join<'a>(users: &[(&'a Record, &Usage)]) -> Option<Joint<'a>> {
    let most = |figure: &dyn Fn(&Usage) -> u64| {
        most_at_once(users.iter().map(|&(record, usage)| (record, figure(usage))))
    };
    let sum = |totals: fn(&Usage) -> &Totals| {
        let add_up = |users: &[(&Record, &Usage)]| {
            let mut sum = Totals::default();
            users.iter().for_each(|(_, usage)| sum.add(totals(usage)));
            sum
        };
        let together = |figure: fn(&Totals) -> u64| {
            add_up(&at_once(users.into(), |&(record, usage)| (record, figure(totals(usage)))))
        };
        let (all, at_peak) = (add_up(users), together(|own| own.peak_bytes));
        Totals {
            total_bytes: all.total_bytes,
            total_blocks: all.total_blocks,
            peak_bytes: at_peak.peak_bytes,
            peak_blocks: at_peak.peak_blocks,
            peak_variance: at_peak.peak_variance,
            ..together(|own| own.live_bytes)
        }
    };
    Some(Joint {
        totals: sum(|usage| &usage.totals),
        served: sum(|usage| &usage.served),
        tensors: sum(|usage| &usage.tensors),
        reserved_bytes: most(&|usage| usage.reserved_bytes),
        peak_reserved_bytes: most(&|usage| usage.peak_reserved_bytes),
        largest: users.iter().max_by_key(|(_, usage)| usage.peak_reserved_bytes)?.0,
    })
}
