//! A job's ranks side by side, and which of them differ from the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{Gauge, Gist, Rank, Record, Space, Symptom, Termination};

use crate::finding::Verdict;
use crate::processes;

/// A peak stands out if it passes the others' median by a quarter, and by this much.
const TELLING_BYTES: u64 = 64 << 20;
const TELLING_PART: u64 = 4;

/// One rank, with the processes that it started.
pub(crate) struct Member<'a> {
    pub rank: &'a Rank,
    /// The first is the oldest.
    pub records: Vec<&'a Record>,
    /// `None` if it was not judged here, and has not ended.
    pub verdict: Option<Verdict>,
    pub symptoms: BTreeSet<Symptom>,
    /// Resident, and live on its fullest device.
    pub peaks: [u64; 2],
    /// What sets it apart. The most serious is first.
    pub differences: Vec<Difference>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Difference {
    Finding(Symptom),
    /// It did not exit. `None` is for one that may be running.
    Ending(Option<Termination>),
    Peak {
        is_on_gpu: bool,
        bytes: u64,
        usual_bytes: u64,
    },
}

/// Lowest rank first. `gist` gives what is known of a record's findings.
pub(crate) fn compare<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    gist: impl Fn(&Record) -> Option<Gist>,
) -> Vec<Member<'a>> {
    let ranked = processes::by_rank(records).into_values();
    let mut members: Vec<_> = ranked.filter_map(|own| Member::new(own, &gist)).collect();
    let traits: Vec<_> = members.iter().map(Member::traits).collect();
    let mut holders = BTreeMap::<_, usize>::new();
    traits.iter().flatten().for_each(|own| *holders.entry(own).or_default() += 1);
    // Of a rank that was not judged, nobody knows whether it has a finding.
    let judged = members.iter().filter(|member| member.verdict.is_some()).count();
    let medians = [0, 1].map(|which| {
        let trainers = members.iter().filter(|member| member.rank.trains());
        median(trainers.map(|member| member.peaks[which]))
    });
    for (member, own) in members.iter_mut().zip(&traits) {
        let peers = |own: &Difference| match own {
            Difference::Finding(_) => judged,
            _ => traits.len(),
        };
        let rare = own.iter().filter(|own| 2 * holders[own] <= peers(own));
        let peaks = [false, true].into_iter().zip(member.peaks).zip(medians);
        let high = peaks.filter(|&((_, bytes), usual)| {
            let margin_bytes = TELLING_BYTES.max(usual / TELLING_PART);
            member.rank.trains() && bytes.saturating_sub(usual) >= margin_bytes
        });
        let high = high.map(|((is_on_gpu, bytes), usual_bytes)| Difference::Peak {
            is_on_gpu,
            bytes,
            usual_bytes,
        });
        member.differences = rare.cloned().chain(high).collect();
    }
    members
}

/// The lower one of an even number, so that of two ranks the larger stands out.
pub(crate) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// Those that differ, the most serious first.
pub(crate) fn odd_ones<'m, 'a>(members: &'m [Member<'a>]) -> Vec<&'m Member<'a>> {
    let mut odd: Vec<_> = members.iter().filter(|own| !own.differences.is_empty()).collect();
    odd.sort_by_key(|own| (own.verdict.unwrap_or(Verdict::Steady), Reverse(own.peaks)));
    odd
}

/// How many ranks the launcher spoke of that left no record.
pub(crate) fn missing(members: &[Member]) -> usize {
    let count = members.iter().filter_map(|member| member.rank.count).max().unwrap_or(0);
    (count as usize).saturating_sub(members.len())
}

impl<'a> Member<'a> {
    fn new(mut records: Vec<&'a Record>, gist: impl Fn(&Record) -> Option<Gist>) -> Option<Self> {
        records.sort_by_key(|record| record.process.started_unix_ns);
        let rank = records[0].process.rank.as_ref()?;
        let gists: Vec<_> = records.iter().filter_map(|record| gist(record)).collect();
        let spaces = processes::joint(&records);
        let devices = spaces.iter().filter(|(space, _)| matches!(space, Space::Device(_)));
        Some(Self {
            rank,
            verdict: gists.iter().filter_map(|gist| Verdict::named(&gist.verdict)).min(),
            symptoms: gists.into_iter().flat_map(Gist::symptoms).collect(),
            peaks: [
                spaces.get(&Space::Host).map_or(0, |host| host.peak_reserved_bytes),
                devices.map(|(_, joint)| joint.totals.peak_bytes).max().unwrap_or(0),
            ],
            differences: Vec::new(),
            records,
        })
    }

    pub fn host(&self) -> Option<&'a str> {
        self.records[0].process.host.as_deref()
    }

    /// The most that any of its spaces gained after the first third of its run.
    pub fn rise_bytes(&self) -> u64 {
        let rises = self.records.iter().flat_map(|record| record.spaces.values()).map(|usage| {
            let history = usage.history(Gauge::Live);
            let troughs = history[history.len() / 3..].iter().map(|point| point.low_bytes);
            troughs.clone().max().unwrap_or(0) - troughs.clone().next().unwrap_or(0)
        });
        rises.max().unwrap_or(0)
    }

    fn traits(&self) -> Vec<Difference> {
        let process = &self.records[0].process;
        let ending = (!process.has_ended).then_some(Difference::Ending(process.termination));
        let mut symptoms: Vec<_> = self.symptoms.iter().cloned().collect();
        symptoms.sort_by_key(|symptom| Verdict::named(&symptom.kind));
        symptoms.into_iter().map(Difference::Finding).chain(ending).collect()
    }
}
