//! Which tensors of a traced step follow the batch.

use std::collections::BTreeSet;

use gpumem_peak::Scaling;
use gpumem_record::{Category, TracedTensor};

use super::variables::{Sizes, aligned};

pub(super) struct Rules<'a> {
    batch: Option<u64>,
    weights: &'a Sizes,
    /// Only a slab's allocator says how much it was asked for.
    has_exact_sizes: bool,
    activation_sizes: BTreeSet<u64>,
}

impl<'a> Rules<'a> {
    pub fn new<'b>(
        activations: impl Iterator<Item = &'b TracedTensor>,
        batch: Option<u64>,
        weights: &'a Sizes,
        has_exact_sizes: bool,
    ) -> Self {
        let rules = Self { batch, weights, has_exact_sizes, activation_sizes: BTreeSet::new() };
        let scaled =
            activations.filter(|own| rules.of(own, Category::Activations) != Scaling::Fixed);
        Self { activation_sizes: scaled.map(|own| aligned(own.bytes)).collect(), ..rules }
    }

    /// A gradient that is as large as a weight is that weight's, unless an activation is as large too.
    pub fn of(&self, tensor: &TracedTensor, category: Category) -> Scaling {
        let is_multiple = |figure: u64| self.batch.is_none_or(|size| figure.is_multiple_of(size));
        let has_batch = !self.has_exact_sizes || is_multiple(tensor.bytes);
        let may_lead_with_batch = tensor.first_side.is_none_or(|side| is_multiple(side.into()));
        let is_like_weight = self.weights.has_size_of(tensor);
        match category {
            _ if tensor.is_optional => Scaling::Optional,
            Category::Weights | Category::Optimizer => Scaling::Fixed,
            _ if !has_batch || !tensor.is_passing() => Scaling::Fixed,
            _ if !is_like_weight => Scaling::InProportion,
            Category::Other => Scaling::Fixed,
            _ if !may_lead_with_batch => Scaling::Fixed,
            Category::Activations | Category::Inputs => Scaling::InProportion,
            _ if self.activation_sizes.contains(&aligned(tensor.bytes)) => Scaling::Either,
            _ => Scaling::Fixed,
        }
    }
}
