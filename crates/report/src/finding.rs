//! Findings: a group in one space, with what is wrong with it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{Moment, Record, Space};
use serde::{Serialize, Serializer};

use crate::blame::Culprit;
use crate::failure::Shortage;
use crate::lines::Line;
use crate::parts::Part;
use crate::site::Site;
use crate::words;

/// Sampling errors are stated as this many standard deviations.
const ERROR_DEVIATIONS: f64 = 3.0;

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
    pub rate: Rate,
    /// The lines that held the most at a failure, or whose freed blocks are retained.
    pub shares: Vec<Share<'a>>,
    pub detail: Detail<'a>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    pub bytes_per_minute: Option<f64>,
    pub bytes_per_step: Option<f64>,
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
    Spike { peak_bytes: u64, usual_bytes: u64, moment: Moment, last: Site<'a> },
    Shortage(Box<Shortage<'a>>),
}

pub(crate) fn error_bytes(variance: f64) -> f64 {
    ERROR_DEVIATIONS * variance.sqrt()
}

/// Joins findings that several processes share, and puts the most serious first.
pub(crate) fn merge_and_rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.rank(), finding.identity(), Reverse(finding.bytes)));
    findings.dedup_by(|lighter, kept| {
        let same = (lighter.rank(), lighter.identity()) == (kept.rank(), kept.identity());
        // Each process's failed request is a figure of its own.
        if same && kept.kind != Verdict::OutOfMemory {
            kept.bytes = kept.bytes.saturating_add(lighter.bytes);
            kept.variance += lighter.variance;
            kept.blocks += lighter.blocks;
            kept.rate = kept.rate.plus(lighter.rate);
        }
        if same {
            kept.pids.append(&mut lighter.pids);
            kept.pids.sort_unstable();
            kept.pids.dedup();
        }
        same
    });
    // Each rank has its own memory to fill, so the heaviest stands for all.
    findings.sort_by_cached_key(|own| (own.rank().map(|_| own.phrase()), Reverse(own.bytes)));
    let mut heaviest = BTreeMap::new();
    findings.retain(|own| {
        own.rank().is_none_or(|rank| *heaviest.entry(own.phrase()).or_insert(rank) == rank)
    });
    // On the host, memory with no call to blame often follows from memory that has one.
    let is_vague = |finding: &Finding| finding.space == Space::Host && finding.sites.is_empty();
    findings.sort_by_key(|finding| (finding.kind, is_vague(finding), Reverse(finding.bytes)));
    findings
}

impl Rate {
    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Option<f64>, b: Option<f64>| a.map(|a| a + b.unwrap_or(0.0)).or(b);
        Self {
            bytes_per_minute: sum(self.bytes_per_minute, other.bytes_per_minute),
            bytes_per_step: sum(self.bytes_per_step, other.bytes_per_step),
        }
    }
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
            rate: Rate::default(),
            shares: Vec::new(),
            detail: Detail::None,
        }
    }

    pub fn site(&self) -> Option<&Site<'a>> {
        self.sites.first()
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

    /// It leaves out the device's number and the file's folder, which differ between ranks.
    pub fn phrase(&self) -> String {
        let space = match self.space {
            Space::Device(_) | Space::Managed(_) => "on the GPU".into(),
            space => words::in_space(space),
        };
        let place = match (self.site(), self.part) {
            (Some(site), _) => format!(", at {}", Line::of(site).name()),
            (None, part) => part.map(|part| format!(", in {}", part.name())).unwrap_or_default(),
        };
        format!("{} {space}{place}", self.kind.name())
    }

    fn identity(&self) -> (Verdict, Space, Option<Part>, Culprit<'a>) {
        (self.kind, self.space, self.part, self.culprit())
    }
}
