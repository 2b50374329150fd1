//! A step's peak as plain figures.

use gpumem_record::{Category, Space};
use serde_json::json;

use crate::step_peak::{Batch, StepPeak};
use crate::{Report, Verdict, text, words};

pub struct StepFigures<'a> {
    pub space: Space,
    pub rank: Option<u32>,
    pub bytes: u64,
    /// The step failed part of the way through, and may have needed more.
    pub is_lower_bound: bool,
    /// The figures are from a compiler's plan, and not from tensors that were seen.
    pub is_compiled: bool,
    pub categories: [(Category, u64); 7],
    pub layers: Vec<LayerFigures<'a>>,
    pub savings: Vec<SavingFigures<'a>>,
    /// The batch, the largest that fits, and the largest with the pool.
    pub batches: [Option<u64>; 3],
    /// The same, as sentences.
    pub batch_words: Option<String>,
}

pub struct LayerFigures<'a> {
    /// Empty for ops outside any layer.
    pub name: &'a str,
    pub bytes: u64,
    pub place: Option<(String, u32)>,
    pub op: &'a str,
    /// Such as `float32[256,4096]`.
    pub tensor: Option<String>,
}

pub struct SavingFigures<'a> {
    /// As in the JSON report.
    pub cure: String,
    pub advice: String,
    pub layer: Option<&'a str>,
    pub bytes: u64,
}

/// What a short run at some batch showed.
pub struct Trial {
    pub fits: bool,
    /// Of the fullest device.
    pub peak_bytes: u64,
    /// The largest batch that it predicts.
    pub largest: Option<u64>,
    pub report: String,
}

impl Report<'_> {
    pub fn step_figures(&self) -> Vec<StepFigures<'_>> {
        self.step_peaks().iter().map(StepFigures::of).collect()
    }

    /// Whether a backward pass has been seen on a device, or the run has failed for lack of memory.
    pub fn has_trained(&self) -> bool {
        self.verdict == Verdict::OutOfMemory
            || self.step_peaks().iter().any(|step| step.plan.has_gradients)
    }

    /// `batch` is what the program was told, which may be a part or a multiple of its step's.
    pub fn trial(&self, batch: u64) -> Trial {
        let seen = self.batch_in(&self.find_step_peaks(Some(batch)));
        let scaled = |own: Batch| Some(own.largest?.checked_mul(batch)? / own.size);
        let devices = self.spaces.iter().filter(|(space, _)| matches!(space, Space::Device(_)));
        Trial {
            fits: self.verdict != Verdict::OutOfMemory,
            peak_bytes: devices.map(|(_, joint)| joint.totals.peak_bytes).max().unwrap_or(0),
            largest: seen.and_then(scaled),
            report: self.to_text(None),
        }
    }
}

impl<'a> StepFigures<'a> {
    fn of(step: &'a StepPeak) -> Self {
        let layers = step.plan.layers.iter().map(|own| LayerFigures {
            name: &own.name,
            bytes: own.bytes,
            place: step
                .line_of(own)
                .and_then(|own| own.place())
                .map(|(file, line)| (file.to_text(), line)),
            op: &own.op,
            tensor: text::tensor_of(own),
        });
        let savings = step.savings().into_iter().map(|own| SavingFigures {
            cure: json!(own.cure)["cure"].as_str().unwrap_or_default().into(),
            advice: text::sentence(own.cure, step.framework),
            layer: own.layer,
            bytes: own.bytes,
        });
        let batches = step.batch.map(|own| [Some(own.size), own.largest, own.largest_with_pool]);
        Self {
            space: step.space,
            rank: step.record.process.rank_index(),
            bytes: step.bytes,
            is_lower_bound: step.is_lower_bound,
            is_compiled: step.is_compiled,
            categories: step.by_category(),
            layers: layers.collect(),
            savings: savings.collect(),
            batches: batches.unwrap_or_default(),
            batch_words: step.batch.map(batch_words),
        }
    }
}

fn batch_words(batch: Batch) -> String {
    let number = |size: u64| words::number(size as f64);
    let global = if batch.replicas > 1 { "global " } else { "" };
    let pooled = batch.largest_with_pool.filter(|&size| Some(size) > batch.largest);
    let pooled = pooled.map(|size| format!(" With GPUMEM_POOL=on, {} should fit.", number(size)));
    let room = batch.largest.map(|size| match size {
        0 => " No batch is sure to fit here.".into(),
        _ => format!(" The largest that should fit here is {}.", number(size)),
    });
    let [room, pooled] = [room, pooled].map(Option::unwrap_or_default);
    format!("The {global}batch was {}.{room}{pooled}", number(batch.size))
}
