//! Replays a step's buffers to explain its peak, and to predict it at other batches.
//!
//! A [`Step`] is made from one of XLA's plans, or from the tensors that a step was seen to allocate.
#![forbid(unsafe_code)]

mod layers;
mod replay;
mod savings;
mod slab;
mod summary;

use std::ops::Range;

use gpumem_record::Category;
pub use layers::{Names, forward_name, layer_in, outer_scope};
pub use slab::Slabs;

#[derive(Default)]
pub struct Step<'a> {
    /// In the order of their births.
    pub buffers: Vec<Buffer<'a>>,
    /// The one block that holds the buffers, if there is one.
    pub block_bytes: Option<u64>,
    /// What the step reads and returns, if those are not among the buffers.
    pub parameters: Vec<(Category, u64)>,
    pub result_bytes: u64,
    pub batch: Option<u64>,
    pub has_gradients: bool,
}

#[derive(Clone)]
pub struct Buffer<'a> {
    pub op_name: &'a str,
    /// Empty if it is not known, and then so is the shape.
    pub dtype: &'a str,
    pub shape: &'a [u64],
    pub bytes: u64,
    pub category: Category,
    pub scaling: Scaling,
    /// In a traced step, that of a buffer which outlives it ends beyond the number of buffers.
    pub life: Range<usize>,
    /// The earlier buffer that the compiler computed again as this one, for lack of room.
    pub repeats: Option<usize>,
    /// Its start and length in a slab, if it was there before the step.
    pub place: Option<(u64, u64)>,
}

/// How a buffer's size follows the batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    Fixed,
    InProportion,
    /// Nothing shows which, as for a gradient that is as large as some weight.
    Either,
    /// Its op does without it when there is no room.
    Optional,
}

impl Buffer<'_> {
    /// What it needs when the batch is so many times as large. In doubt, that is the larger figure.
    fn bytes_at(&self, factor: f64) -> u64 {
        match self.scaling {
            Scaling::Fixed => self.bytes,
            Scaling::InProportion => (self.bytes as f64 * factor) as u64,
            Scaling::Either => (self.bytes as f64 * factor.max(1.0)) as u64,
            Scaling::Optional => 0,
        }
    }

    /// Whether the forward or the backward pass made it.
    fn is_computed(&self) -> bool {
        matches!(self.category, Category::Activations | Category::Gradients | Category::Workspace)
    }
}

#[cfg(test)]
mod tests;
