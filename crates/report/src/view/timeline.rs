//! Each space's levels through the run.

use std::cmp::Reverse;

use gpumem_record::{FrameworkId, Gauge, Levels, Process, Space, Usage};

use crate::subject::Subject;
use crate::{Report, json, words};

/// One space of one process. The lists have a value for the end of each period, and then one for the
/// moment of the record, unless that is only the end of the program's shutdown.
pub struct Timeline<'a> {
    pub process: &'a Process,
    pub space: Space,
    /// From the start of the process.
    pub times_ns: Vec<u64>,
    /// Empty if the program has no steps.
    pub steps: Vec<u64>,
    pub live_bytes: Vec<u64>,
    /// The most that was live since the value before.
    pub high_bytes: Vec<u64>,
    /// What the driver gave or, for the host, the resident set.
    pub reserved_bytes: Vec<u64>,
    /// What the frameworks' allocators count as in use.
    pub tensor_bytes: Vec<u64>,
    tensors_name: &'static str,
    /// Each with its name, lowest first.
    pub limits: Vec<(&'static str, u64)>,
    /// When requests failed for good.
    pub failures_ns: Vec<u64>,
}

const GAUGES: [Gauge; 7] = [
    Gauge::Live,
    Gauge::Tensors,
    Gauge::Carved,
    Gauge::Slabs,
    Gauge::PoolIdle,
    Gauge::Anonymous,
    Gauge::Files,
];

impl Timeline<'_> {
    pub const HIGH: &'static str = "highest live";

    /// Each list of bytes with its name. Tensors are left out if there were none.
    pub fn levels(&self) -> Vec<(&'static str, &[u64])> {
        let reserved = if self.space == Space::Host { "RSS" } else { "reserved" };
        let mut levels = vec![
            ("live", &self.live_bytes[..]),
            (Self::HIGH, &self.high_bytes),
            (reserved, &self.reserved_bytes),
        ];
        let has_tensors = self.tensor_bytes.iter().any(|&bytes| bytes > 0);
        levels.extend(has_tensors.then_some((self.tensors_name, &self.tensor_bytes[..])));
        levels
    }

    /// Such as `GPU 0 of rank 3, process 4182`.
    pub fn title(&self) -> String {
        let rank = self.process.rank_index().map(|rank| format!("rank {rank}, "));
        format!(
            "{} of {}process {}",
            words::space(self.space),
            rank.unwrap_or_default(),
            self.process.pid
        )
    }
}

impl<'a> Report<'a> {
    /// Those with a finding come first, and then the largest.
    pub fn timelines(&self) -> Vec<Timeline<'a>> {
        let mut all: Vec<_> = (self.subjects.iter())
            .flat_map(|own| {
                own.record.spaces.iter().map(move |(&space, usage)| (own, space, usage))
            })
            .filter(|(.., usage)| usage.totals.peak_bytes > 0 || usage.peak_reserved_bytes > 0)
            .collect();
        all.sort_by_cached_key(|&(subject, space, usage)| {
            let mut findings = self.findings.iter();
            let rank = findings
                .position(|own| own.space == space && std::ptr::eq(own.record, subject.record));
            (rank.unwrap_or(usize::MAX), Reverse(usage.totals.peak_bytes))
        });
        all.into_iter().map(|(subject, space, usage)| timeline(subject, space, usage)).collect()
    }
}

fn timeline<'a>(subject: &Subject<'a>, space: Space, usage: &Usage) -> Timeline<'a> {
    let (record, series) = (subject.record, GAUGES.map(|gauge| subject.gauge(space, gauge)));
    let at_end_of = |period: usize| {
        let mut levels = Levels::default();
        GAUGES
            .iter()
            .zip(&series)
            .for_each(|(&gauge, own)| levels.set(gauge, own.0[period].end_bytes));
        levels
    };
    let ends_in_shutdown = record.process.has_ended && usage.rest.is_none();
    let count = (record.periods.len() + usize::from(!ends_in_shutdown)).max(1);
    let levels: Vec<_> = (0..record.periods.len())
        .map(at_end_of)
        .chain([usage.levels.clone()])
        .take(count)
        .collect();
    let reserved = |levels: &Levels| match space {
        Space::Host => levels.get(Gauge::Anonymous).saturating_add(levels.get(Gauge::Files)),
        _ => levels.reserved(),
    };
    let steps = subject.step_source.into_iter().flat_map(|source| {
        let counts = record.periods.iter().map(|period| period.steps).chain([record.process.steps]);
        counts.take(count).map(move |counts| counts[source as usize])
    });
    let mut tensors =
        subject.sites.iter().filter(|own| own.space == space && own.stack.tags.kind.is_tensor());
    let are_tensorflows = tensors.all(|own| own.framework() == FrameworkId::TensorFlow);
    let is_jaxs_limit = usage.tensor_limit_owner == Some(FrameworkId::Jax);
    let limits = [
        usage.limit.map(|limit| ("gpumem's limit", limit.bytes)),
        usage
            .tensor_limit_bytes
            .filter(|_| matches!(space, Space::Device(_)))
            .map(|bytes| (if is_jaxs_limit { "JAX's limit" } else { "TensorFlow's limit" }, bytes)),
        usage.capacity.map(|capacity| (json::bound(capacity.bound), capacity.bytes)),
    ];
    let mut limits: Vec<_> = limits.into_iter().flatten().collect();
    limits.sort_by_key(|&(_, bytes)| bytes);
    let ends_ns = record.periods.iter().map(|period| period.end_ns);
    let highs = series[0].0.iter().map(|point| point.high_bytes);
    let failures =
        record.failures.iter().filter(|own| record.callsite(own.callsite).space == space);
    Timeline {
        process: &record.process,
        space,
        times_ns: ends_ns.chain([record.process.elapsed_ns]).take(count).collect(),
        steps: steps.collect(),
        tensors_name: if are_tensorflows { "TensorFlow's tensors" } else { "tensors" },
        live_bytes: levels.iter().map(|own| own.get(Gauge::Live)).collect(),
        high_bytes: highs.chain([usage.levels.get(Gauge::Live)]).take(count).collect(),
        reserved_bytes: levels.iter().map(reserved).collect(),
        tensor_bytes: levels.iter().map(|own| own.get(Gauge::Tensors)).collect(),
        limits,
        failures_ns: failures.map(|failure| failure.moment.at_ns).collect(),
    }
}
