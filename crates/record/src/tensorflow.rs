//! What a record holds about TensorFlow: tensors, ops, input pipelines and steps.

use serde::{Deserialize, Serialize};

use crate::PythonFrameId;

/// An index into the record's labels, which are the names of ops and functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub bytes: u64,
    /// A value of TensorFlow's `DataType`.
    pub dtype: u32,
    pub shape: Vec<u64>,
}

/// Where a graph's op was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The op's name as callsites have it.
    pub op: LabelId,
    pub op_type: LabelId,
    /// The function that the graph became, if it became one.
    pub function: Option<LabelId>,
    /// The user's innermost lines.
    pub lines: Vec<PythonFrameId>,
}

/// How often a line had a function traced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub function: LabelId,
    pub line: Option<PythonFrameId>,
    pub count: u64,
}

/// One stage of a tf.data pipeline, or the iterator at its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stage {
    /// The op that made it, such as `ShuffleDatasetV3`.
    pub op: LabelId,
    pub line: Option<PythonFrameId>,
    /// The earlier stages that feed it.
    pub inputs: Vec<u32>,
    /// The most elements that it keeps in memory. `u64::MAX` is no fixed bound.
    pub buffer_elements: u64,
}

/// Things that happen once a step in some programs. The report chooses between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    /// A call of the function that Keras compiles for a batch.
    Keras,
    /// A gradient tape, outside a `tf.function`.
    Gradient,
    /// A call of the most called `tf.function`.
    Function,
    /// An element taken from a dataset.
    Iterator,
}

/// A value for each [`StepSource`], in its order.
pub type BySource<T> = [T; 4];

/// A point of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at_ns: u64,
    pub steps: BySource<Step>,
    /// A gradient tape was recording, so this is in a forward pass.
    pub is_taping: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// From one. Zero is before the first step.
    pub number: u64,
    pub began_ns: u64,
    /// When the next step began, or zero.
    pub ended_ns: u64,
}

/// The functions that Keras calls once a batch, in Keras 3 and in Keras 2.
pub const KERAS_STEP_FUNCTIONS: &[&str] =
    &["multi_step_on_iterator", "one_step_on_iterator", "one_step_on_data", "train_function"];

/// The name that the user gave a function, if `name` is one that TensorFlow made from it, such as
/// `__inference_train_step_512`.
pub fn function_name(name: &str) -> Option<&str> {
    let prefixes = ["__inference_", "__forward_", "__backward_"];
    let inner = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    let (inner, number) = inner.rsplit_once('_')?;
    let is_number = number.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| function_name(inner).unwrap_or(inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_lose_what_tensorflow_added() {
        assert_eq!(function_name("__inference_train_step_512"), Some("train_step"));
        assert_eq!(function_name("__inference_layer_2_9"), Some("layer_2"));
        assert_eq!(function_name("__inference___backward_f_12_20"), Some("f"));
        assert_eq!(function_name("MatMul"), None);
    }
}
