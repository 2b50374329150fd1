//! The first path to each object that a walk reached, and the blocks at their ends.

use crate::memory::Address;
use crate::step::{PackedStep, Step};
use crate::targets::Claim;

const IS_SHARED: u32 = 1 << 31;
const CHUNK_NODES: usize = 1 << 14;

pub(crate) type NodeId = u32;

/// An object, and the step by which it was first reached. The first nodes are the roots.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Node {
    address: Address,
    step: PackedStep,
    /// With [`IS_SHARED`], if something else refers to the object too.
    parent: u32,
}

pub(crate) struct Credit {
    pub node: NodeId,
    pub claim: Claim,
    /// Something other than the node refers to it too.
    pub is_shared: bool,
}

/// What a walk leaves behind.
#[derive(Default)]
pub(crate) struct Paths {
    /// In chunks, so that growing never needs room for a second copy.
    nodes: Vec<Vec<Node>>,
    pub credits: Vec<Credit>,
    /// Some links were dropped for want of room.
    pub has_gaps: bool,
}

impl Node {
    pub fn new(address: Address, step: Step, parent: NodeId) -> Self {
        Self { address, step: step.into(), parent }
    }

    pub fn shared_if(self, is_shared: bool) -> Self {
        Self { parent: self.parent | if is_shared { IS_SHARED } else { 0 }, ..self }
    }

    #[inline]
    pub fn address(self) -> Address {
        self.address
    }

    #[inline]
    pub fn step(self) -> Step {
        self.step.into()
    }

    /// A root is its own parent.
    #[inline]
    pub fn parent(self) -> NodeId {
        self.parent & !IS_SHARED
    }

    pub fn is_shared(self) -> bool {
        self.parent & IS_SHARED != 0
    }
}

impl Paths {
    #[inline]
    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id as usize / CHUNK_NODES][id as usize % CHUNK_NODES]
    }

    pub fn len(&self) -> usize {
        self.nodes.last().map_or(0, |last| (self.nodes.len() - 1) * CHUNK_NODES + last.len())
    }

    /// `None` once there is no number left for it.
    #[inline]
    pub fn push(&mut self, node: Node) -> Option<NodeId> {
        let id = NodeId::try_from(self.len()).ok().filter(|&id| id < IS_SHARED)?;
        if (id as usize).is_multiple_of(CHUNK_NODES) {
            self.nodes.push(Vec::with_capacity(CHUNK_NODES));
        }
        self.nodes.last_mut()?.push(node);
        Some(id)
    }
}
