//! A compiled step's peak in words.

use std::cmp::Reverse;

use gpumem_record::LayerPeak;

use crate::step_peak::{Batch, StepPeak};
use crate::words::{self, number, size};

const MAX_LAYERS: usize = 3;
const NAME_COLUMNS: usize = 24;
/// A layer is listed if it has one part in this many of the block.
const SMALLEST_PART: u64 = 20;

/// For the paragraph of a failure.
pub(super) fn lines(step: &StepPeak) -> Vec<String> {
    let at_batch = step.batch.map(|batch| format!(" at batch {}", number(batch.size as f64)));
    let need = format!(
        "one step{} needs {}: {}",
        at_batch.unwrap_or_default(),
        size(step.bytes as f64),
        categories(step)
    );
    let layers = step.plan.layers.iter().take(MAX_LAYERS);
    let layers = layers.filter(|own| own.bytes >= step.plan.block_bytes / SMALLEST_PART).map(layer);
    let need = words::wrap(&need, super::COLUMNS - super::paragraph::INDENT.len());
    need.into_iter().chain(layers).chain(step.batch.and_then(what_fits)).collect()
}

/// For the table, after a run that did not fail.
pub(super) fn summary(step: &StepPeak) -> Vec<String> {
    let room = step.batch.and_then(|own| {
        let [size, largest] = [own.size, own.largest?].map(|batch| number(batch as f64));
        Some(format!(" The batch is {size}, and there is room for {largest}."))
    });
    let text = format!(
        "A step's peak on {}: {}.{}",
        words::space(step.space),
        categories(step),
        room.unwrap_or_default()
    );
    words::wrap(&text, super::COLUMNS)
}

fn categories(step: &StepPeak) -> String {
    let mut parts = step.by_category();
    parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let parts = parts.iter().filter(|(_, bytes)| *bytes >= 1 << 20);
    Vec::from_iter(parts.map(|&(own, bytes)| format!("{} {}", own.name(), size(bytes as f64))))
        .join(", ")
}

fn layer(own: &LayerPeak) -> String {
    let sides = Vec::from_iter(own.shape.iter().map(u64::to_string)).join(",");
    let [name, op] = [&own.name[..], own.op.rsplit('/').next().unwrap_or_default()]
        .map(|own| words::fit(own, NAME_COLUMNS));
    format!(
        "{} in layer \"{name}\"; its largest is {}[{sides}] from op {op}",
        size(own.bytes as f64),
        own.dtype
    )
}

fn what_fits(batch: Batch) -> Option<String> {
    let with_pool = batch.largest_with_pool.filter(|&size| Some(size) > batch.largest);
    let with_pool = with_pool.map(|size| format!("{} with GPUMEM_POOL=on", number(size as f64)));
    Some(match (batch.largest?, with_pool) {
        (0, None) => "no batch is sure to fit".into(),
        (0, Some(pooled)) => format!("no batch is sure to fit, except up to {pooled}"),
        (size, None) => format!("batch {} should fit", number(size as f64)),
        (size, Some(pooled)) => format!("batch {} should fit, or {pooled}", number(size as f64)),
    })
}
