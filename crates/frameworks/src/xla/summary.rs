//! Replays a plan's buffers, and keeps only what a report needs.

use std::cmp::Reverse;

use gpumem_ledger::Map;
use gpumem_record::{Category, LayerPeak, Plan};

use super::buffers::{Buffer, Program, Scaling};
use super::layers::{self, Scopes};

const MAX_LAYERS: usize = 8;
/// Only so many of the buffers at the peak are given a layer, the largest first.
const MAX_NAMED_BUFFERS: usize = 512;
const MAX_NAME_CHARS: usize = 200;
/// Batches are tried up to this many times the program's own.
const LARGEST_FACTOR: u64 = 1024;

pub fn of(program: &Program, scopes: &Scopes) -> Plan {
    let lives = Vec::from_iter(program.buffers.iter().map(|own| (own, own.died)));
    let (moment, peak_bytes) = peak(&lives, |own| own.bytes);
    let mut live =
        Vec::from_iter(program.buffers.iter().filter(|own| (own.born..own.died).contains(&moment)));
    live.sort_by_key(|own| Reverse(own.bytes));
    let mut bytes_by_category = [0; Category::ALL.len()];
    let gaps =
        (Category::Other, program.block_bytes.saturating_sub(peak_bytes) + program.result_bytes);
    for (category, bytes) in live
        .iter()
        .map(|own| (own.category, own.bytes))
        .chain(program.parameters.iter().copied())
        .chain([gaps])
    {
        bytes_by_category[category as usize] += bytes;
    }
    Plan {
        block_bytes: program.block_bytes,
        result_bytes: program.result_bytes,
        bytes_by_category,
        layers: by_layer(&live, program, scopes),
        batch: program.batch,
        bytes_by_batch: program
            .batch
            .map(|size| by_batch(program, size, peak_bytes))
            .unwrap_or_default(),
        has_gradients: program.has_gradients,
    }
}

/// The moment at which the most is live, and how much. Each buffer comes with the moment of its death.
fn peak(lives: &[(&Buffer, usize)], bytes: impl Fn(&Buffer) -> u64) -> (usize, u64) {
    let mut changes = vec![0i128; lives.iter().map(|(_, died)| died + 1).max().unwrap_or(0)];
    for &(own, died) in lives {
        changes[own.born] += i128::from(bytes(own));
        changes[died] -= i128::from(bytes(own));
    }
    let levels = changes.into_iter().scan(0, |level, change| {
        *level += change;
        Some(u64::try_from(*level).unwrap_or(u64::MAX))
    });
    levels.enumerate().max_by_key(|&(moment, level)| (level, Reverse(moment))).unwrap_or_default()
}

fn by_layer(live: &[&Buffer], program: &Program, scopes: &Scopes) -> Vec<LayerPeak> {
    let (mut peaks, has_lines) = (Map::default(), layers::have_own_names(&program.buffers, scopes));
    let text = |name: &str| name.chars().take(MAX_NAME_CHARS).collect::<String>();
    // An activation says more of a layer than its gradient, which may bear another's name.
    let mut named = live[..live.len().min(MAX_NAMED_BUFFERS)].to_vec();
    named.sort_by_key(|own| (Reverse(own.bytes), own.category != Category::Activations));
    for own in named {
        let Some(name) = layers::of(own, &program.buffers, scopes) else { continue };
        let layer = peaks.entry(name).or_insert_with(|| LayerPeak {
            name: text(name),
            bytes: 0,
            line: scopes.get(name).copied().flatten().filter(|_| has_lines),
            op: text(own.op_name),
            dtype: own.shape.dtype(),
            shape: own.shape.sides.clone(),
        });
        layer.bytes += own.bytes;
    }
    let mut layers = Vec::from_iter(peaks.into_values());
    layers.sort_by(|a, b| (b.bytes, &a.name).cmp(&(a.bytes, &b.name)));
    layers.truncate(MAX_LAYERS);
    layers
}

/// Where the plan leaves a doubt, the figure is the larger one. The block keeps its share of gaps.
fn by_batch(program: &Program, own_batch: u64, peak_bytes: u64) -> Vec<(u64, u64)> {
    let lives = without_rematerialisation(&program.buffers);
    let looseness = (program.block_bytes as f64 / peak_bytes.max(1) as f64).max(1.0);
    let batches = std::iter::successors(Some(1u64), |batch| batch.checked_add(batch.div_ceil(8)));
    let mut batches = Vec::from_iter(
        batches.take_while(|batch| batch / LARGEST_FACTOR < own_batch).chain([own_batch]),
    );
    batches.sort_unstable();
    batches.dedup();
    let bytes_at = |batch: u64| {
        let factor = batch as f64 / own_batch as f64;
        let (_, bytes) = peak(&lives, |own| match own.scaling {
            Scaling::Fixed => own.bytes,
            Scaling::InProportion => (own.bytes as f64 * factor) as u64,
            Scaling::Either => (own.bytes as f64 * factor.max(1.0)) as u64,
        });
        (batch, (bytes as f64 * looseness + program.result_bytes as f64 * factor.max(1.0)) as u64)
    };
    batches.into_iter().map(bytes_at).collect()
}

/// XLA computes a buffer twice only when the plan would not fit, so a smaller batch keeps the first.
fn without_rematerialisation<'a, 'b>(buffers: &'a [Buffer<'b>]) -> Vec<(&'a Buffer<'b>, usize)> {
    let (mut lives, mut originals) = (Vec::<(&Buffer, usize)>::new(), Map::<_, usize>::default());
    for own in buffers {
        let name = &own.instruction.name[..];
        let original = name.split_once(".remat").map(|(original, _)| original);
        match original.and_then(|name| originals.get(&(name, own.bytes))) {
            Some(&index) => lives[index].1 = lives[index].1.max(own.died),
            None => {
                originals.insert((original.unwrap_or(name), own.bytes), lives.len());
                lives.push((own, own.died));
            }
        }
    }
    lives
}
