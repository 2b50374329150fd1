//! The eager ops that build tf.data pipelines and take elements from them.

use std::ffi::c_int;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use gpumem_ledger::Handle;
use gpumem_record::{LabelId, Stage};
use gpumem_tracker as tracker;

use super::execute::EagerOp;

/// Values of `DataType`.
const STRING: c_int = 7;
const INT64: c_int = 9;
const VARIANT: c_int = 21;

const MAX_INPUTS: usize = 8;

/// A stage whose op has not run yet.
pub struct Unfinished {
    op: LabelId,
    inputs: [Option<u32>; MAX_INPUTS],
    buffer_elements: u64,
    output: Output,
}

enum Output {
    FirstResult,
    Iterator(Handle),
    None,
}

pub fn takes_element(name: &str) -> bool {
    name.starts_with("IteratorGetNext")
}

/// The iterator that an op of this name takes an element from.
pub fn iterator(op: &impl EagerOp, name: &str) -> Option<Handle> {
    takes_element(name).then(|| op.input(0))?
}

fn input_of_type(op: &impl EagerOp, index: usize, dtype: c_int) -> Option<Handle> {
    op.input(index).filter(|_| op.input_type(index) == Some(dtype))
}

/// The first word of a scalar input.
fn scalar(op: &impl EagerOp, index: usize, dtype: c_int) -> Option<i64> {
    input_of_type(op, index, dtype).and_then(|_| op.first_word(index))
}

impl Unfinished {
    /// `None` for an op that adds nothing to a pipeline.
    pub fn read(op: &impl EagerOp, name: &str) -> Option<Self> {
        let mut inputs = [None; MAX_INPUTS];
        if let Some(iterator) = iterator(op, name) {
            return tracker::enter(|tracker| {
                inputs[0] = Some(tracker.stages.take(iterator)?);
                let op = tracker.labels.intern(name)?;
                Some(Self { op, inputs, buffer_elements: 0, output: Output::None })
            })?;
        }
        let output = match name {
            "MakeIterator" => Output::Iterator(op.input(1)?),
            _ if name
                .trim_end_matches(|c: char| c == 'V' || c.is_ascii_digit())
                .ends_with("Dataset") =>
            {
                Output::FirstResult
            }
            _ => return None,
        };
        let datasets: [_; MAX_INPUTS] =
            std::array::from_fn(|index| input_of_type(op, index, VARIANT));
        let buffer_elements = buffer_elements(op, name).unwrap_or_default();
        tracker::enter(|tracker| {
            let inputs = datasets.map(|dataset| tracker.stages.behind(dataset?));
            Some(Self { op: tracker.labels.intern(name)?, inputs, buffer_elements, output })
        })?
    }

    pub fn finish(self, first_result: Option<Handle>) {
        let handle = match self.output {
            Output::FirstResult => first_result,
            Output::Iterator(handle) => Some(handle),
            Output::None => None,
        };
        tracker::enter(|tracker| {
            let stack = tracker.modules.python_stack();
            if matches!(self.output, Output::Iterator(_)) {
                let hash = FixedState::default().hash_one(stack.frames());
                tracker.accounts.count_steps(|steps| steps.iterator_made(hash));
            }
            let stage = Stage {
                op: self.op,
                line: stack.user_line(),
                inputs: self.inputs.into_iter().flatten().collect(),
                buffer_elements: self.buffer_elements,
            };
            tracker.stages.add(stage, handle);
        });
    }
}

fn buffer_elements(op: &impl EagerOp, name: &str) -> Option<u64> {
    // A stage that runs a function takes that function's captured tensors before its sizes.
    let from_end = |count: usize| op.input_count()?.checked_sub(count);
    let size_at = match name {
        // A cache with a file name is on disk. An empty string begins with a zero byte.
        _ if name.starts_with("Cache") => {
            return (scalar(op, 1, STRING)? as u8 == 0).then_some(u64::MAX);
        }
        _ if name.starts_with("Shuffle") => 1,
        "GroupByWindowDataset" => return Some(u64::MAX),
        "PrefetchDataset" | "WindowDataset" => 1,
        "ParallelBatchDataset" => 2,
        "ParallelMapDatasetV2" => from_end(1)?,
        "InterleaveDataset" => from_end(2)?,
        "ParallelInterleaveDatasetV2" | "ParallelInterleaveDatasetV3" => from_end(3)?,
        "LegacyParallelInterleaveDatasetV2" => from_end(4)?,
        "ParallelInterleaveDatasetV4" => from_end(5)?,
        _ => return None,
    };
    // Negative sizes stand for AUTOTUNE and for the whole dataset.
    Some(scalar(op, size_at, INT64)?.try_into().unwrap_or(u64::MAX))
}
