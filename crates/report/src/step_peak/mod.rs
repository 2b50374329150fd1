//! The peak of a step: what it is made of, the largest batch that fits, and what would lower it.

mod batch;
mod devices;
mod savings;
mod scaling;
mod traced;
mod variables;

pub(crate) use batch::Batch;
pub(crate) use devices::Imbalance;
use gpumem_record::{
    Category, FrameworkId, Gauge, Kind, LayerPeak, Plan, Record, Space, StepTrace,
};
pub(crate) use savings::Saving;
pub(crate) use traced::Traced;

use crate::blame::Frame;
use crate::failure::Shortage;
use crate::site::Site;
use crate::subject::Subject;

#[derive(Clone)]
pub(crate) struct StepPeak<'a> {
    pub record: &'a Record,
    pub space: Space,
    pub framework: FrameworkId,
    pub plan: Plan,
    /// Everything that is live in the space at the peak, or would have been.
    pub bytes: u64,
    /// The step failed part of the way through, and nothing says how much more it needed.
    pub is_lower_bound: bool,
    /// The plan is XLA's, and not a summary of the tensors that were seen.
    pub is_compiled: bool,
    pub batch: Option<Batch>,
    /// What copies of whole arrays hold.
    whole_array_bytes: u64,
    /// What the autotuner held at the space's peak, which then came before the step's own.
    autotuned_bytes: u64,
}

impl<'a> StepPeak<'a> {
    pub fn at_failure(subject: &Subject<'a>, shortage: &Shortage<'a>) -> Option<Self> {
        let (record, failure, space) = (subject.record, shortage.failure, shortage.requester.space);
        let is_block = |plan: &&Plan| plan.block_bytes == failure.bytes;
        let plan =
            record.plans.iter().rfind(is_block).filter(|_| matches!(space, Space::Device(_)));
        let (plan, is_compiled) = match plan {
            Some(plan) => (plan.clone(), true),
            None => {
                let trace = trace_of(record, space, Some(failure.moment.at_ns))?;
                (Traced::new(subject, trace, None).summarise(subject), false)
            }
        };
        let held = failure.holders.iter();
        let held = held.map(|own| subject.sites[own.callsite as usize].weighing(own.bytes));
        let mut step = Self {
            record,
            space,
            framework: shortage.requester.framework(),
            plan,
            bytes: failure.levels.get(Gauge::Live).saturating_add(failure.bytes),
            is_lower_bound: !is_compiled,
            is_compiled,
            batch: None,
            whole_array_bytes: savings::whole_array_bytes(held),
            autotuned_bytes: 0,
        };
        step.forget_line(&shortage.requester);
        step.batch = Batch::at_failure(subject, &step, shortage);
        (is_compiled || step.has_model()).then_some(step)
    }

    /// The training step with the highest peak. `batch` is used if the inputs' shapes do not show it.
    pub fn at_peak(subject: &Subject<'a>, space: Space, batch: Option<u64>) -> Option<Self> {
        let record = subject.record;
        let held = subject.sites.iter().filter(|site| site.space == space);
        let held = held.map(|site| site.weighing(site.at_peak_bytes));
        let tensors = held.clone().filter(|site| site.stack.tags.kind.is_tensor());
        let heaviest = tensors.max_by_key(|site| site.bytes);
        let step = |plan, bytes, is_compiled| Self {
            record,
            space,
            framework: heaviest.map_or(FrameworkId::TensorFlow, |site| site.framework()),
            plan,
            bytes,
            is_lower_bound: false,
            is_compiled,
            batch: None,
            whole_array_bytes: savings::whole_array_bytes(held),
            autotuned_bytes: 0,
        };
        if let Some((plan, caller)) = compiled_at_peak(subject, space) {
            let mut step = step(plan.clone(), record.spaces[&space].totals.peak_bytes, true);
            if caller.at_peak_bytes < plan.block_bytes {
                step.autotuned_bytes = autotuned_bytes(subject, space);
            }
            step.bytes = (step.bytes.saturating_sub(step.autotuned_bytes))
                .saturating_add(step.absent_bytes());
            step.forget_line(caller);
            step.batch = Batch::of_compiled(subject, &step);
            return Some(step);
        }
        let trace = trace_of(record, space, None)?;
        let mut traced = Traced::new(subject, trace, None);
        if traced.step.batch.is_none() && batch.is_some() {
            let replicas = devices::replicas(subject, space).unwrap_or(1);
            traced = Traced::new(subject, trace, batch.map(|size| size.div_ceil(replicas)));
        }
        let mut step = step(traced.summarise(subject), trace.peak_bytes, false);
        step.forget_line(&subject.sites[trace.tensors.last()?.callsite as usize]);
        step.batch = Batch::of_traced(subject, &step, &traced, trace);
        let may_train = traced.has_compiled_part && step.bytes_of(Category::Optimizer) > 0;
        (step.plan.has_gradients || may_train).then_some(step)
    }

    /// Whether a space's peak is mostly the autotuner's, or a block that the first step to be compiled
    /// needed too.
    pub fn is_expected(subject: &Subject, space: Space, rise_bytes: u64) -> bool {
        if autotuned_bytes(subject, space) >= rise_bytes / 2 {
            return true;
        }
        let first = subject.record.plans.iter().find(|own| own.has_gradients);
        compiled_at_peak(subject, space).zip(first).is_some_and(|((plan, _), first)| {
            std::ptr::eq(plan, first) && plan.block_bytes >= rise_bytes / 2
        })
    }

    /// What the plan does not account for is `other`.
    pub fn by_category(&self) -> [(Category, u64); 7] {
        let mut parts = Category::ALL.map(|own| (own, self.bytes_of(own)));
        let known = parts.iter().filter(|part| part.0 != Category::Other);
        let known_bytes = known.map(|part| part.1).fold(0, u64::saturating_add);
        parts[Category::Other as usize].1 = self.bytes.saturating_sub(known_bytes);
        parts
    }

    /// Whether most of it is what the two passes compute.
    pub fn is_mostly_computed(&self) -> bool {
        let computed = [Category::Activations, Category::Gradients, Category::Workspace];
        computed.map(|own| self.bytes_of(own)).into_iter().fold(0, u64::saturating_add)
            > self.bytes / 2
    }

    /// The heaviest layer, if the layers are what makes the peak.
    pub fn top_layer(&self) -> Option<&LayerPeak> {
        self.plan.layers.first().filter(|_| self.is_compiled || self.is_mostly_computed())
    }

    pub fn line_of(&self, layer: &LayerPeak) -> Option<Frame<'a>> {
        self.record.python_frames.get(&layer.line?).map(Frame::Python)
    }

    fn bytes_of(&self, category: Category) -> u64 {
        self.plan.bytes_by_category[category as usize]
    }

    /// What the step takes that was not there at the space's peak.
    fn absent_bytes(&self) -> u64 {
        match self.autotuned_bytes {
            0 => 0,
            _ => self.plan.block_bytes.saturating_add(self.plan.result_bytes),
        }
    }

    fn has_model(&self) -> bool {
        self.plan.has_gradients || self.bytes_of(Category::Weights) > 0
    }

    /// Keras traces its ops under the call of `fit`, which is no layer's line.
    fn forget_line(&mut self, caller: &Site) {
        let (record, is_traced) = (self.record, self.framework == FrameworkId::TensorFlow);
        let is_callers = |id: &mut _| {
            is_traced && Frame::Python(&record.python_frames[id]).culprit() == caller.culprit()
        };
        self.plan.layers.iter_mut().for_each(|layer| _ = layer.line.take_if(is_callers));
        self.plan.layers.retain(|layer| !layer.name.is_empty() || layer.line.is_some());
    }
}

pub(crate) fn trace_of(
    record: &Record,
    space: Space,
    refused_ns: Option<u64>,
) -> Option<&StepTrace> {
    let mut traces = record.step_traces.iter();
    traces.find(|own| Space::Device(own.device) == space && own.refused_ns == refused_ns)
}

fn autotuned_bytes(subject: &Subject, space: Space) -> u64 {
    let live = subject.sites.iter().filter(|site| site.space == space && site.at_peak_bytes > 0);
    live.filter(|site| site.stack.tags.kind != Kind::Slab && site.is_autotuners())
        .map(|site| site.at_peak_bytes)
        .fold(0, u64::saturating_add)
}

/// The plan of the training step whose block was live at a device's peak, and what took the block. If
/// the peak was the autotuner's, the block may have been live at any time.
fn compiled_at_peak<'a, 'b>(
    subject: &'b Subject<'a>,
    space: Space,
) -> Option<(&'a Plan, &'b Site<'a>)> {
    let is_autotuners = autotuned_bytes(subject, space) > 0;
    let taker = |plan: &Plan| {
        subject.sites.iter().find(|site| {
            let held_bytes =
                if is_autotuners { site.totals.peak_bytes } else { site.at_peak_bytes };
            let padding = held_bytes.checked_sub(plan.block_bytes);
            site.space == space
                && matches!(space, Space::Device(_))
                && site.stack.tags.kind != Kind::Slab
                && site.stack.tags.function.is_some()
                && padding.is_some_and(|bytes| bytes < batch::MARGIN_BYTES.min(plan.block_bytes))
                && !site.is_autotuners()
        })
    };
    let plans = subject.record.plans.iter().filter(|plan| plan.has_gradients);
    plans.filter_map(|plan| Some((plan, taker(plan)?))).max_by_key(|(plan, _)| plan.block_bytes)
}
