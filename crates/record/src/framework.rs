//! The frameworks whose allocators gpumem can see into.

use serde::{Deserialize, Serialize};

use crate::{Kind, Tags};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FrameworkId {
    TensorFlow,
    PyTorch,
    Jax,
}

/// What one framework's allocator holds of a space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub framework: FrameworkId,
    pub slab_bytes: u64,
    /// The tensors in those slabs.
    pub tensor_bytes: u64,
}

impl FrameworkId {
    pub const ALL: [Self; 3] = [Self::TensorFlow, Self::PyTorch, Self::Jax];

    pub fn name(self) -> &'static str {
        ["TensorFlow", "PyTorch", "JAX"][self as usize]
    }
}

impl Reservation {
    /// Adds up the bytes of callsites, for each framework that has a slab among them.
    pub fn of(held: impl Iterator<Item = (Tags, u64)> + Clone) -> Vec<Self> {
        let bytes = |framework, kind| {
            let own =
                held.clone().filter(|own| (own.0.framework, own.0.kind) == (Some(framework), kind));
            own.map(|own| own.1).fold(0, u64::saturating_add)
        };
        let of = |framework| Self {
            framework,
            slab_bytes: bytes(framework, Kind::Slab),
            tensor_bytes: bytes(framework, Kind::Carved),
        };
        FrameworkId::ALL.map(of).into_iter().filter(|own| own.slab_bytes > 0).collect()
    }

    pub fn free_bytes(&self) -> u64 {
        self.slab_bytes.saturating_sub(self.tensor_bytes)
    }
}
