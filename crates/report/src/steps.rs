//! The program's steps, and where in one a moment falls.

use gpumem_record::{Moment, Record, StepSource};

use crate::blame::Frame;
use crate::site::Site;

/// Where a moment falls in the training loop.
pub(crate) struct Position {
    pub step: u64,
    /// How far through the step's time it is, from 0 to 1, if another step followed.
    pub share: Option<f64>,
    pub pass: Option<&'static str>,
}

pub(crate) fn source(record: &Record) -> Option<StepSource> {
    StepSource::choose(record.process.steps)
}

pub(crate) fn count(record: &Record) -> Option<u64> {
    source(record).map(|source| record.process.steps[source as usize])
}

/// What one step is.
pub(crate) fn unit(source: StepSource) -> &'static str {
    match source {
        StepSource::Keras => "keras-batch",
        StepSource::Gradient => "gradient-tape",
        StepSource::Function => "function-call",
        StepSource::Iterator => "dataset-element",
    }
}

/// `site` is what was being allocated at that moment. `None` is before any step.
pub(crate) fn position(moment: &Moment, site: &Site) -> Option<Position> {
    let step = moment.steps[source(site.record)? as usize];
    let since = |at_ns: u64| at_ns.saturating_sub(step.began_ns) as f64;
    (step.number > 0).then(|| Position {
        step: step.number,
        share: (step.ended_ns > step.began_ns)
            .then(|| (since(moment.at_ns) / since(step.ended_ns)).min(1.0)),
        pass: is_backward(site).then_some("backward").or(moment.is_taping.then_some("forward")),
    })
}

pub(crate) fn is_backward(site: &Site) -> bool {
    let op = site.op().unwrap_or_default();
    let in_gradient =
        |frame| matches!(frame, Frame::Python(frame) if frame.function == "imperative_grad");
    op.contains("gradient_tape/") || op.contains("gradients/") || site.frames().any(in_gradient)
}
