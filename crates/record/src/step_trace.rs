//! The tensors of one step on one device, and the variables that they may belong to.

use serde::{Deserialize, Serialize};

/// The step that had the highest peak, or a step up to a tensor that was refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepTrace {
    pub device: u32,
    /// When its last tensor was refused, if that is why the trace was taken.
    pub refused_ns: Option<u64>,
    /// All that was live on the device at the peak, with the tensor that was refused.
    pub peak_bytes: u64,
    /// False if it has only the tensors that were live at the peak.
    pub is_whole: bool,
    /// Another step followed.
    pub is_finished: bool,
    /// Oldest first.
    pub tensors: Vec<TracedTensor>,
    /// The start and length of each slab on the device.
    pub slabs: Vec<(u64, u64)>,
}

/// Time is counted in the step's allocations. A tensor is live from `born` to `died`, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TracedTensor {
    pub callsite: u32,
    /// What was asked for, without the allocator's padding.
    pub bytes: u64,
    /// The first side of its shape, if its op said.
    pub first_side: Option<u32>,
    /// Zero is before the step.
    pub born: u32,
    /// `None` if it outlived the step.
    pub died: Option<u32>,
    /// Scratch space that its op could have done without.
    pub is_optional: bool,
    /// Its start and length in a slab, if it was there before the step.
    pub place: Option<(u64, u64)>,
}

impl TracedTensor {
    /// Whether it comes or goes in the step.
    pub fn is_passing(&self) -> bool {
        self.born > 0 || self.died.is_some()
    }
}

/// Variables of one shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables {
    pub shape: Vec<u64>,
    /// How many an optimizer made, and how many anything else did.
    pub optimizer_count: u64,
    pub weight_count: u64,
}
