//! What a record keeps of XLA's plan for one function: what is in its block at the peak.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::PythonFrameId;

/// Layers' name scopes, each with the user's line that built it. That is `None` where several did.
pub type Scopes = BTreeMap<Box<str>, Option<PythonFrameId>>;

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
    /// What computing in 16 bits would take off the peak.
    #[serde(default)]
    pub mixed_precision_saving: u64,
    /// The layer that it would pay best to compute twice, and what that would take off the peak.
    #[serde(default)]
    pub recompute_saving: Option<(String, u64)>,
}

/// A layer's part of the block at its peak, and the largest buffer of that part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LayerPeak {
    /// Empty for ops outside any layer.
    pub name: String,
    pub bytes: u64,
    /// The user's line that built it or, failing that, defined the op.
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
