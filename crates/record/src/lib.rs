//! The record of one process: what it holds, its file format, and the folders it is kept in.
#![forbid(unsafe_code)]

mod downsample;
pub mod format;
mod framework;
mod gist;
mod holders;
mod identity;
pub mod job;
pub mod label;
mod model;
mod plan;
mod prune;
pub mod question;
mod rank;
mod size;
mod stack;
mod step_trace;
pub mod store;
mod tensorflow;
mod usage;
mod weigh;

pub use downsample::thin;
pub use framework::{FrameworkId, Reservation};
pub use gist::{Gist, Memory, Place, Symptom};
pub use holders::*;
pub use identity::{Identity, host_name};
pub use model::*;
pub use plan::{Category, LayerPeak, Plan, Scopes};
pub use prune::prune;
pub use question::Question;
pub use rank::Rank;
pub use size::size;
pub use stack::*;
pub use step_trace::{StepTrace, TracedTensor, Variables};
pub use tensorflow::*;
pub use usage::*;
