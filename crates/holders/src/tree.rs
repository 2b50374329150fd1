//! Finds where, along the paths to a group's blocks, the bytes gather.
//!
//! From a root, it goes down for as long as one step leads to most of the bytes. Where they spread
//! over many items, or along a chain, that object is the holder.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Map;
use crate::paths::{NodeId, Paths};
use crate::python::{Heap, Link, Object};
use crate::step::Step;

/// A part that is at least this much of a whole stands for it.
const MOST: f64 = 0.75;
const MAX_STEPS: usize = 48;
/// A chain repeats a pattern of up to this many steps, at least this many times.
const MAX_PATTERN_STEPS: usize = 8;
const MIN_LINKS: usize = 3;
/// In a container this long, an item with a block or two is more likely a sample than special.
const LONG_ITEMS: u64 = 64;
const SEVERAL_CLAIMS: u64 = 4;
const MAX_ALIASES: usize = 32;

#[derive(Default)]
struct Branch {
    bytes: u64,
    claims: u64,
    /// Heaviest first.
    children: Vec<NodeId>,
    /// Indices of its own credits.
    credits: Vec<usize>,
}

pub(crate) struct Tree<'a> {
    paths: &'a Paths,
    branches: Map<NodeId, Branch>,
    /// Less than this is left with the object above.
    least_bytes: u64,
}

/// An object that holds bytes, or several that are reached by the same pattern of steps.
#[derive(Default)]
pub(crate) struct Gathering {
    /// Heaviest first.
    pub nodes: Vec<NodeId>,
    /// More of them, which a loop's variable reached first.
    pub aliases: Vec<NodeId>,
    pub chain: Option<Chain>,
    pub bytes: u64,
    /// The part of `bytes` on the way to which something has a second reference.
    pub shared_bytes: u64,
    pub credits: Vec<usize>,
}

pub(crate) struct Chain {
    /// The nodes of its first link.
    pub pattern: Vec<NodeId>,
    pub links: u64,
}

/// Children that are reached in the same way.
#[derive(Clone, Copy, PartialEq)]
enum Siblings {
    Named(Step),
    Items,
    Unnamed(Step),
    Native,
}

impl<'a> Tree<'a> {
    pub fn new(paths: &'a Paths, credits: impl Iterator<Item = usize>, least_bytes: u64) -> Self {
        let mut open = BTreeMap::<NodeId, Branch>::new();
        for index in credits {
            let credit = &paths.credits[index];
            let branch = open.entry(credit.node).or_default();
            (branch.bytes, branch.claims) = (branch.bytes + credit.claim.bytes, branch.claims + 1);
            branch.credits.push(index);
        }
        // A node comes after its parent, so the last is complete.
        let mut branches = Map::<NodeId, Branch>::default();
        while let Some((node, mut branch)) = open.pop_last() {
            let parent = paths.node(node).parent();
            if parent != node {
                let parent = open.entry(parent).or_default();
                (parent.bytes, parent.claims) =
                    (parent.bytes + branch.bytes, parent.claims + branch.claims);
                parent.children.push(node);
            }
            branch.children.sort_by_key(|child| Reverse(branches[child].bytes));
            branches.insert(node, branch);
        }
        Self { paths, branches, least_bytes: least_bytes.max(1) }
    }

    pub fn bytes(&self, nodes: &[NodeId]) -> u64 {
        nodes.iter().filter_map(|node| self.branches.get(node)).map(|branch| branch.bytes).sum()
    }

    /// Heaviest first.
    pub fn children(&self, node: NodeId) -> &[NodeId] {
        self.branches.get(&node).map_or(&[], |branch| &branch.children)
    }

    fn step(&self, node: NodeId) -> Step {
        self.paths.node(node).step()
    }

    pub fn object(&self, heap: &mut Heap, node: NodeId) -> Option<Object> {
        let node = self.paths.node(node);
        heap.object(node.address()).filter(|_| !node.step().is_native())
    }

    /// The holders at and below some nodes, all of which have bytes.
    pub fn gatherings(
        &self,
        heap: &mut Heap,
        mut nodes: Vec<NodeId>,
        depth: usize,
    ) -> Vec<Gathering> {
        nodes.sort_by_key(|node| Reverse(self.branches[node].bytes));
        let (mut below, mut left) = (Vec::new(), Vec::new());
        let chain = self.chain(heap, nodes[0]);
        for (kind, children) in self.siblings(&nodes) {
            let is_open =
                chain.is_none() && depth < MAX_STEPS && self.bytes(&children) >= self.least_bytes;
            let first_has_most =
                self.bytes(&children[..1]) as f64 >= MOST * self.bytes(&children) as f64;
            let taken = match kind {
                _ if !is_open => 0,
                Siblings::Native => 0,
                Siblings::Items if first_has_most && self.stands_out(heap, &nodes, &children) => 1,
                Siblings::Items => {
                    let inner = self.in_each_item(heap, &children, depth);
                    left.extend(children.iter().filter(|_| inner.is_none()));
                    below.extend(inner.into_iter().flatten());
                    continue;
                }
                Siblings::Unnamed(_) if first_has_most => 1,
                Siblings::Named(_) | Siblings::Unnamed(_) => children.len(),
            };
            left.extend(&children[taken..]);
            if taken > 0 {
                below.extend(self.gatherings(heap, children[..taken].to_vec(), depth + 1));
            }
        }
        below.extend(Some(self.gather(nodes, chain, left)).filter(|own| own.bytes > 0));
        below
    }

    /// In `for layer in layers`, `layer.cache` is one more of `layers[*].cache`.
    pub fn join_aliases(&self, heap: &mut Heap, gatherings: &mut Vec<Gathering>) {
        for at in (1..gatherings.len().min(MAX_ALIASES)).rev() {
            let [node] = gatherings[at].nodes[..] else { continue };
            let is_home =
                |own: &Gathering| own.nodes.len() > 1 && self.is_sibling(heap, own.nodes[0], node);
            if let Some(home) = gatherings[..at].iter().position(is_home) {
                let alias = gatherings.remove(at);
                let home = &mut gatherings[home];
                home.aliases.push(node);
                home.credits.extend(alias.credits);
                (home.bytes, home.shared_bytes) =
                    (home.bytes + alias.bytes, home.shared_bytes + alias.shared_bytes);
            }
        }
    }

    /// Whether two nodes are reached by the same steps from two items of one container.
    fn is_sibling(&self, heap: &mut Heap, mut ours: NodeId, mut theirs: NodeId) -> bool {
        let node = |id: NodeId| self.paths.node(id);
        while self.step(ours) == self.step(theirs) && node(ours).parent() != ours {
            (ours, theirs) = (node(ours).parent(), node(theirs).parent());
        }
        let is_item = matches!(self.step(ours), Step::Index(_) | Step::Value(_) | Step::Element);
        let mut links = Vec::new();
        if let Some(container) = self.object(heap, node(ours).parent()).filter(|_| is_item) {
            heap.links(container, false, 0, &mut links);
        }
        links
            .iter()
            .any(|link| matches!(*link, Link::Object(to, _) if to == node(theirs).address()))
    }

    fn siblings(&self, nodes: &[NodeId]) -> Vec<(Siblings, Vec<NodeId>)> {
        let mut groups = Map::<_, (Siblings, Vec<_>)>::default();
        for &child in nodes.iter().flat_map(|&node| self.children(node)) {
            let (key, kind) = match self.step(child) {
                Step::Index(_) | Step::Value(_) | Step::Element => (Step::Element, Siblings::Items),
                Step::Native(_) | Step::TensorElements => (Step::TensorElements, Siblings::Native),
                step @ (Step::Hidden | Step::Temporary) => (step, Siblings::Unnamed(step)),
                step => (step, Siblings::Named(step)),
            };
            groups.entry(key).or_insert((kind, Vec::new())).1.push(child);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for (_, children) in &mut groups {
            children.sort_by_key(|child| Reverse(self.branches[child].bytes));
        }
        groups
    }

    /// Whether the heaviest item is a holder in its own right.
    fn stands_out(&self, heap: &mut Heap, nodes: &[NodeId], items: &[NodeId]) -> bool {
        let length = self.object(heap, nodes[0]).and_then(|object| heap.length(object));
        self.branches[&items[0]].claims >= SEVERAL_CLAIMS
            || items.len() == 1 && length.is_some_and(|length| length < LONG_ITEMS)
    }

    /// The holders inside items, if those are longer than the list of such items is.
    fn in_each_item(
        &self,
        heap: &mut Heap,
        items: &[NodeId],
        depth: usize,
    ) -> Option<Vec<Gathering>> {
        let count = items.len() as u64;
        let claims: u64 = items.iter().map(|item| self.branches[item].claims).sum();
        (claims >= count * count.clamp(SEVERAL_CLAIMS, LONG_ITEMS)).then_some(())?;
        let inner = self.gatherings(heap, items.to_vec(), depth + 1);
        let is_longer = |own: &&Gathering| {
            let length = self.object(heap, own.nodes[0]).and_then(|object| heap.length(object));
            own.chain.as_ref().map(|chain| chain.links).or(length) > Some(count)
        };
        let bytes: u64 = inner.iter().filter(is_longer).map(|own| own.bytes).sum();
        (bytes as f64 >= MOST * self.bytes(items) as f64).then_some(inner)
    }

    /// The same few steps, again and again, that leave most of the bytes along the way.
    fn chain(&self, heap: &mut Heap, start: NodeId) -> Option<Chain> {
        let trunk =
            std::iter::successors(Some(start), |&node| self.children(node).first().copied());
        let trunk: Vec<_> = trunk.collect();
        (1..=MAX_PATTERN_STEPS).find_map(|steps| {
            let mut type_at = |at: usize| self.object(heap, trunk[at]).map(|object| object.type_id);
            let repeats = |&at: &usize| {
                type_at(at).is_some_and(|own| Some(own) == type_at(at - steps))
                    && (at == steps || self.step(trunk[at]) == self.step(trunk[at - steps]))
            };
            let end = (steps..trunk.len()).take_while(repeats).last()?;
            let is_spread = 2 * self.bytes(&trunk[end..=end]) <= self.bytes(&[start]);
            (end / steps >= MIN_LINKS && is_spread).then(|| Chain {
                pattern: trunk[1..=steps].to_vec(),
                links: (end / steps + 1) as u64,
            })
        })
    }

    /// The nodes' own credits, and all below those of their children that were not gone into.
    fn gather(&self, nodes: Vec<NodeId>, chain: Option<Chain>, children: Vec<NodeId>) -> Gathering {
        let mut gathering = Gathering { chain, ..Gathering::default() };
        let mut add = |node: NodeId, is_shared: bool| {
            for &index in &self.branches[&node].credits {
                let credit = &self.paths.credits[index];
                gathering.bytes += credit.claim.bytes;
                gathering.shared_bytes +=
                    if is_shared || credit.is_shared { credit.claim.bytes } else { 0 };
                gathering.credits.push(index);
            }
        };
        nodes.iter().for_each(|&node| add(node, false));
        let mut open: Vec<_> = children.into_iter().map(|child| (child, false)).collect();
        while let Some((node, is_shared)) = open.pop() {
            let is_shared = is_shared || self.paths.node(node).is_shared();
            add(node, is_shared);
            open.extend(self.children(node).iter().map(|&child| (child, is_shared)));
        }
        Gathering { nodes, ..gathering }
    }
}
