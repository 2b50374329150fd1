//! Which pointers may be followed next, given the way that led into native memory.
//!
//! A block may still hold the pointers of its last owner, and those can lead anywhere. So a way
//! must go through a framework's classes in the order in which they own each other.

/// The last class on the way that is known to own things.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    /// None since the Python object.
    Python,
    Tape,
    Handle,
    /// The elements of a tensor of strings, resources or variants.
    Elements,
    Resource,
    Iterator,
    Dataset,
    /// PyTorch's `TensorImpl`, and one that the autograd graph has saved.
    TorchTensor,
    SavedTensor,
    Storage,
    AutogradMeta,
    /// A node of the autograd graph.
    Node,
    /// JAX's array, its buffer on each device, and the memory of that.
    Array,
    Shard,
    RawBuffer,
}

const OWNERS: [Owner; 15] = [
    Owner::Python,
    Owner::Tape,
    Owner::Handle,
    Owner::Elements,
    Owner::Resource,
    Owner::Iterator,
    Owner::Dataset,
    Owner::TorchTensor,
    Owner::SavedTensor,
    Owner::Storage,
    Owner::AutogradMeta,
    Owner::Node,
    Owner::Array,
    Owner::Shard,
    Owner::RawBuffer,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trail {
    pub owner: Owner,
    /// The blocks of no known class since then.
    pub hops: u8,
    /// How many words of the block are in use, where that is known from outside it.
    pub words: Option<u32>,
}

impl Trail {
    pub const START: Self = Self::at(Owner::Python);

    pub const fn at(owner: Owner) -> Self {
        Self { owner, hops: 0, words: None }
    }

    /// The trail in a block of no known class.
    pub fn onward(self) -> Option<Self> {
        let most = match self.owner {
            Owner::TorchTensor | Owner::SavedTensor | Owner::AutogradMeta => 0,
            Owner::Node | Owner::Array | Owner::Shard => 1,
            Owner::Handle | Owner::Elements => 2,
            _ => 4,
        };
        (self.hops < most).then_some(Self { hops: self.hops + 1, ..self })
    }

    /// The trail in an object of a known class.
    pub fn enter(self, next: Owner) -> Option<Self> {
        use Owner::*;
        let next = if (self.owner, next) == (Node, TorchTensor) { SavedTensor } else { next };
        let most_hops = match (self.owner, next) {
            (Python, TorchTensor) | (Node, Node | SavedTensor) => 1,
            (TorchTensor | SavedTensor, AutogradMeta) | (AutogradMeta, Node | TorchTensor) => 0,
            (Array | Shard, Shard) | (Shard, RawBuffer) => 1,
            (Python, _) | (Elements, Resource | Dataset) | (Iterator, Dataset) => 0,
            (Iterator | Dataset, Resource) | (Dataset, Dataset) => 1,
            (Resource, Iterator) | (Iterator, Iterator) => 2,
            _ => return None,
        };
        (self.hops <= most_hops).then_some(Self::at(next))
    }

    pub fn is_in_graph(self) -> bool {
        matches!(self.owner, Owner::Node | Owner::SavedTensor)
    }

    /// Those of TensorFlow.
    pub fn may_reach_tensors(self) -> bool {
        use Owner::*;
        matches!(self.owner, Handle | Elements | Resource | Iterator | Dataset)
    }

    /// A tape keeps tensors as Python objects, a node may be written in Python, and a C++ class may have a container of those.
    pub fn may_reach_objects(self) -> bool {
        self.owner == Owner::Tape
            || self.owner == Owner::Node && self.hops == 0
            || self.owner == Owner::Python && self.hops <= 2
    }

    pub fn to_bits(self) -> u64 {
        self.words.map_or(0, |words| u64::from(words) + 1) << 16
            | u64::from(self.hops) << 8
            | self.owner as u64
    }

    pub fn from_bits(bits: u64) -> Self {
        let words = (bits >> 16).checked_sub(1).map(|words| words as u32);
        Self { owner: OWNERS[usize::from(bits as u8)], hops: (bits >> 8) as u8, words }
    }
}
