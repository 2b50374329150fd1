//! Opens the one block in which a compiled function keeps all its temporary buffers.

mod buffers;
mod proto;

use std::panic::catch_unwind;
use std::time::Instant;

use gpumem_peak::Names;
use gpumem_record::Plan;
use gpumem_settings::Level;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, config};
use prost::Message;
pub(crate) use proto::dtype_name;

/// A larger plan has constants in it, and copying it could be what runs the host out of memory.
pub const MAX_PLAN_BYTES: usize = 64 << 20;
/// A program compiles dozens of small modules.
const SMALLEST_BLOCK_BYTES: u64 = 1 << 20;

/// Sees a module that has been given its buffers. `serialize` gives its `HloProto`.
pub fn note_plan(serialize: impl FnOnce() -> Option<Vec<u8>>) -> Option<()> {
    let inside = ReentrancyGuard::enter()?;
    tracker::with(&inside, |tracker| tracker.coverage.cuda_seen)?.then_some(())?;
    let began = Instant::now();
    let plan = serialize().and_then(|message| summarise(&message));
    config::log(
        Level::INFO,
        format_args!("reading a plan took {:.4} s", began.elapsed().as_secs_f64()),
    );
    tracker::with(&inside, |tracker| plan.map(|plan| tracker.plans.add(plan)))?
}

fn summarise(message: &[u8]) -> Option<Plan> {
    let summarise = || {
        let proto = proto::Hlo::decode(message).ok()?;
        let step =
            buffers::step(&proto).filter(|own| own.block_bytes >= Some(SMALLEST_BLOCK_BYTES))?;
        let inside = ReentrancyGuard::again();
        let scopes = &tracker::with(&inside, |tracker| tracker.layers.scopes().clone())?;
        let definition = &|op: &str| tracker::with(&inside, |own| own.definitions.line_of(op))?;
        Some(step.summarise(&Names { scopes, definition }))
    };
    catch_unwind(summarise).ok()?
}
