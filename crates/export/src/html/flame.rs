//! Stacks merged into a tree of bounded size.

use std::collections::{BTreeMap, HashMap};

use gpumem_report::inert;
use gpumem_report::view::Stacks;
use serde_json::{Value, json};

const MAX_NODES: usize = 8000;

/// In the order of `Metric`.
type Weights = [u64; 4];

#[derive(Default)]
struct Node {
    parent: Option<usize>,
    /// The node of its space.
    root: usize,
    call: u32,
    /// The stacks that end here, and those that pass through.
    own: Weights,
    all: Weights,
}

fn add(sum: &mut Weights, bytes: Weights) {
    sum.iter_mut().zip(bytes).for_each(|(sum, own)| *sum = sum.saturating_add(own));
}

/// A node is its parent, its call and the weights of the stacks that end at it. Those that are left
/// out for being light are summed in one child of the last frame that is kept.
pub fn tree(stacks: &Stacks) -> Value {
    let nodes = merge(stacks);
    let share = |node: &Node| {
        let shares = node.all.iter().zip(nodes[node.root].all);
        shares.map(|(&own, whole)| own as f64 / whole.max(1) as f64).fold(0.0, f64::max)
    };
    // The sort is stable, so a parent stays ahead of a child that weighs as much.
    let mut kept = Vec::from_iter(nodes.iter().map(share).enumerate());
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    kept.truncate(MAX_NODES);
    let places = HashMap::<_, _>::from_iter(kept.iter().enumerate().map(|(at, own)| (own.0, at)));

    let (mut numbers, mut calls) = (HashMap::new(), vec![json!(["lighter frames", "heading"])]);
    let mut listed = Vec::from_iter(kept.iter().map(|&(index, _)| {
        let node = &nodes[index];
        let number = *numbers.entry(node.call).or_insert_with(|| {
            let call = &stacks.calls[node.call as usize];
            calls.push(json!([inert(&call.name()), call.kind]));
            calls.len() - 1
        });
        json!([node.parent.and_then(|own| places.get(&own)), number, node.own])
    }));
    let mut rests = BTreeMap::<usize, Weights>::new();
    for (_, node) in nodes.iter().enumerate().filter(|(index, _)| !places.contains_key(index)) {
        if let Some(&parent) = node.parent.and_then(|own| places.get(&own)) {
            add(rests.entry(parent).or_default(), node.all);
        }
    }
    listed.extend(rests.iter().map(|(parent, bytes)| json!([parent, 0, bytes])));
    json!({ "calls": calls, "nodes": listed, "isPruned": !rests.is_empty() })
}

/// Each node comes before those inside it.
fn merge(stacks: &Stacks) -> Vec<Node> {
    let mut samples = Vec::from_iter(stacks.samples.iter().filter(|own| own.bytes != [0; 4]));
    samples.sort_unstable_by_key(|sample| &sample.calls);
    let (mut nodes, mut path) = (Vec::<Node>::new(), Vec::<usize>::new());
    for sample in samples {
        let shared =
            path.iter().zip(&sample.calls).take_while(|&(&at, &call)| nodes[at].call == call);
        path.truncate(shared.count());
        for &call in &sample.calls[path.len()..] {
            let (parent, root) = (path.last().copied(), *path.first().unwrap_or(&nodes.len()));
            path.push(nodes.len());
            nodes.push(Node { parent, root, call, ..Node::default() });
        }
        path.iter().for_each(|&at| add(&mut nodes[at].all, sample.bytes));
        path.last().into_iter().for_each(|&at| add(&mut nodes[at].own, sample.bytes));
    }
    nodes
}
