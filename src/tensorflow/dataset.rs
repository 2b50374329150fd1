//! The eager ops that build tf.data pipelines and take elements from them.

use std::ffi::c_int;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use gpumem_ledger::Handle;
use gpumem_record::{LabelId, Stage};

use super::Library;
use crate::symbols::Helper;
use crate::tracker;

/// Values of `DataType`.
const STRING: c_int = 7;
const INT64: c_int = 9;
const VARIANT: c_int = 21;

const MAX_INPUTS: usize = 8;

/// An op that is about to run.
pub struct EagerOp<'a> {
    library: &'a Library,
    op: usize,
    /// The caller's status, which running the op overwrites anyway.
    status: usize,
}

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

impl<'a> EagerOp<'a> {
    /// # Safety
    /// `op` and `status` are arguments of a `TFE_Execute` of `library`, and outlive the result.
    pub unsafe fn new(library: &'a Library, op: usize, status: usize) -> Self {
        Self { library, op, status }
    }

    pub fn has_succeeded(&self) -> bool {
        self.call(Helper::StatusCode, [self.status, 0, 0]).map(|code| code as c_int) == Some(0)
    }

    /// The iterator that an op of this name takes an element from.
    pub fn iterator(&self, name: &str) -> Option<Handle> {
        takes_element(name).then(|| self.input(0))?
    }

    fn input_count(&self) -> Option<usize> {
        (self.call(Helper::InputCount, [self.op, self.status, 0])? as c_int).try_into().ok()
    }

    fn input(&self, index: usize) -> Option<Handle> {
        (index < self.input_count()?).then_some(())?;
        self.call(Helper::Input, [self.op, index, self.status]).filter(|&at| at != 0).map(Handle)
    }

    fn input_of_type(&self, index: usize, dtype: c_int) -> Option<Handle> {
        let has_type = |input: &Handle| {
            self.call(Helper::HandleType, [input.0, 0, 0]).map(|own| own as c_int) == Some(dtype)
        };
        self.input(index).filter(has_type)
    }

    /// The first word of a scalar input.
    fn scalar(&self, index: usize, dtype: c_int) -> Option<i64> {
        let input = self.input_of_type(index, dtype)?;
        let tensor = self.call(Helper::Resolve, [input.0, self.status, 0]).filter(|&at| at != 0)?;
        let data = self.call(Helper::TensorData, [tensor, 0, 0]);
        let word = data.and_then(crate::sys::memory::try_read).map(i64::from_le_bytes);
        self.call(Helper::DeleteTensor, [tensor, 0, 0]);
        word
    }

    fn call(&self, helper: Helper, [a, b, c]: [usize; 3]) -> Option<usize> {
        // SAFETY: each use above gives the arguments that c_api.h lists, from the contract of `new`
        // or from an earlier answer. Arguments beyond a function's own are left unread.
        unsafe {
            Some(self
                .library
                .helper::<unsafe extern "C" fn(usize, usize, usize) -> usize>(helper)?(
                a, b, c
            ))
        }
    }
}

impl Unfinished {
    /// `None` for an op that adds nothing to a pipeline.
    pub fn read(op: &EagerOp, name: &str) -> Option<Self> {
        let mut inputs = [None; MAX_INPUTS];
        if let Some(iterator) = op.iterator(name) {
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
            std::array::from_fn(|index| op.input_of_type(index, VARIANT));
        let buffer_elements = buffer_elements(op, name).unwrap_or_default();
        tracker::enter(|tracker| {
            let inputs = datasets.map(|dataset| tracker.stages.behind(dataset?));
            Some(Self { op: tracker.labels.intern(name)?, inputs, buffer_elements, output })
        })?
    }

    pub fn finish(self, first_result: Option<usize>) {
        let handle = match self.output {
            Output::FirstResult => first_result.map(Handle),
            Output::Iterator(handle) => Some(handle),
            Output::None => None,
        };
        tracker::enter(|tracker| {
            let stack = tracker.modules.walk_own(&[]);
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

fn buffer_elements(op: &EagerOp, name: &str) -> Option<u64> {
    // A stage that runs a function takes that function's captured tensors before its sizes.
    let from_end = |count: usize| op.input_count()?.checked_sub(count);
    let size_at = match name {
        // A cache with a file name is on disk. An empty string begins with a zero byte.
        _ if name.starts_with("Cache") => {
            return (op.scalar(1, STRING)? as u8 == 0).then_some(u64::MAX);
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
    Some(op.scalar(size_at, INT64)?.try_into().unwrap_or(u64::MAX))
}
