//! Findings: a group in one space, with what is wrong with it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{FrameworkId, Memory, Moment, Place, Record, Space, Symptom};
use serde::{Serialize, Serializer};

use crate::blame::{Culprit, Frame};
use crate::failure::Shortage;
use crate::lines::Line;
use crate::parts::Part;
use crate::processes;
use crate::purpose::Purpose;
use crate::rate::Rate;
use crate::site::Site;
use crate::step_peak::StepPeak;

/// Sampling errors are stated as this many standard deviations.
const ERROR_DEVIATIONS: f64 = 3.0;
/// A caller is chosen to differ from those of this many other callsites, the heaviest first.
const MAX_OTHER_USES: usize = 32;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    OutOfMemory,
    Growing,
    Leaked,
    Retained,
    Spike,
    Steady,
    Inconclusive,
}

impl Verdict {
    pub const ALL: [Self; 7] = [
        Self::OutOfMemory,
        Self::Growing,
        Self::Leaked,
        Self::Retained,
        Self::Spike,
        Self::Steady,
        Self::Inconclusive,
    ];

    pub fn name(self) -> &'static str {
        ["out-of-memory", "growing", "leaked", "retained", "spike", "steady", "inconclusive"]
            [self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verdict| verdict.name() == name)
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

pub(crate) struct Finding<'a> {
    pub kind: Verdict,
    pub space: Space,
    pub bytes: u64,
    /// The sampling variance of `bytes`.
    pub variance: f64,
    pub blocks: f64,
    pub pids: Vec<u32>,
    /// The ranks that have it, if the run is a job's. The figures are those of `record`'s rank.
    pub ranks: Vec<u32>,
    pub record: &'a Record,
    /// The group's callsites, heaviest first. There are none if no allocation call is to blame.
    pub sites: Vec<Site<'a>>,
    /// The part of the space that it is about, if that is not the live blocks of `sites`.
    pub part: Option<Part>,
    /// It is about the pages of live blocks that became resident.
    pub is_resident: bool,
    pub rate: Rate,
    /// The lines that held the most at a failure, or whose freed blocks are retained.
    pub shares: Vec<Share<'a>>,
    pub detail: Detail<'a>,
}

#[derive(Clone)]
pub(crate) struct Share<'a> {
    /// Heaviest first.
    pub sites: Vec<Site<'a>>,
    pub bytes: u64,
    pub blocks: f64,
}

pub(crate) enum Detail<'a> {
    None,
    Retained { live_bytes: u64 },
    Spike { peak_bytes: u64, usual_bytes: u64, moment: &'a Moment, last: Site<'a> },
    Shortage(Box<Shortage<'a>>),
}

pub(crate) fn error_bytes(variance: f64) -> f64 {
    ERROR_DEVIATIONS * variance.sqrt()
}

/// Joins findings that several processes share, and puts the most serious first.
pub(crate) fn merge_and_rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.rank(), finding.identity(), Reverse(finding.bytes)));
    let (mut sorted, mut findings) = (findings.into_iter().peekable(), Vec::new());
    while let Some(heaviest) = sorted.next() {
        let key = (heaviest.rank(), heaviest.identity());
        let same = std::iter::from_fn(|| sorted.next_if(|own| (own.rank(), own.identity()) == key));
        findings.push(merge(heaviest, same.collect()));
    }
    // Each rank has its own memory to fill, so the heaviest stands for all.
    findings.sort_by_cached_key(|own| (own.rank().map(|_| own.symptom()), Reverse(own.bytes)));
    let mut heaviest = BTreeMap::new();
    findings.retain(|own| {
        own.rank().is_none_or(|rank| *heaviest.entry(own.symptom()).or_insert(rank) == rank)
    });
    // On the host, memory with no call to blame often follows from memory that has one.
    let is_vague = |finding: &Finding| finding.space == Space::Host && finding.sites.is_empty();
    findings.sort_by_key(|finding| (finding.kind, is_vague(finding), Reverse(finding.bytes)));
    findings
}

/// Only the figures of processes that ran at the same time are added up.
fn merge<'a>(heaviest: Finding<'a>, others: Vec<Finding<'a>>) -> Finding<'a> {
    let all: Vec<_> = [&heaviest].into_iter().chain(&others).collect();
    let pids: BTreeSet<_> = all.iter().flat_map(|own| own.pids.iter().copied()).collect();
    // Each process's failed request is a figure of its own.
    let together = match heaviest.kind {
        Verdict::OutOfMemory => vec![&heaviest],
        _ => processes::at_once(all, |own| (own.record, own.bytes)),
    };
    let bytes = together.iter().map(|own| own.bytes).fold(0, u64::saturating_add);
    let variance = together.iter().map(|own| own.variance).sum();
    let blocks = together.iter().map(|own| own.blocks).sum();
    let rate = together.iter().map(|own| own.rate).reduce(Rate::plus).unwrap_or_default();
    Finding { bytes, variance, blocks, rate, pids: pids.into_iter().collect(), ..heaviest }
}

impl<'a> Finding<'a> {
    pub fn new(kind: Verdict, record: &'a Record, space: Space, bytes: u64) -> Self {
        Self {
            kind,
            space,
            bytes,
            variance: 0.0,
            blocks: 0.0,
            pids: vec![record.process.pid],
            ranks: Vec::new(),
            record,
            sites: Vec::new(),
            part: None,
            is_resident: false,
            rate: Rate::default(),
            shares: Vec::new(),
            detail: Detail::None,
        }
    }

    pub fn site(&self) -> Option<&Site<'a>> {
        self.sites.first()
    }

    /// Whether it is about the program's data, as opposed to what a library sets up.
    pub fn is_data(&self) -> bool {
        self.site().is_some_and(|site| site.purpose() == Purpose::Data)
    }

    pub fn step_peak(&self) -> Option<&StepPeak<'a>> {
        match &self.detail {
            Detail::Shortage(shortage) => shortage.step.as_ref(),
            _ => None,
        }
    }

    /// The framework whose words its advice is in.
    pub fn framework(&self) -> FrameworkId {
        match (&self.detail, self.site()) {
            (Detail::Shortage(shortage), _) => shortage.requester.framework(),
            (_, Some(site)) if site.is_inside(&["jax"], &[]) => FrameworkId::Jax,
            (_, site) => site.map_or(FrameworkId::TensorFlow, Site::framework),
        }
    }

    pub fn culprit(&self) -> Culprit<'a> {
        self.site().map_or(Culprit::Unknown, Site::culprit)
    }

    /// The callsites that a report can show for it.
    pub fn shown_sites(&self) -> impl Iterator<Item = &Site<'a>> {
        let other = match &self.detail {
            Detail::Shortage(shortage) => Some(&shortage.requester),
            Detail::Spike { last, .. } => Some(last),
            Detail::None | Detail::Retained { .. } => None,
        };
        self.site().into_iter().chain(other).chain(self.shares.iter().map(|share| &share.sites[0]))
    }

    pub fn rank(&self) -> Option<u32> {
        self.record.process.rank_index()
    }

    /// Whether it competes with another for the same memory.
    pub fn shares_room_with(&self, other: &Self) -> bool {
        (self.space, self.rank()) == (other.space, other.rank())
    }

    pub fn symptom(&self) -> Symptom {
        let memory = match self.space {
            Space::Device(_) | Space::Managed(_) => Memory::Gpu,
            Space::Pinned => Memory::Pinned,
            Space::Host => Memory::Host,
        };
        let place = match (self.site(), self.part) {
            (Some(site), _) => Place::Line(Line::of(site).without_folders().name()),
            (None, Some(part)) => Place::Part(part.name().into()),
            (None, None) => Place::Unknown,
        };
        Symptom { kind: self.kind.name().into(), memory, place }
    }

    /// The caller that tells this use of the blamed line from its others, or else its nearest.
    pub fn caller(&self) -> Option<Frame<'a>> {
        let (site, others) = self.sites.split_first()?;
        let callers: Vec<_> = site.callers().filter(|own| own.function() != "_start").collect();
        let innocent =
            others.iter().filter(|own| own.bytes == 0 && own.culprit() == site.culprit());
        let forks = innocent.take(MAX_OTHER_USES).filter_map(|other| {
            other.callers().zip(&callers).position(|(a, b)| a.culprit() != b.culprit())
        });
        callers.get(forks.max().unwrap_or(0)).copied()
    }

    fn identity(&self) -> (Verdict, Space, Option<Part>, Culprit<'a>) {
        (self.kind, self.space, self.part, self.culprit())
    }
}
