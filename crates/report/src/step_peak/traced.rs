//! What each tensor of a traced step is, judged by its lifetime and by the pass that made it.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_peak::{Buffer, Names, Step, forward_name, outer_scope};
use gpumem_record::{Category, FrameworkId, Plan, StepTrace, Tensor, TracedTensor};

use super::scaling::Rules;
use super::variables::{self, Sizes, aligned};
use crate::site::Site;
use crate::steps;
use crate::subject::Subject;

/// What the tensors of one callsite have in common.
#[derive(Clone, Copy)]
struct Origin<'a> {
    /// A callsite keeps the shape of its largest tensor only.
    largest: Option<&'a Tensor>,
    op: &'a str,
    is_backward: bool,
    is_copied_in: bool,
    builds_model: bool,
    is_compiled: bool,
    category: Option<Category>,
}

pub(crate) struct Traced<'a> {
    pub step: Step<'a>,
    /// XLA ran a part of its passes, in a block that is not opened.
    pub has_compiled_part: bool,
}

impl<'a> Origin<'a> {
    fn of(site: Site<'a>) -> Self {
        let op = site.op().unwrap_or_default();
        Self {
            largest: site.tensor(),
            op,
            is_backward: steps::is_backward(&site),
            is_copied_in: is_transfer(op)
                || op == "_EagerConst"
                || site.made_by.is_some()
                || is_moved_in(op),
            category: site.category(),
            builds_model: site.builds_model(),
            is_compiled: site.is_compiled(),
        }
    }

    fn tensor(&self, bytes: u64) -> Option<&'a Tensor> {
        self.largest.filter(|own| aligned(own.unpadded_bytes()) == aligned(bytes))
    }
}

impl<'a> Traced<'a> {
    /// `batch` is given if it is known otherwise than from the inputs' shapes.
    pub fn new(subject: &Subject<'a>, trace: &StepTrace, batch: Option<u64>) -> Self {
        let callsites = BTreeSet::from_iter(trace.tensors.iter().map(|own| own.callsite));
        let origin = |index: u32| (index, Origin::of(subject.sites[index as usize]));
        let mut origins = BTreeMap::from_iter(callsites.into_iter().map(origin));
        let mut failures = subject.record.failures.iter();
        let failure = failures.find(|own| Some(own.moment.at_ns) == trace.refused_ns);
        if let Some(failure) = failure {
            origins.entry(failure.callsite).and_modify(|own| own.largest = failure.tensor.as_ref());
        }
        let tensors =
            Vec::from_iter(trace.tensors.iter().map(|own| (own, &origins[&own.callsite])));

        let known = tensors.iter().filter(|own| own.1.category == Some(Category::Weights));
        let variables = &subject.record.variables;
        let weights = Sizes::new(variables).with(known.map(|own| own.0));
        let mut categories = by_pass(&tensors, &weights);
        let lasting = tensors.iter().enumerate().filter(|(_, (own, origin))| {
            let is_kept = trace.is_finished && !origin.is_backward || origin.builds_model;
            own.born == 0 || own.died.is_none() && is_kept
        });
        variables::mark(
            variables,
            lasting.map(|(index, own)| (index, own.0.bytes)),
            &mut categories,
        );
        mark_reductions(&weights, &tensors, &mut categories);
        let all = |category| {
            let judged = trace.tensors.iter().zip(&categories);
            judged.filter(move |own| *own.1 == category).map(|own| own.0)
        };
        let batch = batch.or_else(|| batch_of(all(Category::Inputs), all(Category::Activations)));
        let computed = all(Category::Activations).filter(|own| !weights.has_shape_of(own));
        let batch = batch.or_else(|| batch_without_inputs(computed));

        let rules =
            Rules::new(all(Category::Activations), batch, &weights, !trace.slabs.is_empty());

        // Moments are numbered afresh, so that a replay takes no more room than there are tensors.
        let moment = |time: u32| trace.tensors.partition_point(|own| own.born < time);
        let buffer = |(&(own, origin), category): (&(&TracedTensor, &Origin<'a>), Category)| {
            let tensor = origin.tensor(own.bytes);
            let end = own.died.and_then(|died| died.checked_add(1));
            Buffer {
                op_name: origin.op,
                dtype: tensor.and_then(Tensor::known_dtype_name).unwrap_or_default(),
                shape: tensor.map_or(&[], |own| &own.shape),
                bytes: own.bytes,
                category,
                scaling: rules.of(own, category),
                // A refusal is the moment to explain, though an earlier one may have been fuller.
                life: match end {
                    Some(_) if trace.refused_ns.is_some() => moment(own.born)..moment(own.born),
                    _ => moment(own.born)..end.map_or(tensors.len() + 1, moment),
                },
                repeats: None,
                place: own.place,
            }
        };
        Self {
            has_compiled_part: has_compiled_part(&tensors),
            step: Step {
                has_gradients: categories.contains(&Category::Gradients),
                buffers: tensors.iter().zip(categories).map(buffer).collect(),
                batch,
                ..Step::default()
            },
        }
    }

    pub fn summarise(&self, subject: &Subject) -> Plan {
        with_names(subject, |names| self.step.summarise(names))
    }

    /// The layer of each tensor.
    pub fn layers(&self, subject: &Subject) -> Vec<Option<&'a str>> {
        with_names(subject, |names| self.step.layers(names))
    }
}

fn with_names<T>(subject: &Subject, read: impl FnOnce(&Names) -> T) -> T {
    let defined = subject.sites.iter().filter_map(|site| {
        let line = match site.framework() {
            FrameworkId::PyTorch => site.stack.tags.forward_line.or_else(|| site.users_line()),
            _ => site.definition.filter(|_| !site.definition_is_inferred)?.lines.first().copied(),
        };
        Some((site.at_peak_bytes, site.op()?, line?))
    });
    // Of the lines that run ops of one name, the heaviest comes last and stands.
    let mut defined = Vec::from_iter(defined);
    defined.sort_by_key(|own| own.0);
    let lines = BTreeMap::from_iter(defined.into_iter().map(|own| (own.1, own.2)));
    let definition = &|op: &str| lines.get(op).copied();
    read(&Names { scopes: &subject.record.scopes, definition })
}

/// Whether an op of a graph brings a tensor from another device.
fn is_transfer(op: &str) -> bool {
    op.contains("Recv") || op.contains("IteratorGetNext")
}

/// Whether it is PyTorch's `to` or `cuda`, outside any module.
fn is_moved_in(op: &str) -> bool {
    op.starts_with("to_") || op == "_to_copy"
}

/// Keras 2 compiles its optimizer's updates by themselves. Those come after a gradient, and do not count.
fn has_compiled_part(tensors: &[(&TracedTensor, &Origin)]) -> bool {
    let mut new = tensors.iter().filter(|(own, _)| own.born > 0).map(|own| own.1);
    new.clone().take_while(|own| !own.is_backward).any(|own| own.is_compiled)
        || new.any(|own| own.is_compiled && own.is_backward)
}

/// What is no gradient is an activation, unless it looks like the optimizer's: as large as a weight, later
/// than a gradient, and not from the model's ops. An op's second tensor is scratch space if it is gone before the next one comes.
fn by_pass(tensors: &[(&TracedTensor, &Origin)], weights: &Sizes) -> Vec<Category> {
    let gradients = || tensors.iter().filter(|(own, origin)| own.born > 0 && origin.is_backward);
    let backward_from = gradients().next().map_or(u32::MAX, |(own, _)| own.born);
    let model_scopes =
        BTreeSet::from_iter(gradients().filter_map(|own| forward_name(own.1.op)).map(outer_scope));
    // Beside a compiled step, nothing tells its inputs and results from activations.
    let has_passes = backward_from < u32::MAX || !has_compiled_part(tensors);
    let category = |(index, &(own, origin)): (usize, &(&TracedTensor, &Origin))| {
        let follows_own_op = index.checked_sub(1).is_some_and(|before| {
            let (before, maker) = tensors[before];
            own.born.checked_sub(1) == Some(before.born) && maker.op == origin.op
        });
        let is_models = origin.op.contains('/') && model_scopes.contains(outer_scope(origin.op));
        origin.category.unwrap_or_else(|| match () {
            _ if origin.is_copied_in => Category::Inputs,
            _ if !has_passes || origin.is_compiled || origin.op.is_empty() => Category::Other,
            _ if own.is_optional => Category::Workspace,
            _ if own.born > 0 && own.died == Some(own.born) && follows_own_op => {
                Category::Workspace
            }
            _ if origin.is_backward => Category::Gradients,
            _ if own.born > 0
                && (own.born < backward_from || is_models || !weights.has_size_of(own)) =>
            {
                Category::Activations
            }
            _ => Category::Other,
        })
    };
    tensors.iter().enumerate().map(category).collect()
}

/// A replica's gradients reach another device as its inputs do, but have the shapes of weights.
fn mark_reductions(
    weights: &Sizes,
    tensors: &[(&TracedTensor, &Origin)],
    categories: &mut [Category],
) {
    let transfers = tensors
        .iter()
        .zip(categories)
        .filter(|(own, category)| is_transfer(own.1.op) && **category == Category::Inputs);
    let (reductions, inputs): (Vec<_>, Vec<_>) =
        transfers.partition(|((own, _), _)| weights.has_shape_of(own));
    // A batch may have a weight's shape too, and then nothing else of any size comes in.
    let is_batch =
        |own: &TracedTensor| own.first_side.is_some_and(|side| own.bytes > 8 * u64::from(side));
    if inputs.iter().any(|((own, _), _)| is_batch(own)) {
        reductions.into_iter().for_each(|(_, category)| *category = Category::Gradients);
    }
}

/// The first side of the largest input that comes and goes with the steps. An op on the host may have
/// flattened that, so a side that divides it is preferred if an input and an activation both have it.
fn batch_of<'a>(
    inputs: impl Iterator<Item = &'a TracedTensor> + Clone,
    activations: impl Iterator<Item = &'a TracedTensor>,
) -> Option<u64> {
    let inputs = inputs.filter(|own| own.is_passing());
    let largest =
        inputs.clone().max_by_key(|own| own.bytes)?.first_side.filter(|&side| side > 0)?;
    let computed = BTreeSet::from_iter(activations.filter_map(|own| own.first_side));
    let is_batch =
        |side: &u32| *side > 1 && largest.is_multiple_of(*side) && computed.contains(side);
    Some(inputs.filter_map(|own| own.first_side).filter(is_batch).min().unwrap_or(largest).into())
}

/// Tokens may stay on the host. The first side of the first activation is then the batch, if nearly
/// all that follows has a multiple of it.
fn batch_without_inputs<'a>(activations: impl Iterator<Item = &'a TracedTensor>) -> Option<u64> {
    let sides =
        Vec::from_iter(activations.filter_map(|own| Some((own.first_side?, own.bytes as f64))));
    let batch = sides.first().map(|own| own.0).filter(|&side| side > 1)?;
    let bytes = |batch: u32| {
        sides.iter().filter(|own| own.0.is_multiple_of(batch)).map(|own| own.1).sum::<f64>()
    };
    (bytes(batch) >= 0.9 * bytes(1)).then_some(batch.into())
}
