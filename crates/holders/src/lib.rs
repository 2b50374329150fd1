//! Finds the Python objects that keep blocks of memory alive.
//!
//! It reads a running CPython through [`Memory`], without the GIL and without running its code. It
//! walks breadth first from modules and frames, credits each block to the first object that owns it,
//! and reports the objects at which those paths gather. docs/holders.md is the manual.
#![forbid(unsafe_code)]

mod describe;
mod memory;
mod native;
mod paths;
mod python;
mod roots;
mod search;
mod step;
mod submodules;
mod targets;
mod tree;
mod unreachable;
mod visited;
mod walk;

pub use memory::{Address, Memory};
pub use python::{Interpreter, Layout, Watch};
pub use search::{Bounds, Found, Outcome, Reach, Request, Unreadable, search};
pub use submodules::{Submodule, submodules};
pub use targets::{Block, Origin};

/// These have a fixed seed, since the standard ones take theirs from thread-local storage.
type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;
type Set<T> = hashbrown::HashSet<T, foldhash::fast::FixedState>;
