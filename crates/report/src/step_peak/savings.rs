//! The changes that would lower a step's peak, each with its gain.

use std::cmp::Reverse;

use gpumem_record::Category;

use super::StepPeak;
use crate::cure::{self, Cure};
use crate::site::Site;

/// A gain is worth a word if it is one part in this many of the peak.
const SMALLEST_PART: u64 = 20;

pub(crate) struct Saving<'a> {
    pub cure: Cure<'static>,
    pub bytes: u64,
    pub layer: Option<&'a str>,
}

impl StepPeak<'_> {
    /// The largest first. They overlap, so they do not add up.
    pub fn savings(&self) -> Vec<Saving<'_>> {
        let saving = |cure, bytes| Saving { cure, bytes, layer: None };
        let mut savings = vec![
            saving(Cure::WholeArray, self.whole_array_bytes),
            saving(Cure::LighterOptimizer, self.bytes_of(Category::Optimizer)),
            saving(Cure::MixedPrecision, self.plan.mixed_precision_saving),
        ];
        savings.extend(self.plan.recompute_saving.as_ref().map(|(layer, bytes)| Saving {
            layer: Some(layer),
            ..saving(Cure::Recompute, *bytes)
        }));
        savings.retain(|own| own.bytes > self.bytes / SMALLEST_PART);
        savings.sort_by_key(|own| Reverse(own.bytes));
        savings
    }
}

pub(super) fn whole_array_bytes<'a>(held: impl Iterator<Item = Site<'a>>) -> u64 {
    let copies = held.filter(|site| site.bytes > 0 && cure::copies_whole_array(site));
    copies.map(|site| site.bytes).fold(0, u64::saturating_add)
}
