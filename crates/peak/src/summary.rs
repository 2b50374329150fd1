//! Keeps only what a report needs of a step.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gpumem_record::{Category, LayerPeak, Plan};

use crate::layers::{self, Names};
use crate::replay::{Peak, peak};
use crate::{Step, savings};

const MAX_LAYERS: usize = 8;
/// Only so many of the buffers at the peak are given a layer, the largest first.
const MAX_NAMED_BUFFERS: usize = 512;
const MAX_NAME_CHARS: usize = 200;
/// Batches are tried up to this many times the step's own.
const LARGEST_FACTOR: u64 = 4096;

impl<'a> Step<'a> {
    /// The layer that each buffer is charged to, as in the summary. Only what the passes compute has
    /// one. Finding a gradient's takes a search, so the smallest of a long step keep their op's.
    pub fn layers(&self, names: &Names) -> Vec<Option<&'a str>> {
        let scopes = names.scopes_of(&self.buffers);
        let named =
            Vec::from_iter(self.buffers.iter().map(|own| layers::layer_in(own.op_name, &scopes)));
        let mut sizes = Vec::from_iter(self.buffers.iter().map(|own| Reverse(own.bytes)));
        sizes.sort_unstable();
        let floor_bytes = sizes.get(4 * MAX_NAMED_BUFFERS).map_or(0, |own| own.0);
        let top = peak(self.buffers.iter().map(|own| (own.life.clone(), own.bytes)));
        let mut searches = 0..4 * MAX_NAMED_BUFFERS;
        let layer = |(index, own): (usize, &crate::Buffer)| match own.is_computed() {
            true if own.bytes > floor_bytes
                || own.life.contains(&top.moment) && searches.next().is_some() =>
            {
                layers::owner(index, &self.buffers, &named)
            }
            is_computed => named[index].filter(|_| is_computed),
        };
        self.buffers.iter().enumerate().map(layer).collect()
    }

    pub fn summarise(&self, names: &Names) -> Plan {
        let names = &Names { scopes: &names.scopes_of(&self.buffers), ..*names };
        let top = peak(self.buffers.iter().map(|own| (own.life.clone(), own.bytes)));
        let block_bytes = self.block_bytes.unwrap_or(top.bytes);
        let gaps = block_bytes.saturating_sub(top.bytes).saturating_add(self.result_bytes);
        let live = self.buffers.iter().filter(|own| own.life.contains(&top.moment));
        let parts = live.map(|own| (own.category, own.bytes)).chain([(Category::Other, gaps)]);
        let mut bytes_by_category = [0u64; Category::ALL.len()];
        for (category, bytes) in parts.chain(self.parameters.iter().copied()) {
            let sum = &mut bytes_by_category[category as usize];
            *sum = sum.saturating_add(bytes);
        }
        let layers = Vec::from_iter(
            self.buffers.iter().map(|own| layers::layer_in(own.op_name, names.scopes)),
        );
        let weight_bytes = bytes_by_category[Category::Weights as usize];
        let recompute = savings::by_recomputing(&self.buffers, &layers, top);
        Plan {
            block_bytes,
            result_bytes: self.result_bytes,
            bytes_by_category,
            layers: self.by_layer(top, &layers, names),
            batch: self.batch,
            bytes_by_batch: self.by_batch(block_bytes as f64 / top.bytes.max(1) as f64),
            has_gradients: self.has_gradients,
            mixed_precision_saving: savings::by_mixed_precision(&self.buffers, top, weight_bytes),
            recompute_saving: recompute.map(|(layer, bytes)| (shortened(layer), bytes)),
        }
    }

    /// Ops outside any layer are taken together by the line that defined them.
    fn by_layer(&self, top: Peak, layers: &[Option<&str>], names: &Names) -> Vec<LayerPeak> {
        let mut live = Vec::from_iter(self.buffers.iter().enumerate());
        live.retain(|(_, own)| own.life.contains(&top.moment) && own.is_computed());
        // An activation says more of a layer than its gradient, which may bear another's name.
        live.sort_by_key(|(_, own)| (Reverse(own.bytes), own.category != Category::Activations));
        let (mut peaks, has_lines) = (BTreeMap::new(), names.are_layers_own(layers));
        for (index, own) in live.into_iter().take(MAX_NAMED_BUFFERS) {
            let name = layers::owner(index, &self.buffers, layers);
            let built = name.and_then(|name| *names.scopes.get(name)?).filter(|_| has_lines);
            let line = built.or_else(|| names.line_of(own.op_name));
            let new = || LayerPeak {
                name: shortened(name.unwrap_or_default()),
                bytes: 0,
                line,
                op: shortened(own.op_name),
                dtype: own.dtype.into(),
                shape: own.shape.into(),
            };
            if name.is_some() || line.is_some() {
                let layer = peaks.entry(name.ok_or(line)).or_insert_with(new);
                layer.bytes = layer.bytes.saturating_add(own.bytes);
            }
        }
        let mut peaks = Vec::from_iter(peaks.into_values());
        peaks.sort_by_key(|own| Reverse(own.bytes));
        peaks.truncate(MAX_LAYERS);
        peaks
    }

    /// The block keeps its share of gaps, which is `looseness`.
    fn by_batch(&self, looseness: f64) -> Vec<(u64, u64)> {
        let Some(own_batch) = self.batch else { return Vec::new() };
        let lives = self.lives_without_repeats();
        let batches = std::iter::successors(Some(1u64), |own| own.checked_add(own.div_ceil(8)));
        let batches = batches.take_while(|batch| batch / LARGEST_FACTOR < own_batch);
        let mut batches = Vec::from_iter(batches.chain([own_batch]));
        batches.sort_unstable();
        batches.dedup();
        let bytes_at = |batch: u64| {
            let factor = batch as f64 / own_batch as f64;
            let sizes = self.buffers.iter().map(|own| own.bytes_at(factor));
            let block_bytes = peak(lives.iter().cloned().zip(sizes)).bytes as f64;
            let result_bytes = self.result_bytes as f64 * factor.max(1.0);
            (batch, (block_bytes * looseness.max(1.0) + result_bytes) as u64)
        };
        batches.into_iter().map(bytes_at).collect()
    }

    /// XLA computes a buffer twice only when the plan would not fit, so a smaller batch keeps the first.
    fn lives_without_repeats(&self) -> Vec<Range<usize>> {
        let mut lives = Vec::from_iter(self.buffers.iter().map(|own| own.life.clone()));
        for (index, own) in self.buffers.iter().enumerate() {
            if let Some(original) = own.repeats {
                lives[original].end = lives[original].end.max(own.life.end);
                lives[index] = 0..0;
            }
        }
        lives
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}
