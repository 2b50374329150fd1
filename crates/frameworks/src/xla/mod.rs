//! Opens the one block in which a compiled function keeps all its temporary buffers.

mod buffers;
mod layers;
mod proto;
mod summary;

use std::panic::catch_unwind;

use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker as tracker;
use prost::Message;

/// A larger plan has constants in it, and copying it could be what runs the host out of memory.
pub const MAX_PLAN_BYTES: usize = 64 << 20;
/// Autotuning compiles dozens of small modules.
const SMALLEST_BLOCK_BYTES: u64 = 1 << 20;

/// Sees a module that has been given its buffers. `serialize` gives its `HloProto`.
pub fn note_plan(serialize: impl FnOnce() -> Option<Vec<u8>>) -> Option<()> {
    let inside = ReentrancyGuard::enter()?;
    tracker::with(&inside, |tracker| tracker.coverage.cuda_seen)?.then_some(())?;
    let message = serialize()?;
    let summarise = || {
        let proto = proto::Hlo::decode(&message[..]).ok()?;
        let program =
            buffers::Program::new(&proto).filter(|own| own.block_bytes >= SMALLEST_BLOCK_BYTES)?;
        let scopes = tracker::with(&ReentrancyGuard::again(), |tracker| tracker.plans.scopes())?;
        Some(summary::of(&program, &scopes))
    };
    let plan = catch_unwind(summarise).ok()??;
    tracker::with(&inside, |tracker| tracker.plans.add(plan))
}
