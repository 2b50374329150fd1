//! What a search of the Python heap found to be keeping some blocks alive. It has names and types,
//! and never the program's values.

use serde::{Deserialize, Serialize};

use crate::{Holder, PythonFrameId, Space};

/// The last search for one group of blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub occasion: Occasion,
    pub space: Space,
    pub at_ns: u64,
    /// The callsites of most of the blocks, heaviest first.
    pub callsites: Vec<Holder>,
    pub holders: Holders,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Occasion {
    /// The blocks are those that one line has gained.
    Growth,
    /// The blocks are all those of the space, when it refused a request.
    Failure,
    /// The blocks are all those of the space, and `gpumem why` asked with this number.
    Question(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holders {
    pub sought_bytes: u64,
    /// Heaviest first, but each is followed by the others that keep the same bytes.
    pub paths: Vec<HeldBy>,
    /// Cycles that nothing refers to, and that the collector has not freed yet.
    pub garbage: Option<Unnamed>,
    /// Python objects that only native code refers to.
    pub unnamed: Option<Unnamed>,
    /// What no Python object reaches. It is zero unless every object was looked at.
    pub native_bytes: u64,
    /// The search reached its bound of time or memory.
    pub is_cut_short: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeldBy {
    /// Such as `trainer.callbacks[1].outputs`.
    pub path: String,
    /// The function whose variable the path starts with, unless that is a global.
    pub function: Option<String>,
    /// It starts in the program's own code, and ends at a container that the program can reach.
    pub is_users: bool,
    pub type_name: String,
    /// The items in it, or in the container inside it that the path does not go on to.
    pub length: Option<u64>,
    pub shape: Shape,
    pub bytes: u64,
    /// The index of an earlier path that keeps these bytes too.
    pub same_bytes_as: Option<u32>,
    /// A line that was seen to make the container grow.
    pub stored_at: Option<PythonFrameId>,
    /// It keeps most of the bytes through PyTorch's autograd graph.
    #[serde(default)]
    pub is_through_graph: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    #[default]
    Single,
    /// The path stands for so many objects, whose lengths are added up.
    Siblings(u64),
    /// Each object refers to the next. There are at least as many as the length says.
    Chain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unnamed {
    /// The type of the objects that keep the most.
    pub type_name: String,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoSearch {
    Off,
    UnknownInterpreter,
    Forbidden,
}

impl NoSearch {
    pub fn clause(self) -> &'static str {
        match self {
            Self::Off => "GPUMEM_HOLDERS is off",
            Self::UnknownInterpreter => "gpumem does not know this interpreter's objects",
            Self::Forbidden => "a sandbox keeps the process from reading its own memory",
        }
    }
}

impl HeldBy {
    /// Whether two searches found the same holder.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.path, &self.function) == (&other.path, &other.function)
    }
}

impl Holders {
    /// What the paths keep between them.
    pub fn named_bytes(&self) -> u64 {
        let distinct = self.paths.iter().filter(|path| path.same_bytes_as.is_none());
        distinct.map(|path| path.bytes).fold(0, u64::saturating_add)
    }
}
