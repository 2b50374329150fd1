//! The life of each tensor of the step that made a device's peak.

use gpumem_record::{Category, Space};

use crate::finding::Detail;
use crate::lines::Line;
use crate::step_peak::{Traced, trace_of};
use crate::{Report, Verdict};

/// Time is counted in the step's allocations.
pub struct StepTensors<'a> {
    pub tensors: Vec<StepTensor<'a>>,
    /// The step ends with a tensor that was refused, which is counted as if it had been served.
    pub was_refused: bool,
}

pub struct StepTensor<'a> {
    pub bytes: u64,
    /// Zero is before the step. It is live at both of these.
    pub born: u32,
    /// `None` if it outlived the step.
    pub died: Option<u32>,
    pub category: Category,
    pub layer: Option<&'a str>,
    /// As [`Line::name`] gives it.
    pub line: String,
    pub op: &'a str,
    /// Such as `float32[256,4096]`.
    pub shape: Option<String>,
}

impl<'a> Report<'a> {
    /// `None` if the record has only the peak of that space's step: a compiler planned it, or it had
    /// too many tensors.
    pub fn step_tensors(&self, space: Space) -> Option<StepTensors<'a>> {
        let step = self.step_peaks().iter().find(|own| own.space == space && !own.is_compiled)?;
        let is_failure = |kind, its| kind == Verdict::OutOfMemory && its == space;
        let failure = self.findings.iter().find(|own| is_failure(own.kind, own.space));
        let refused_ns = failure.and_then(|own| match &own.detail {
            Detail::Shortage(shortage) => Some(shortage.failure.moment.at_ns),
            _ => None,
        });
        let trace = trace_of(step.record, space, refused_ns).filter(|own| own.is_whole)?;
        let subject = self.subject_of(step.record)?;
        let traced = Traced::new(subject, trace, None);
        let all = trace.tensors.iter().zip(&traced.step.buffers).zip(traced.layers(subject));
        let tensors = all.map(|((own, buffer), layer)| {
            let sides = Vec::from_iter(buffer.shape.iter().map(u64::to_string)).join(",");
            StepTensor {
                bytes: own.bytes,
                born: own.born,
                died: own.died,
                category: buffer.category,
                layer,
                line: Line::of(&subject.sites[own.callsite as usize]).name(),
                op: buffer.op_name,
                shape: (!buffer.dtype.is_empty()).then(|| format!("{}[{sides}]", buffer.dtype)),
            }
        });
        Some(StepTensors { tensors: tensors.collect(), was_refused: refused_ns.is_some() })
    }
}
