//! What a change to the model would take off the peak. Each replays the step as it would then be.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::Category;

use crate::replay::{Peak, peak};
use crate::{Buffer, Scaling};

/// So many of the layers with the most activations at the peak are tried.
const MAX_CANDIDATES: usize = 8;

/// What follows the batch is halved, and each weight gains a copy of half its size.
pub fn by_mixed_precision(buffers: &[Buffer], top: Peak, weight_bytes: u64) -> u64 {
    let has = |dtype| buffers.iter().any(|own| own.is_computed() && own.dtype == dtype);
    if !has("float32") || has("float16") || has("bfloat16") {
        return 0;
    }
    let bytes = |own: &Buffer| {
        let is_halved = own.is_computed()
            && own.scaling == Scaling::InProportion
            && matches!(own.dtype, "float32" | "");
        own.bytes >> u32::from(is_halved)
    };
    let halved = peak(buffers.iter().map(|own| (own.life.clone(), bytes(own))));
    top.bytes.saturating_sub(halved.bytes).saturating_sub(weight_bytes / 2)
}

/// The layer that it would pay best to compute again in the backward pass, and the gain.
pub fn by_recomputing<'a>(
    buffers: &[Buffer],
    layers: &[Option<&'a str>],
    top: Peak,
) -> Option<(&'a str, u64)> {
    let mut kept = BTreeMap::<&str, u64>::new();
    for (own, layer) in buffers.iter().zip(layers) {
        let is_kept = own.category == Category::Activations && own.life.contains(&top.moment);
        if let Some(layer) = layer.filter(|_| is_kept) {
            let sum = kept.entry(layer).or_default();
            *sum = sum.saturating_add(own.bytes);
        }
    }
    let mut kept = Vec::from_iter(kept);
    kept.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let gain = |(layer, _)| {
        Some((layer, top.bytes.checked_sub(peak_recomputing(buffers, layers, layer)?)?))
    };
    let gains = kept.into_iter().take(MAX_CANDIDATES).filter_map(gain);
    gains.filter(|&(_, bytes)| bytes > 0).min_by_key(|&(_, bytes)| Reverse(bytes))
}

/// A layer's activations are gone between its two passes, except the last, which the next layer needs.
/// Its forward pass then peaks again, beside its first gradient.
fn peak_recomputing(buffers: &[Buffer], layers: &[Option<&str>], layer: &str) -> Option<u64> {
    let is_its = |index: usize, category| {
        layers[index] == Some(layer) && buffers[index].category == category
    };
    let first_gradient = (0..buffers.len()).find(|&index| is_its(index, Category::Gradients))?;
    let result = (0..first_gradient).rfind(|&index| is_its(index, Category::Activations))?;
    let gap = buffers[result].life.start + 1..buffers[first_gradient].life.start;
    let lives = buffers.iter().enumerate().flat_map(|(index, own)| {
        let is_dropped = index < result && is_its(index, Category::Activations) && !gap.is_empty();
        let lives = match is_dropped {
            true => [own.life.start..own.life.end.min(gap.start), gap.end..own.life.end],
            false => [own.life.clone(), 0..0],
        };
        lives.map(|life| (life, own.bytes))
    });
    let forward = || {
        let made = (0..first_gradient).filter(|&index| layers[index] == Some(layer));
        made.map(|index| &buffers[index]).filter(|own| own.is_computed())
    };
    let forward_bytes = peak(forward().map(|own| (own.life.clone(), own.bytes))).bytes;
    let kept = forward().filter(|own| own.life.contains(&gap.end)).map(|own| own.bytes);
    let again = (gap.end..gap.end + 1, kept.fold(forward_bytes, u64::saturating_sub));
    Some(peak(lives.chain([again])).bytes)
}
