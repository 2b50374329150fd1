//! Each cure in words.

use gpumem_record::FrameworkId::{self, Jax, PyTorch, TensorFlow};

use crate::cure::Cure;
use crate::words;

const NAME_COLUMNS: usize = 22;
const PATH_COLUMNS: usize = 27;

/// `framework` is the one whose memory it is about.
pub(crate) fn sentence(cure: Cure, framework: FrameworkId) -> String {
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
            let (verb, arguments) =
                if framework == Jax { ("compiled", "arrays") } else { ("traced", "tensors") };
            return format!(
                "{name} was {verb} {times}. Define it once; pass {arguments} of one shape."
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
        Cure::AutogradGraph { holder } => {
            return format!(
                "{} keeps its autograd graph. Keep x.item() or x.detach(), and evaluate under torch.no_grad().",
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
        Cure::MixedPrecision if framework == PyTorch => {
            "Run the forward pass under torch.autocast."
        }
        Cure::MixedPrecision => "Call keras.mixed_precision.set_global_policy(\"mixed_float16\").",
        Cure::Recompute if framework == PyTorch => {
            "Call the module through torch.utils.checkpoint."
        }
        Cure::Recompute => "Wrap the layer in tf.recompute_grad.",
        Cure::LighterOptimizer => {
            "Use an optimizer that keeps less state, such as SGD or Adafactor."
        }
        Cure::Pool => "Set GPUMEM_POOL=on.",
        Cure::PoolHeadroom => "Lower GPUMEM_POOL_HEADROOM.",
        Cure::MemoryLimit => match framework {
            TensorFlow => "Raise memory_limit in tf.config.set_logical_device_configuration.",
            PyTorch => "Raise the fraction in torch.cuda.set_per_process_memory_fraction.",
            Jax => "Raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 by default.",
        },
        Cure::NoPreallocation { framework } => match framework {
            TensorFlow => {
                "Set TF_FORCE_GPU_ALLOW_GROWTH=true, so that TensorFlow takes only what it needs."
            }
            PyTorch => "Call torch.cuda.empty_cache() before the other framework runs.",
            Jax => "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, so that JAX takes only what it needs.",
        },
        Cure::GroupLimit => {
            "Run fewer of the group's jobs at once, or give each a limit of its own."
        }
        Cure::ExpandableSegments => "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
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
