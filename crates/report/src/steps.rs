//! Which of the things that were counted is the program's step.

use gpumem_record::{Moment, Record, StepSource};

use crate::blame::Frame;
use crate::growth::MIN_REPEATS;
use crate::site::Site;

/// Something that happens once in this many repeats of another is not the step.
const RARE: u64 = 50;

/// Where a moment falls in the training loop.
pub(crate) struct Position {
    pub step: u64,
    /// How far through the step's time it is, from 0 to 1, if another step followed.
    pub share: Option<f64>,
    pub pass: Option<&'static str>,
}

pub(crate) fn source(record: &Record) -> Option<StepSource> {
    let [keras, gradients, calls, elements] = record.process.steps;
    // Set-up may call a function or open a tape a few times, whatever the loop does.
    let stands_beside = |own: u64, other: u64| {
        own > 0 && own >= other / RARE && (own >= MIN_REPEATS as u64 || other <= MIN_REPEATS as u64)
    };
    match () {
        _ if stands_beside(gradients, keras.max(calls)) => Some(StepSource::Gradient),
        _ if keras > 0 && keras >= calls / 2 => Some(StepSource::Keras),
        _ if stands_beside(calls, elements) => Some(StepSource::Function),
        _ if elements > 0 => Some(StepSource::Iterator),
        _ => None,
    }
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
