//! What a callsite's memory is for, as far as its stack tells.

use gpumem_record::{Category, FrameworkId, Kind, Space};

use crate::blame::{Frame, Owner};
use crate::site::Site;

/// The functions in which Python classes and Keras layers make their state.
const CONSTRUCTORS: [&str; 4] = ["__init__", "build", "build_wrapper", "compile"];
/// Graphs, kernels and Python's objects are made of smaller blocks than this.
const DATA_BLOCK_BYTES: f64 = (64 << 10) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// Tensors, arrays and the user's own objects.
    Data,
    /// Elements in a buffer of a tf.data pipeline, which one step may fill.
    Buffer,
    /// A framework's graphs, kernels, layers and weights. One call makes them by the thousand.
    FrameworkSetUp,
    /// What the CUDA driver, NCCL or cuDNN takes for itself.
    NvidiaSetUp,
}

impl Site<'_> {
    pub fn purpose(&self) -> Purpose {
        let mut owners = self.library_frames().filter_map(Frame::owner);
        let is_go_between = |owner: &Owner| {
            *owner == Owner::Runtime || *owner == Owner::Cuda && self.space != Space::Host
        };
        let kind = self.stack.tags.kind;
        let is_small = kind == Kind::Mapping
            || (self.totals.total_bytes as f64) < DATA_BLOCK_BYTES * self.totals.total_blocks;
        match owners.find(|owner| !is_go_between(owner)) {
            _ if self.builds_model() => Purpose::FrameworkSetUp,
            _ if self.kept_by.is_some() => Purpose::Buffer,
            _ if kind.is_tensor() || self.made_by.is_some() => Purpose::Data,
            Some(Owner::Cuda | Owner::NvidiaLibrary) => Purpose::NvidiaSetUp,
            _ if self.space != Space::Host => Purpose::Data,
            Some(Owner::Framework) => Purpose::FrameworkSetUp,
            _ if is_small && self.library_frames().any(Frame::is_frameworks) => {
                Purpose::FrameworkSetUp
            }
            _ => Purpose::Data,
        }
    }

    /// Whether an autotuner allocated it, to time kernels as a function is first compiled.
    pub fn is_autotuners(&self) -> bool {
        self.passes_through(&["RedzoneAllocator", "Autotuner"])
    }

    /// Whether it was allocated while a framework made a layer, a weight or an optimizer.
    pub fn builds_model(&self) -> bool {
        self.is_inside(&["keras", "tf_keras", "variables.py"], &CONSTRUCTORS)
            || self.is_inside(&["nn"], &["__init__", "_apply"])
            || self.is_inside(&["optim"], &["_init_group"])
    }

    /// What PyTorch's tensor is, if the code that made it tells. Keras may be what calls PyTorch.
    pub fn category(&self) -> Option<Category> {
        match () {
            _ if self.framework() != FrameworkId::PyTorch => None,
            _ if self.is_inside(&["optim", "optimizers"], &[]) => Some(Category::Optimizer),
            _ if self.builds_model() => Some(Category::Weights),
            _ => None,
        }
    }

    /// Whether the user's line had called into a library's file or folder of one of these names,
    /// and into one of these functions if any is given.
    pub fn is_inside(&self, names: &[&str], functions: &[&str]) -> bool {
        self.library_python_frames().any(|frame| {
            (functions.is_empty() || functions.contains(&frame.function.as_str()))
                && frame.file.as_path().iter().any(|own| names.iter().any(|name| own == *name))
        })
    }
}
