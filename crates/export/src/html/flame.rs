//! Stacks merged into a tree of bounded size.

use std::collections::BTreeMap;

use gpumem_report::inert;
use gpumem_report::view::{Metric, Stacks};
use serde_json::{Value, json};

const MAX_NODES: usize = 8000;

struct Node {
    depth: usize,
    call: u32,
    /// The bytes of the stacks to its left, and its own.
    start_bytes: u64,
    bytes: u64,
}

/// A node that is left out for being light still counts in its parent.
pub fn graph(stacks: &Stacks, metric: Metric) -> Value {
    let (mut nodes, total_bytes) = merge(stacks, metric);
    let mut weights: Vec<_> = nodes.iter().map(|node| node.bytes).collect();
    weights.sort_unstable();
    let floor_bytes = weights.iter().rev().nth(MAX_NODES).copied().unwrap_or(0);
    nodes.retain(|node| node.bytes > floor_bytes);

    let (mut places, mut calls) = (BTreeMap::new(), Vec::new());
    let nodes = Value::from_iter(nodes.iter().map(|node| {
        let place = *places.entry(node.call).or_insert_with(|| {
            let call = &stacks.calls[node.call as usize];
            calls.push(json!([inert(&call.name()), call.kind]));
            calls.len() - 1
        });
        json!([node.depth, node.start_bytes, node.bytes, place])
    }));
    json!({ "total": total_bytes, "floor": floor_bytes, "calls": calls, "nodes": nodes })
}

/// Each node comes before those inside it.
fn merge(stacks: &Stacks, metric: Metric) -> (Vec<Node>, u64) {
    let mut samples: Vec<_> = stacks.samples.iter().filter(|own| own.weight(metric) > 0).collect();
    samples.sort_unstable_by_key(|sample| &sample.calls);
    let (mut nodes, mut path, mut start_bytes) = (Vec::<Node>::new(), Vec::<usize>::new(), 0u64);
    for sample in samples {
        let shared =
            path.iter().zip(&sample.calls).take_while(|&(&at, &call)| nodes[at].call == call);
        path.truncate(shared.count());
        for &call in &sample.calls[path.len()..] {
            nodes.push(Node { depth: path.len(), call, start_bytes, bytes: 0 });
            path.push(nodes.len() - 1);
        }
        let bytes = sample.weight(metric);
        path.iter().for_each(|&at| nodes[at].bytes = nodes[at].bytes.saturating_add(bytes));
        start_bytes = start_bytes.saturating_add(bytes);
    }
    (nodes, start_bytes)
}
