//! The analysis as plain figures, for formats and displays that live outside this crate.

mod cards;
mod history;
mod source;
mod stacks;
mod steps;
mod tables;
mod tensors;
mod timeline;

pub use cards::Card;
use gpumem_record::{Process, Space, Stretch};
pub use history::{Band, History, Occasion, Reading};
pub use source::{Listing, SourceLine};
pub use stacks::{Call, CallKind, Metric, Sample, Stacks};
pub use steps::{LayerFigures, SavingFigures, StepFigures, Trial};
pub use tables::{LineFigures, RankFigures, SpaceFigures};
pub use tensors::{StepTensor, StepTensors};
pub use timeline::Timeline;

use crate::finding::Detail;
use crate::lines::Line;
pub use crate::text::{HolderWords, Wording};
use crate::{Report, Verdict, processes};

/// One space of one rank, over all of that rank's processes.
pub struct Holding<'a> {
    pub rank: Option<u32>,
    /// The process that reserved the most of it.
    pub process: &'a Process,
    pub steps: Option<u64>,
    pub space: Space,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub tensor_bytes: u64,
    pub reserved_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub capacity_bytes: Option<u64>,
    /// Until it is full, if it is growing.
    pub seconds_left: Option<f64>,
}

/// The slabs or the pool when a request failed.
pub struct FailureMap {
    pub space: Space,
    pub request_bytes: u64,
    pub largest_hole_bytes: Option<u64>,
    pub is_pool: bool,
    /// Each with the line that allocated it, or its largest block.
    pub stretches: Vec<(Stretch, Option<String>)>,
}

/// A space's name in JSON and labels, and its device.
pub fn space_key(space: Space) -> (&'static str, Option<u32>) {
    match space {
        Space::Device(device) => ("device", Some(device)),
        Space::Managed(device) => ("managed", Some(device)),
        Space::Pinned => ("pinned", None),
        Space::Host => ("host", None),
    }
}

impl<'a> Report<'a> {
    /// The process that the report is mainly about: the topmost, or in a job that of one rank.
    pub fn process(&self) -> Option<&'a Process> {
        self.records.first().map(|record| &record.process)
    }

    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }

    pub fn holdings(&self) -> Vec<Holding<'a>> {
        let mut holdings = Vec::new();
        for (rank, records) in processes::by_rank(self.records.iter().copied().chain(self.outlines))
        {
            holdings.extend(processes::joint(&records).into_iter().map(|(space, joint)| {
                let usage = &joint.largest.spaces[&space];
                let growing = self.findings.iter().find(|own| {
                    (own.kind, own.space, own.rank()) == (Verdict::Growing, space, rank)
                });
                Holding {
                    seconds_left: growing.and_then(|own| self.outlook(own).seconds_left()),
                    rank,
                    process: &joint.largest.process,
                    steps: records.iter().filter_map(|record| crate::steps::count(record)).max(),
                    space,
                    live_bytes: joint.totals.live_bytes,
                    peak_bytes: joint.totals.peak_bytes,
                    tensor_bytes: joint.tensors.live_bytes,
                    reserved_bytes: joint.reserved_bytes,
                    limit_bytes: usage.limit.map(|limit| limit.bytes),
                    capacity_bytes: usage.capacity.map(|capacity| capacity.bytes),
                }
            }));
        }
        holdings
    }

    pub fn failure_maps(&self) -> Vec<FailureMap> {
        let maps = self.findings.iter().filter_map(|finding| {
            let Detail::Shortage(shortage) = &finding.detail else { return None };
            let subject = self.subject_of(finding.record)?;
            let name = |callsite: u32| Line::of(&subject.sites[callsite as usize]).name();
            let stretches = shortage.failure.map.iter().map(|own| (*own, own.callsite.map(name)));
            Some(FailureMap {
                space: finding.space,
                request_bytes: shortage.failure.bytes,
                largest_hole_bytes: shortage.failure.largest_hole_bytes,
                is_pool: shortage.failure.pool.is_some(),
                stretches: stretches.collect(),
            })
        });
        maps.filter(|map| !map.stretches.is_empty()).collect()
    }
}
