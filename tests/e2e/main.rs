//! Real processes under the real preload. docs/testing.md says how to run them.

mod command;
mod cuda;
mod hazards;
mod heap;
mod python;
mod settings;
mod support;
mod tensorflow;
