//! The stages of tf.data pipelines, linked by the tensor handles that pass between their ops.

use gpumem_record::{Record, Stage};

use crate::Map;

const MAX_STAGES: usize = 2_000;
const MAX_HANDLES: usize = 10_000;

/// The address of an eager tensor's handle, or of one of PyTorch's modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub usize);

#[derive(Debug, Default)]
pub struct Stages {
    /// A pipeline that is built again, each epoch say, gets the same indices.
    indices: Map<Stage, u32>,
    by_handle: Map<Handle, u32>,
    overflowed: bool,
}

impl Stages {
    /// The stage that a handle last stood for.
    pub fn behind(&self, handle: Handle) -> Option<u32> {
        self.by_handle.get(&handle).copied()
    }

    /// [`Stages::behind`], for the first use of a handle only.
    pub fn take(&mut self, handle: Handle) -> Option<u32> {
        self.by_handle.remove(&handle)
    }

    pub fn add(&mut self, stage: Stage, handle: Option<Handle>) {
        let next = self.indices.len();
        let index = match self.indices.get(&stage) {
            None if next < MAX_STAGES => Some(*self.indices.entry(stage).or_insert(next as u32)),
            known => known.copied(),
        };
        self.overflowed |= index.is_none();
        if self.by_handle.len() >= MAX_HANDLES {
            self.by_handle.clear();
        }
        match (handle, index) {
            (Some(handle), Some(index)) => drop(self.by_handle.insert(handle, index)),
            (Some(handle), None) => drop(self.take(handle)),
            (None, _) => {}
        }
    }

    pub fn export(&self, record: &mut Record) {
        let mut stages: Vec<_> = self.indices.iter().collect();
        stages.sort_unstable_by_key(|(_, index)| **index);
        record.stages = stages.into_iter().map(|(stage, _)| stage.clone()).collect();
        if self.overflowed {
            let gap = "A table was full, so later dataset stages have no line.";
            record.coverage.gaps.push(gap.into());
        }
    }
}
