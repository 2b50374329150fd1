//! How the devices that share a step compare.

use gpumem_record::{Category, Space};

use super::{StepPeak, Traced};
use crate::subject::Subject;

/// Two figures are alike if they differ by less than one part in this many.
const ALIKE_PART: u64 = 100;

/// Why one device is fuller than the emptiest of the others.
pub(crate) struct Imbalance {
    pub devices: usize,
    pub emptiest: Space,
    /// What it has the most more of. `None` if they are alike.
    pub excess: Option<(Category, u64)>,
}

/// What a device that takes part in the step had at its peak.
struct Share {
    space: Space,
    bytes_by_category: [u64; 7],
    batch: Option<u64>,
}

fn shares(subject: &Subject) -> Vec<Share> {
    let traces = Vec::from_iter(&subject.record.step_traces);
    let by_device = traces.chunk_by(|a, b| a.device == b.device);
    if by_device.clone().count() < 2 {
        return Vec::new();
    }
    let shares = by_device.filter_map(|own| own.last()).map(|trace| {
        let plan = Traced::new(subject, trace, None).summarise(subject);
        let (bytes_by_category, batch) = (plan.bytes_by_category, plan.batch);
        Share { space: Space::Device(trace.device), bytes_by_category, batch }
    });
    shares.filter(|own| own.bytes_by_category[Category::Weights as usize] > 0).collect()
}

/// The devices that each run the whole model on a part of the batch. `None` if the model is split.
pub(super) fn replicas(subject: &Subject, space: Space) -> Option<u64> {
    let shares = shares(subject);
    let Some(ours) = shares.iter().find(|own| own.space == space) else {
        return shares.is_empty().then_some(1);
    };
    let is_replica = |other: &Share| {
        let [a, b] = [ours, other].map(|own| own.bytes_by_category[Category::Weights as usize]);
        a.abs_diff(b) <= a / ALIKE_PART || ours.batch.is_some() && ours.batch == other.batch
    };
    shares.iter().all(is_replica).then_some(shares.len() as u64)
}

impl StepPeak<'_> {
    /// After a failure the devices have stopped at different ops, so only what lasts is compared.
    pub fn imbalance(&self, subject: &Subject, has_failed: bool) -> Option<Imbalance> {
        let lasting = [Category::Weights, Category::Optimizer, Category::Inputs];
        let compared = if has_failed { &lasting[..] } else { &Category::ALL };
        let bytes = |share: &Share, category: Category| share.bytes_by_category[category as usize];
        let sum =
            |share: &&Share| compared.iter().map(|&own| bytes(share, own) as f64).sum::<f64>();
        let shares = shares(subject);
        let ours = shares.iter().find(|own| own.space == self.space)?;
        let others = shares.iter().filter(|own| own.space != self.space);
        let emptiest = others.min_by(|a, b| sum(a).total_cmp(&sum(b)))?;
        let excess = |&own: &Category| (own, bytes(ours, own).saturating_sub(bytes(emptiest, own)));
        let excess = compared.iter().map(excess).max_by_key(|&(_, bytes)| bytes);
        Some(Imbalance {
            devices: shares.len(),
            emptiest: emptiest.space,
            excess: excess.filter(|&(_, bytes)| bytes > self.bytes / ALIKE_PART),
        })
    }
}
