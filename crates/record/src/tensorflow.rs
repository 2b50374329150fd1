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

/// The name and size in bytes of each of TensorFlow's `DataType`, by value.
const DTYPES: &[(&str, u64)] = &[
    ("invalid", 16),
    ("float32", 4),
    ("float64", 8),
    ("int32", 4),
    ("uint8", 1),
    ("int16", 2),
    ("int8", 1),
    ("string", 24),
    ("complex64", 8),
    ("int64", 8),
    ("bool", 1),
    ("qint8", 1),
    ("quint8", 1),
    ("qint32", 4),
    ("bfloat16", 2),
    ("qint16", 2),
    ("quint16", 2),
    ("uint16", 2),
    ("complex128", 16),
    ("float16", 2),
    ("resource", 256),
    ("variant", 64),
    ("uint32", 4),
    ("uint64", 8),
    ("float8_e5m2", 1),
    ("float8_e4m3fn", 1),
];

impl Tensor {
    pub fn dtype_name(&self) -> String {
        self.known_dtype_name().map_or_else(|| format!("dtype{}", self.dtype), String::from)
    }

    pub fn dtype_named(name: &str) -> Option<u32> {
        DTYPES.iter().position(|own| own.0 == name).map(|at| at as u32)
    }

    pub fn known_dtype_name(&self) -> Option<&'static str> {
        DTYPES.get(self.dtype as usize).map(|dtype| dtype.0)
    }

    /// What its elements take.
    pub fn unpadded_bytes(&self) -> u64 {
        Self::bytes_of(self.dtype, &self.shape)
    }

    #[inline]
    pub fn bytes_of(dtype: u32, shape: &[u64]) -> u64 {
        shape.iter().copied().fold(element_bytes(dtype), u64::saturating_mul)
    }

    /// Whether its shape accounts for its bytes. TensorFlow's note may be of another tensor, as
    /// when an op copies its input to a device.
    pub fn is_plausible(&self) -> bool {
        Self::could_take(self.bytes, self.dtype, &self.shape)
    }

    /// A slab pads a tensor to at most twice its size, or to 512 bytes.
    #[inline]
    pub fn could_take(bytes: u64, dtype: u32, shape: &[u64]) -> bool {
        let elements = shape.iter().copied().fold(1, u64::saturating_mul);
        let most_bytes = elements.saturating_mul(2 * element_bytes(dtype)).saturating_add(512);
        // The smallest types have two bits.
        (elements / 4..=most_bytes).contains(&bytes)
    }
}

#[inline]
fn element_bytes(dtype: u32) -> u64 {
    DTYPES.get(dtype as usize).map_or(1, |own| own.1)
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

/// How often a line added ops to a graph between two runs of a session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GraphExtension {
    pub line: PythonFrameId,
    pub count: u64,
}

/// The gradient tape that was recording when something was allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tape {
    #[default]
    None,
    /// It lets go of its tensors when its gradient is taken.
    Fresh,
    /// It keeps them for as long as it lives.
    Persistent,
    /// It recorded an earlier step too, and has that step's tensors still.
    Reused,
}

/// One stage of a tf.data pipeline, or the iterator at its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stage {
    /// The op that made it, such as `ShuffleDatasetV3`.
    pub op: LabelId,
    pub line: Option<PythonFrameId>,
    /// The earlier stages that feed it.
    pub inputs: Vec<u32>,
    /// The most elements, or open readers, that it keeps. `u64::MAX` is no fixed bound.
    pub buffer_elements: u64,
}

/// Things that happen once a step in some programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepSource {
    /// A call of the function that Keras compiles for a batch.
    Keras,
    /// A gradient tape outside a `tf.function`, or a forward pass that PyTorch records.
    Gradient,
    /// A call of the most called `tf.function`, jitted function or module, or a run of a session.
    Function,
    /// An element taken from a dataset.
    Iterator,
}

impl StepSource {
    /// Three of something may each be a part of set-up.
    const REPEATED: u64 = 4;
    /// Something that happens once in this many repeats of another is not the step.
    const RARE: u64 = 50;

    /// Which of the things that were counted is the program's step.
    pub fn choose([keras, gradients, calls, elements]: BySource<u64>) -> Option<Self> {
        // Set-up may call a function or open a tape a few times, whatever the loop does.
        let stands_beside = |own: u64, other: u64| {
            own > 0
                && own >= other / Self::RARE
                && (own >= Self::REPEATED || other <= Self::REPEATED)
        };
        match () {
            _ if stands_beside(gradients, keras.max(calls)) => Some(Self::Gradient),
            _ if keras > 0 && keras >= calls / 2 => Some(Self::Keras),
            _ if stands_beside(calls, elements) => Some(Self::Function),
            _ if elements > 0 => Some(Self::Iterator),
            _ => None,
        }
    }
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
    fn a_shape_must_account_for_the_bytes() {
        let holds = |shape: &[u64]| Tensor { bytes: 400 << 20, dtype: 1, shape: shape.into() };
        assert!(holds(&[3200, 32768]).is_plausible());
        assert!(!holds(&[0]).is_plausible() && !holds(&[32, 32768]).is_plausible());
    }

    #[test]
    fn functions_lose_what_tensorflow_added() {
        assert_eq!(function_name("__inference_train_step_512"), Some("train_step"));
        assert_eq!(function_name("__inference_layer_2_9"), Some("layer_2"));
        assert_eq!(function_name("__inference___backward_f_12_20"), Some("f"));
        assert_eq!(function_name("MatMul"), None);
    }
}
