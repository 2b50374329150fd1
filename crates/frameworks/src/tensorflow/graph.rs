//! Tracing: the line that defines each op, and that builds each layer.

use std::ffi::CStr;

use gpumem_ledger::GraphId;
use gpumem_record::{Origin, PythonFrame, PythonFrameId, function_name};
use gpumem_tracker::{self as tracker, Tracker};

use super::autograph;

/// The attributes by which an eager op is told the path and the shape of the variable that it makes.
pub const PATH_ATTRIBUTE: &CStr = c"debug_name";
pub const SHAPE_ATTRIBUTE: &CStr = c"shape";
pub const VARIABLE_OP: &CStr = c"VarHandleOp";
/// Keras 2 runs a layer in a graph of its own, under this function, as a functional model is put together.
const CONNECTS_LAYER: &str = "_infer_output_signature";

pub fn new_operation(graph: GraphId, op_type: &str, name: &str) {
    with_user_lines(|tracker, lines| {
        let line = lines.first().copied();
        tracker.accounts.count_steps(|steps| steps.graph_op_made(line));
        if let Some((scope, _)) = name.split_once('/')
            && is_called_by(tracker, |frame| frame.function == CONNECTS_LAYER)
        {
            tracker.layers.add(scope, line);
        }
        if let Some(op_type) = tracker.labels.intern(op_type) {
            tracker.definitions.add(graph, name, op_type, lines);
        }
    });
}

/// Runs `work` with the user's lines on the stack, innermost first, as the user wrote them.
fn with_user_lines(mut work: impl FnMut(&mut Tracker, &[PythonFrameId])) {
    // Nearly always every generated line on the stack has been seen before.
    let mut attempt =
        || tracker::enter(|tracker| user_lines(tracker).map(|lines| work(tracker, &lines)));
    while let Some(Err(generated)) = attempt() {
        if autograph::map_back(generated).is_none() {
            return;
        }
    }
}

/// The error is a generated line that must be mapped back first.
fn user_lines(tracker: &mut Tracker) -> Result<Vec<PythonFrameId>, PythonFrameId> {
    let (stack, mut lines) = (tracker.modules.python_stack(), Vec::new());
    for &id in stack.frames() {
        match (tracker.modules.python_frames.get(id), tracker.original_lines.get(&id)) {
            (Some((_, Origin::User)), _) => lines.push(id),
            (Some((_, Origin::Generated)), Some(&original)) => lines.extend(original),
            (Some((_, Origin::Generated)), None) => return Err(id),
            _ => {}
        }
    }
    Ok(lines)
}

/// Whether any frame inside the user's innermost one passes a test.
fn is_called_by(tracker: &mut Tracker, test: impl Fn(&PythonFrame) -> bool) -> bool {
    let stack = tracker.modules.python_stack();
    let frames = stack.frames().iter().filter_map(|&id| tracker.modules.python_frames.get(id));
    frames.take_while(|(_, origin)| *origin != Origin::User).any(|(frame, _)| test(frame))
}

pub fn to_function(graph: GraphId, name: &str) {
    tracker::enter(|tracker| {
        let function = tracker.labels.intern(function_name(name).unwrap_or(name));
        let line = tracker.modules.user_line();
        tracker.definitions.finish(graph, function, line);
    });
}

/// `path` is a variable's, such as `attention/query/kernel`. An optimizer's has its weight's path in it.
pub fn name_variable(path: &str) {
    with_user_lines(|tracker, lines| {
        if !is_called_by(tracker, is_optimizers) {
            let scopes = path.trim_end_matches('/').rsplit('/').skip(1);
            scopes.for_each(|scope| tracker.layers.add(scope, lines.first().copied()));
        }
    });
}

pub fn new_variable(shape: &[u64]) {
    tracker::enter(|tracker| {
        let is_state = is_called_by(tracker, is_optimizers);
        tracker.layers.add_variable(shape, is_state);
    });
}

fn is_optimizers(frame: &PythonFrame) -> bool {
    frame.file.name().ends_with(b"optimizer.py") || frame.file.name().starts_with(b"optimizer")
}
