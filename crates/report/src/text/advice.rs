//! Each cure in words.

use crate::cure::Cure;
use crate::words;

const NAME_COLUMNS: usize = 22;
const PATH_COLUMNS: usize = 27;

pub(crate) fn sentence(cure: Cure) -> String {
    let text = match cure {
        Cure::DatasetCache => {
            "cache() keeps the whole epoch. Cache before decoding, or in a file: cache(\"path\")."
        }
        Cure::ShuffleBuffer => {
            "The shuffle buffer holds whole elements. Shuffle before decoding, or lower buffer_size."
        }
        Cure::PrefetchBuffer => {
            "The prefetch buffer holds whole elements. Give it a small fixed buffer_size."
        }
        Cure::Interleave => {
            "interleave keeps cycle_length inputs open. Lower that, or each reader's buffer_size."
        }
        Cure::ReadBuffer => "Each open file has a buffer. Lower buffer_size or num_parallel_reads.",
        Cure::ParallelCalls => {
            "Each parallel call holds a whole element. Lower num_parallel_calls."
        }
        Cure::Window => "Each window holds whole elements until it is full. Lower its size.",
        Cure::PyFunction => {
            "Each tf.py_function keeps its function alive. Make it once, inside one tf.function."
        }
        Cure::ModelsInLoop => {
            "Models are built in a loop. Build one and reset its weights, or use a process for each."
        }
        Cure::Retracing { function, count } => {
            let name = words::fit(&words::inert(function), NAME_COLUMNS);
            let times = words::count(count.min(999_999) as f64, "time");
            return format!(
                "{name} was traced {times}. Define it once; pass tensors of one shape."
            );
        }
        Cure::DatasetInLoop => {
            "Each new dataset traces its functions. Build it once, outside the loop."
        }
        Cure::OpsInLoop => {
            "This line adds ops to the graph between runs. Make them once, before the loop."
        }
        Cure::PredictOutputs => {
            "predict() keeps each batch's output until it returns. Loop over predict_on_batch()."
        }
        Cure::GradientTape => {
            "A GradientTape keeps all that it records. Open a new one for each step, or use none."
        }
        Cure::KeptTensors { holder: Some(holder) } => {
            return format!(
                "These tensors are kept in {}. Keep float(x), or a running total.",
                end_of(holder)
            );
        }
        Cure::GrowingContainer { holder } => {
            return format!(
                "{} keeps growing. Empty it, cap its length, or keep less in it.",
                end_of(holder)
            );
        }
        Cure::UnboundedCache { holder } => {
            return format!(
                "{} caches its arguments and results. Give it a small maxsize.",
                end_of(holder)
            );
        }
        Cure::SeveralHolders => "Several objects keep these. Empty or cap every one of them.",
        Cure::CollectGarbage => {
            "These are garbage in cycles. Call gc.collect() every few steps, or break the cycle."
        }
        Cure::KeptTensors { holder: None } => {
            "These tensors are kept. Keep float(x), or a running total, instead of the tensor."
        }
        Cure::PythonNumbers => {
            "A Python number takes 32 bytes in a list. Keep the array, or use tobytes()."
        }
        Cure::PreallocatedArray => {
            "This block takes memory as it is written. Make it no larger than can be held in full."
        }
        Cure::WholeArray => {
            "The whole array is copied to the GPU. Make a tf.data.Dataset under tf.device(\"CPU\")."
        }
        Cure::SmallerBatch { largest: Some(size) } => {
            return format!(
                "Use a batch of {} or less. Accumulate gradients if you need a larger one.",
                words::number(size as f64)
            );
        }
        Cure::SmallerBatch { largest: None } => {
            "Most of this is one step's activations. Shrink the batch."
        }
        Cure::MixedPrecision => "Call keras.mixed_precision.set_global_policy(\"mixed_float16\").",
        Cure::Recompute => "Wrap the layer in tf.recompute_grad.",
        Cure::LighterOptimizer => {
            "Use an optimizer that keeps less state, such as SGD or Adafactor."
        }
        Cure::Pool => "Set GPUMEM_POOL=on.",
        Cure::PoolHeadroom => "Lower GPUMEM_POOL_HEADROOM.",
        Cure::MemoryLimit => "Raise memory_limit in tf.config.set_logical_device_configuration.",
        Cure::FewerSizes => "Use fewer sizes (pad or bucket).",
        Cure::Trim => "glibc keeps these freed pages. Set GPUMEM_TRIM=on, or call malloc_trim(0).",
        Cure::TrimSooner => {
            "GPUMEM_TRIM did not keep up. Free less at a time, or call malloc_trim(0) afterwards."
        }
        Cure::ReleaseThreshold => {
            "The pool keeps its peak. Trim it (cuMemPoolTrimTo), or lower its release threshold."
        }
    };
    text.into()
}

/// As much of the end of a path as leaves the advice on one line.
fn end_of(path: &str) -> String {
    let mut ends = std::iter::successors(Some(path), |rest| Some(rest.split_once('.')?.1));
    let is_fit = |end: &&str| {
        end.len() <= PATH_COLUMNS
            && end.starts_with(|first: char| first.is_alphabetic() || first == '_')
    };
    words::fit_end(&words::inert(ends.find(is_fit).unwrap_or(path)), PATH_COLUMNS)
}
