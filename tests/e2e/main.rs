//! Real processes under the real preload. docs/testing.md says how to run them.

mod attribution;
mod command;
mod compare;
mod cuda;
mod device_limit;
mod examples;
mod failures;
mod formats;
mod group;
mod hazards;
mod healthy;
mod heap;
mod host_limit;
mod install;
mod kill;
mod live;
mod parts;
mod pool;
mod pooled_tensors;
mod python;
mod ranks;
mod settings;
mod soak;
mod support;
mod suppress;
mod tensorflow;
