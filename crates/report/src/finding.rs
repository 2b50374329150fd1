//! Findings: a group in one space, with what is wrong with it.

use std::cmp::Reverse;

use gpumem_record::{Moment, Record, Space};
use serde::Serialize;

use crate::blame::Culprit;
use crate::failure::Shortage;
use crate::parts::Part;
use crate::site::Site;

/// Sampling errors are stated as this many standard deviations.
const ERROR_DEVIATIONS: f64 = 3.0;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    OutOfMemory,
    Growing,
    Leaked,
    Retained,
    Spike,
    Steady,
    Inconclusive,
}

pub(crate) struct Finding<'a> {
    pub kind: Verdict,
    pub space: Space,
    pub bytes: u64,
    /// The sampling variance of `bytes`.
    pub variance: f64,
    pub blocks: f64,
    pub pids: Vec<u32>,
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
    findings.sort_by_key(|finding| (finding.identity(), Reverse(finding.bytes)));
    findings.dedup_by(|lighter, kept| {
        let same = lighter.identity() == kept.identity();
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

    fn identity(&self) -> (Verdict, Space, Option<Part>, Culprit<'a>) {
        (self.kind, self.space, self.part, self.culprit())
    }
}
