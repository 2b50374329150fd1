//! Tracing: the line that defines each op.

use std::ffi::{CStr, c_char};

use gpumem_ledger::GraphId;
use gpumem_record::{Origin, PythonFrameId, function_name};

use super::autograph;
use crate::tracker::{self, Tracker};

/// # Safety
/// `op_type` and `name` are C strings or null.
pub unsafe fn new_operation(graph: usize, op_type: *const c_char, name: *const c_char) {
    // SAFETY: the caller's contract.
    let Some((op_type, name)) = (unsafe { text(op_type).zip(text(name)) }) else { return };
    // Nearly always every generated line on the stack has been seen before.
    let attempt = || tracker::enter(|tracker| define(tracker, GraphId(graph), op_type, name))?;
    while let Some(generated) = attempt() {
        if autograph::map_back(generated).is_none() {
            return;
        }
    }
}

/// Enters an op's definition, or else returns a generated line that must be mapped back first.
fn define(
    tracker: &mut Tracker,
    graph: GraphId,
    op_type: &str,
    name: &str,
) -> Option<PythonFrameId> {
    let frames = tracker.modules.walk_own(&[]).frames().to_vec();
    let mut lines = Vec::new();
    for id in frames {
        match (tracker.modules.python_frames.get(id), tracker.original_lines.get(&id)) {
            (Some((_, Origin::User)), _) => lines.push(id),
            (Some((_, Origin::Generated)), Some(&original)) => lines.extend(original),
            (Some((_, Origin::Generated)), None) => return Some(id),
            _ => {}
        }
    }
    tracker.accounts.count_steps(|steps| steps.graph_op_made(lines.first().copied()));
    let op_type = tracker.labels.intern(op_type)?;
    tracker.definitions.add(graph, name, op_type, &lines);
    None
}

/// # Safety
/// `name` is a C string or null.
pub unsafe fn to_function(graph: usize, name: *const c_char) {
    // SAFETY: the caller's contract.
    let Some(name) = (unsafe { text(name) }) else { return };
    tracker::enter(|tracker| {
        let function = tracker.labels.intern(function_name(name).unwrap_or(name));
        let line = tracker.modules.walk_own(&[]).user_line();
        tracker.definitions.finish(GraphId(graph), function, line);
    });
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok())?
}
