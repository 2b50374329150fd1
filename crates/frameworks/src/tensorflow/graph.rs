//! Tracing: the line that defines each op, and that makes each variable.

use std::ffi::CStr;

use gpumem_ledger::GraphId;
use gpumem_record::{Origin, PythonFrameId, function_name};
use gpumem_tracker::{self as tracker, Tracker};

use super::autograph;

pub fn new_operation(graph: GraphId, op_type: &str, name: &str) {
    // Nearly always every generated line on the stack has been seen before.
    let attempt = || tracker::enter(|tracker| define(tracker, graph, op_type, name))?;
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
    let stack = tracker.modules.python_stack();
    let mut lines = Vec::new();
    for &id in stack.frames() {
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

pub fn to_function(graph: GraphId, name: &str) {
    tracker::enter(|tracker| {
        let function = tracker.labels.intern(function_name(name).unwrap_or(name));
        let line = tracker.modules.user_line();
        tracker.definitions.finish(graph, function, line);
    });
}

/// The attribute by which an eager op is told the path of the variable that it makes.
pub const VARIABLE_ATTRIBUTE: &CStr = c"debug_name";

pub fn new_variable(path: &str) {
    tracker::enter(|tracker| {
        let line = tracker.modules.user_line();
        tracker.plans.add_variable(path, line);
    });
}
