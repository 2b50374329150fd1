//! What a record keeps of XLA's plan for one function: what is in its block at the peak.

use serde::{Deserialize, Serialize};

use crate::PythonFrameId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Weights,
    Optimizer,
    Gradients,
    Activations,
    Inputs,
    Workspace,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The one block that a call takes for all its temporary buffers.
    pub block_bytes: u64,
    /// Its results, apart from the variables that it updates.
    pub result_bytes: u64,
    /// The block and the parameters, in the order of [`Category`].
    pub bytes_by_category: [u64; 7],
    /// The heaviest, and those first.
    pub layers: Vec<LayerPeak>,
    /// The first side of its first argument.
    pub batch: Option<u64>,
    /// What the block and the results would take at some batches, the smallest first.
    pub bytes_by_batch: Vec<(u64, u64)>,
    pub has_gradients: bool,
}

/// A layer's part of the block at its peak, and the largest buffer of that part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LayerPeak {
    pub name: String,
    pub bytes: u64,
    /// The user's line that made its first variable.
    pub line: Option<PythonFrameId>,
    pub op: String,
    pub dtype: String,
    pub shape: Vec<u64>,
}

impl Category {
    pub const ALL: [Self; 7] = [
        Self::Weights,
        Self::Optimizer,
        Self::Gradients,
        Self::Activations,
        Self::Inputs,
        Self::Workspace,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        ["weights", "optimizer", "gradients", "activations", "inputs", "workspace", "other"]
            [self as usize]
    }
}
