//! Copies and fills: the only work that touches memory.

use crate::api::Outcome;
use crate::state::{Kind, Owner, State, state};
use crate::streams::{LEGACY_STREAM, per_thread};
use crate::work::{Action, Touch, flag};

impl State {
    /// What a range is on a device. `by` is a device that must have been given access to it.
    fn touches(&self, start: u64, bytes: u64, writes: bool, by: Option<usize>) -> Vec<Touch> {
        let Some((_, block)) = self.block_at(start) else {
            return self.vmm.touches(start..start + bytes, writes, by);
        };
        let Kind::Device(owner) = block.kind else { return Vec::new() };
        let is_open = |by: usize| match block.owner {
            Owner::Pool(pool) => self.pools.get(&pool).is_none_or(|pool| pool.peers.contains(&by)),
            _ => self.peers.contains(&(by, owner)),
        };
        if by.is_some_and(|by| by != owner && !is_open(by)) {
            flag(format_args!("{start:#x} is used by a peer that has no access"));
        }
        vec![Touch { addresses: start..start + bytes, physical: start..start + bytes, writes }]
    }
}

/// Pageable memory is read at once, and a copy to it is waited for.
///
/// # Safety
/// Both ranges are valid for as long as CUDA asks.
unsafe fn copy(to: u64, from: u64, bytes: u64, stream: u64, waits: bool) -> Outcome {
    let mut state = state();
    let id = state.stream(stream)?;
    let mut touches = state.touches(to, bytes, true, None);
    touches.extend(state.touches(from, bytes, false, None));
    let waits = waits || state.kind_at(to).is_none();
    // SAFETY: the caller's contract.
    let clock = unsafe {
        let action = match state.kind_at(from) {
            None if state.work.is_late && !waits && bytes > 0 => Action::Write {
                to,
                data: std::slice::from_raw_parts(from as _, bytes as usize).to_vec(),
            },
            _ => Action::Copy { to, from, bytes },
        };
        state.queue(id, touches, action)
    };
    if waits {
        state.work.finish(&clock);
    }
    Ok(())
}

/// Like a kernel, a fill needs access to what it writes.
///
/// # Safety
/// The action writes these bytes, which are valid for as long as CUDA asks.
unsafe fn fill(to: u64, bytes: u64, stream: u64, action: Action) -> Outcome {
    let mut state = state();
    let id = state.stream(stream)?;
    let context = state.streams.get(id).context;
    let touches = state.touches(to, bytes, true, state.contexts.get(&context).copied());
    // SAFETY: the caller's contract.
    unsafe { state.queue(id, touches, action) };
    Ok(())
}

/// Exports functions whose one call keeps the contract of their namesakes.
macro_rules! unsafe_api {
    ($(fn $($name:ident)|+ ($($arguments:tt)*) $body:block)*) => {
        api! { $(fn $($name)|+ ($($arguments)*) {
            // SAFETY: the caller gives ranges of that length.
            unsafe { $body }
        })* }
    };
}

unsafe_api! {
    fn cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoD_v2(to: u64, from: u64, bytes: u64) {
        copy(to, from, bytes, LEGACY_STREAM, true)
    }
    fn cuMemcpyAsync | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: u64) {
        copy(to, from, bytes, stream, false)
    }
    fn cuMemcpyPeerAsync(to: u64, _to_context: u64, from: u64, _from_context: u64, bytes: u64, stream: u64) {
        copy(to, from, bytes, stream, false)
    }
    fn cuMemsetD8_v2(to: u64, value: u8, count: u64) { fill(to, count, LEGACY_STREAM, Action::FillBytes { to, value, count }) }
    fn cuMemsetD8Async(to: u64, value: u8, count: u64, stream: u64) { fill(to, count, stream, Action::FillBytes { to, value, count }) }
    fn cuMemsetD32_v2(to: u64, value: u32, count: u64) { fill(to, 4 * count, LEGACY_STREAM, Action::FillWords { to, value, count }) }
    fn cuMemsetD32Async(to: u64, value: u32, count: u64, stream: u64) {
        fill(to, 4 * count, stream, Action::FillWords { to, value, count })
    }
    fn cuMemsetD32Async_ptsz(to: u64, value: u32, count: u64, stream: u64) {
        fill(to, 4 * count, per_thread(stream), Action::FillWords { to, value, count })
    }
}
