//! A step's peak in words.

use std::cmp::Reverse;

use gpumem_record::{FrameworkId, LayerPeak};

use super::paragraph::{INDENT, file_and_line};
use crate::cure::Cure;
use crate::step_peak::{Batch, Imbalance, Saving, StepPeak};
use crate::words::{self, number, size};

const MAX_LAYERS: usize = 3;
const NAME_COLUMNS: usize = 24;
/// A layer is listed if it has one part in this many of the block.
const SMALLEST_PART: u64 = 20;
const OFFER: &str = "to find the batch that fits: gpumem fit -- python train.py --batch {}";

/// For the paragraph of a failure, which has the top layer's line above it.
pub(super) fn lines(step: &StepPeak, imbalance: Option<&Imbalance>, columns: usize) -> Vec<String> {
    let need = format!(
        "one step{} needs {}{}: {}",
        step.batch.map(|own| format!(" at {}", batch(own))).unwrap_or_default(),
        if step.is_lower_bound { "at least " } else { "" },
        size(step.bytes as f64),
        categories(step)
    );
    let is_large = |own: &&LayerPeak| own.bytes >= step.plan.block_bytes / SMALLEST_PART;
    let layers = step.plan.layers.iter().take(MAX_LAYERS).filter(is_large);
    let offer = (step.is_lower_bound && step.is_mostly_computed()).then(|| OFFER.into());
    let sentences = [need]
        .into_iter()
        .chain(layers.map(|own| layer(step, own)))
        .chain(imbalance.map(|own| fullest(step, own)))
        .chain(step.batch.and_then(what_fits).or(offer))
        .chain(savings(step).map(|list| format!("would save about: {list}")));
    sentences.flat_map(|own| words::wrap(&own, columns - INDENT.len())).collect()
}

/// For the table, after a run that did not fail.
pub(super) fn summary(
    step: &StepPeak,
    room: Option<Batch>,
    imbalance: Option<&Imbalance>,
) -> Vec<String> {
    let room = room.and_then(|own| {
        let pooled = with_pool(own).map(|text| format!(", or {text}")).unwrap_or_default();
        Some(format!(
            "It ran at {}, and has room for about {}{pooled}.",
            batch(own),
            number(own.largest? as f64)
        ))
    });
    let top = step
        .top_layer()
        .map(|own| format!("The most is in {}, with {}.", name(step, own), size(own.bytes as f64)));
    let sentences =
        [format!("A step's peak on {}: {}.", words::space(step.space), categories(step))]
            .into_iter()
            .chain(top)
            .chain(imbalance.map(|own| fullest(step, own) + "."))
            .chain(room);
    words::wrap(&Vec::from_iter(sentences).join(" "), super::COLUMNS)
}

fn batch(own: Batch) -> String {
    let global = if own.replicas > 1 { "global " } else { "" };
    format!("{global}batch {}", number(own.size as f64))
}

fn categories(step: &StepPeak) -> String {
    let mut parts = step.by_category();
    parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let parts = parts.iter().filter(|(_, bytes)| *bytes >= 1 << 20);
    let parts = parts.map(|&(own, bytes)| format!("{} {}", own.name(), size(bytes as f64)));
    Some(Vec::from_iter(parts).join(", "))
        .filter(|own| !own.is_empty())
        .unwrap_or("under 1 MiB of each kind".into())
}

fn name(step: &StepPeak, own: &LayerPeak) -> String {
    let line = step.line_of(own).map(file_and_line);
    match (words::fit(&own.name, NAME_COLUMNS), line) {
        (name, Some(line)) if name.is_empty() => format!("the ops at {line}"),
        (name, Some(line)) => format!("layer \"{name}\" ({line})"),
        (name, None) => format!("layer \"{name}\""),
    }
}

pub(crate) fn tensor_of(layer: &LayerPeak) -> Option<String> {
    let sides = Vec::from_iter(layer.shape.iter().map(u64::to_string)).join(",");
    (!layer.dtype.is_empty()).then(|| format!("{}[{sides}]", layer.dtype))
}

fn layer(step: &StepPeak, own: &LayerPeak) -> String {
    let tensor = tensor_of(own).map(|text| format!(", {text}"));
    format!(
        "{} in {}; largest: op {}{}",
        size(own.bytes as f64),
        name(step, own),
        words::fit(own.op.rsplit('/').next().unwrap_or_default(), NAME_COLUMNS),
        tensor.unwrap_or_default()
    )
}

fn fullest(step: &StepPeak, imbalance: &Imbalance) -> String {
    let (ours, devices) = (words::space(step.space), imbalance.devices);
    match imbalance.excess {
        Some((category, bytes)) => format!(
            "{ours} is the fullest of {devices}: it has {} more in {} than {}",
            size(bytes as f64),
            category.name(),
            words::space(imbalance.emptiest)
        ),
        None => format!("{ours} is one of {devices} that are equally full"),
    }
}

fn with_pool(batch: Batch) -> Option<String> {
    let size = batch.largest_with_pool.filter(|&size| Some(size) > batch.largest)?;
    Some(format!("{} with GPUMEM_POOL=on", number(size as f64)))
}

fn what_fits(batch: Batch) -> Option<String> {
    let fits = match (batch.largest?, with_pool(batch)) {
        (0, None) => "no batch is sure to fit".into(),
        (0, Some(pooled)) => format!("no batch is sure to fit, except up to {pooled}"),
        (size, None) => format!("batch {} should fit", number(size as f64)),
        (size, Some(pooled)) => format!("batch {} should fit, or {pooled}", number(size as f64)),
    };
    let accumulated = batch.accumulation.map(|(steps, each)| {
        format!(", or {} with gradient_accumulation_steps={steps}", number(each as f64))
    });
    Some(fits + &accumulated.unwrap_or_default())
}

fn savings(step: &StepPeak) -> Option<String> {
    let phrase = |own: Saving| {
        let change = match (own.cure, own.layer) {
            (_, Some(layer)) => {
                let is_torch = step.framework == FrameworkId::PyTorch;
                let function =
                    if is_torch { "torch.utils.checkpoint" } else { "tf.recompute_grad" };
                format!("{function} on \"{}\"", words::fit(layer, NAME_COLUMNS))
            }
            (Cure::WholeArray, _) => "keeping the whole array on the host".into(),
            (Cure::LighterOptimizer, _) => "plain SGD".into(),
            _ => "mixed precision".into(),
        };
        format!("{} by {change}", size(own.bytes as f64))
    };
    Some(Vec::from_iter(step.savings().into_iter().map(phrase)).join(", "))
        .filter(|own| !own.is_empty())
}
