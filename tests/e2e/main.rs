//! Real processes under the real preload. docs/testing.md says how to run them.

mod attribution;
mod command;
mod cuda;
mod examples;
mod failures;
mod hazards;
mod healthy;
mod heap;
mod parts;
mod python;
mod settings;
mod support;
mod suppress;
mod tensorflow;
