//! Finds variables among a step's tensors, by their sizes.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::{Category, TracedTensor, Variables};

/// The bytes of an element, the commonest first. A variable's type is not recorded.
const WIDTHS: [u64; 4] = [4, 2, 8, 1];
/// Allocators round sizes up to at most this.
const ALIGNMENT: u64 = 512;

/// What a weight, or a copy of it in the other precision, may take.
pub(super) struct Sizes {
    bytes: BTreeSet<u64>,
    with_first_side: BTreeSet<(u64, u64)>,
}

impl Sizes {
    pub fn new(variables: &[Variables]) -> Self {
        let shapes = variables.iter().flat_map(|own| {
            let side = own.shape.first().copied().unwrap_or(0);
            sizes_of(own).into_iter().take(2).map(move |bytes| (bytes, side))
        });
        Self { bytes: shapes.clone().map(|own| own.0).collect(), with_first_side: shapes.collect() }
    }

    /// With tensors that are known to be weights.
    pub fn with<'a>(mut self, weights: impl Iterator<Item = &'a TracedTensor>) -> Self {
        for weight in weights {
            self.bytes.insert(aligned(weight.bytes));
            self.with_first_side
                .extend(weight.first_side.map(|side| (aligned(weight.bytes), side.into())));
        }
        self
    }

    pub fn has_size_of(&self, tensor: &TracedTensor) -> bool {
        self.bytes.contains(&aligned(tensor.bytes))
    }

    pub fn has_shape_of(&self, tensor: &TracedTensor) -> bool {
        let shape = |side: u32| (aligned(tensor.bytes), side.into());
        tensor.first_side.is_some_and(|side| self.with_first_side.contains(&shape(side)))
    }
}

/// What a variable takes at each of the [`WIDTHS`].
fn sizes_of(variables: &Variables) -> [u64; 4] {
    let elements = variables.shape.iter().copied().fold(1, u64::saturating_mul);
    WIDTHS.map(|width| aligned(elements.saturating_mul(width)))
}

pub(super) fn aligned(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes)
}

/// An assignment may give a variable a new tensor, so variables are sought among all that outlast a step.
/// `lasting` has the index and the bytes of each of those. Replicas count on every device, so only the
/// proportion of weights to the optimizer's state is used.
pub(super) fn mark(
    variables: &[Variables],
    lasting: impl Iterator<Item = (usize, u64)>,
    categories: &mut [Category],
) {
    let mut by_size = BTreeMap::<u64, Vec<usize>>::new();
    lasting.for_each(|(index, bytes)| by_size.entry(aligned(bytes)).or_default().push(index));
    let mut counts = BTreeMap::<u64, [f64; 2]>::new();
    for own in variables {
        if let Some(bytes) = sizes_of(own).into_iter().find(|bytes| by_size.contains_key(bytes)) {
            let [weights, states] = counts.entry(bytes).or_default();
            *weights += own.weight_count as f64;
            *states += own.optimizer_count as f64;
        }
    }
    for (bytes, [weights, states]) in counts {
        let mut found = by_size.remove(&bytes).unwrap_or_default();
        // A batch may be as large as a weight, and is the less likely of the two to be one.
        found.sort_by_key(|&index| categories[index] == Category::Inputs);
        found.truncate((weights + states) as usize);
        let weights = (found.len() as f64 * weights / (weights + states)).round() as usize;
        for (rank, index) in found.into_iter().enumerate() {
            categories[index] =
                if rank < weights { Category::Weights } else { Category::Optimizer };
        }
    }
}

#[cfg(test)]
mod tests {
    use Category::{Inputs, Optimizer, Other, Weights};

    use super::*;

    #[test]
    fn each_of_two_replicas_has_its_share_and_a_batch_of_the_same_size_is_left() {
        let mirrored = |count| {
            [Variables { shape: vec![32, 32], weight_count: count, optimizer_count: 2 * count }]
        };
        let mut categories = [Other; 3];
        mark(&mirrored(2), (0..3).map(|index| (index, 4096)), &mut categories);
        assert_eq!(categories, [Weights, Optimizer, Optimizer]);
        let mut categories = [Inputs, Other, Other, Other];
        mark(&mirrored(1), (0..4).map(|index| (index, 4096)), &mut categories);
        assert_eq!(categories, [Inputs, Weights, Optimizer, Optimizer]);
    }
}
