//! What to change, where the evidence for one cause explains most of a finding's bytes.

use gpumem_record::{FrameworkId, KERAS_STEP_FUNCTIONS, Occasion, Shape, Space, Tape, Trace};
use serde::Serialize;

use crate::blame::{Culprit, Frame};
use crate::failure::{Cause, Setting, Shortage};
use crate::finding::{Detail, Finding, Verdict};
use crate::growth::MIN_REPEATS;
use crate::holders::Holding;
use crate::parts::Part;
use crate::purpose::Purpose;
use crate::site::Site;
use crate::step_peak::StepPeak;
use crate::{pipeline, steps};

/// Parts of the names of the functions that make Python's numbers from an array's.
const NUMBER_MAKERS: &[&str] = &["PyFloat_From", "PyLong_From", "tolist", "ToList", "PyList_New"];
const KERAS: &[&str] = &["keras", "tf_keras"];

/// The JSON report has its name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "cure", rename_all = "kebab-case")]
pub(crate) enum Cure<'a> {
    DatasetCache,
    ShuffleBuffer,
    PrefetchBuffer,
    Interleave,
    ReadBuffer,
    ParallelCalls,
    Window,
    PyFunction,
    ModelsInLoop,
    Retracing {
        #[serde(skip)]
        function: &'a str,
        #[serde(skip)]
        count: u64,
    },
    DatasetInLoop,
    OpsInLoop,
    PredictOutputs,
    GradientTape,
    KeptTensors {
        #[serde(skip)]
        holder: Option<&'a str>,
    },
    AutogradGraph {
        #[serde(skip)]
        holder: &'a str,
    },
    GrowingContainer {
        #[serde(skip)]
        holder: &'a str,
    },
    UnboundedCache {
        #[serde(skip)]
        holder: &'a str,
    },
    SeveralHolders,
    CollectGarbage,
    PythonNumbers,
    PreallocatedArray,
    WholeArray,
    SmallerBatch {
        #[serde(skip)]
        largest: Option<u64>,
    },
    MixedPrecision,
    Recompute,
    LighterOptimizer,
    Pool,
    PoolHeadroom,
    MemoryLimit,
    /// That of the framework that reserved the device.
    NoPreallocation {
        #[serde(skip)]
        framework: FrameworkId,
    },
    ExpandableSegments,
    GroupLimit,
    FewerSizes,
    Trim,
    TrimSooner,
    ReleaseThreshold,
}

pub(crate) fn of<'a>(finding: &Finding<'a>) -> Option<Cure<'a>> {
    let rises = matches!(finding.kind, Verdict::Growing);
    match (&finding.detail, finding.part) {
        (Detail::Shortage(shortage), _) => of_shortage(finding, shortage),
        (_, Some(Part::FreedButKept)) => Some(if finding.record.coverage.trimmed_bytes > 0 {
            Cure::TrimSooner
        } else {
            Cure::Trim
        }),
        (_, Some(Part::FreeInPool)) => Some(Cure::ReleaseThreshold),
        _ if finding.kind == Verdict::Inconclusive => None,
        _ if finding.is_resident => Some(Cure::PreallocatedArray),
        _ if rises => of_rise(finding),
        _ => of_most(&finding.sites, 0, of_bulk),
    }
}

fn of_shortage<'a>(finding: &Finding<'a>, shortage: &Shortage<'a>) -> Option<Cure<'a>> {
    let Shortage { failure, requester, .. } = shortage;
    let held = finding.shares.iter().flat_map(|share| share.sites.iter().copied());
    let asked = (!failure.is_kill).then(|| requester.weighing(failure.bytes));
    let (sites, in_step) =
        (Vec::from_iter(held.chain(asked)), steps::position(&failure.moment, requester));
    let of_site = |site: &Site<'a>| {
        let is_requester = std::ptr::eq(site.callsite(), requester.callsite());
        let tensor = if is_requester { shortage.tensor().or(site.tensor()) } else { site.tensor() };
        // A first side of one leaves no batch to shrink.
        let has_batch = tensor.is_some_and(|own| own.shape.len() > 1 && own.shape[0] > 1);
        let is_activation = has_batch && in_step.is_some() && is_forward_op(site);
        of_bulk(site).or(is_activation.then_some(Cure::SmallerBatch { largest: None }))
    };
    let listed_bytes = finding.shares.iter().map(|own| own.bytes).fold(0, u64::saturating_add);
    let unlisted_bytes = shortage.judged_bytes.saturating_sub(listed_bytes);
    let step = shortage.step.as_ref();
    let largest_batch = step.and_then(|step| step.batch?.largest);
    // Only a plan says how much the whole step lacked.
    let lacking = shortage.free_bytes.map(|free| failure.bytes.saturating_sub(free));
    let is_enough = |cure| {
        let savings = step.filter(|own| own.is_compiled).map(StepPeak::savings).unwrap_or_default();
        savings.iter().any(|own| own.cure == cure && lacking.is_some_and(|bytes| own.bytes > bytes))
    };
    let is_first_batch = in_step.as_ref().is_some_and(|own| own.step == 1)
        && step.is_some_and(|own| {
            own.is_lower_bound
                && own.is_mostly_computed()
                && own.batch.is_some_and(|own| own.size > own.replicas)
        });
    let is_users_limit =
        finding.record.spaces.get(&finding.space).and_then(|own| own.tensor_limit_is_users)
            != Some(false);
    let is_held_back = shortage.cause == Cause::NeverClaimed && is_users_limit;
    let by_evidence = || of_most(&sites, unlisted_bytes, of_site);
    match (shortage.cause, shortage.setting) {
        (Cause::Growth, _) if finding.is_resident => Some(Cure::PreallocatedArray),
        (Cause::Growth, _) => of_rise(finding),
        (Cause::OtherFramework, _) => {
            shortage.other.map(|own| Cure::NoPreallocation { framework: own.framework })
        }
        (Cause::Group, _) => Some(Cure::GroupLimit),
        _ if shortage.pool_would_cure() => Some(Cure::Pool),
        _ if is_enough(Cure::WholeArray) => Some(Cure::WholeArray),
        _ if largest_batch > Some(0) => Some(Cure::SmallerBatch { largest: largest_batch }),
        _ if is_enough(Cure::LighterOptimizer) => Some(Cure::LighterOptimizer),
        _ if is_first_batch && !is_held_back => Some(Cure::SmallerBatch { largest: None }),
        // TensorFlow's own limit is not the user's to raise.
        (Cause::NeverClaimed, None) if !is_users_limit => by_evidence(),
        (_, Some(Setting::Headroom)) => Some(Cure::PoolHeadroom),
        _ if by_evidence() == Some(Cure::WholeArray) => Some(Cure::WholeArray),
        (_, Some(Setting::MemoryLimit)) | (Cause::NeverClaimed, _) => Some(Cure::MemoryLimit),
        (Cause::Fragmentation, _) if requester.framework() == FrameworkId::PyTorch => {
            Some(Cure::ExpandableSegments)
        }
        (Cause::Fragmentation, _) => Some(Cure::FewerSizes),
        (Cause::TooLarge, _) => by_evidence(),
    }
}

/// The stacks say what is made, and a search says what keeps it. A cure that the stacks leave no
/// doubt of stands, and the search refines the others.
fn of_rise<'a>(finding: &Finding<'a>) -> Option<Cure<'a>> {
    let by_stacks = of_most(&finding.sites, 0, of_growth);
    let is_open = matches!(by_stacks, None | Some(Cure::KeptTensors { .. } | Cure::GradientTape));
    let holding =
        Holding::of(finding).filter(|own| is_open && own.search.occasion == Occasion::Growth);
    let Some(holding) = holding else { return by_stacks };
    if holding.garbage().is_some() {
        return Some(Cure::CollectGarbage);
    }
    let Some(path) = holding.main_path() else { return by_stacks };
    let holder = path.path.split("  #").next().unwrap_or_default();
    let has_twin = holding.twins(path).next().is_some();
    match (&path.type_name[..], by_stacks) {
        _ if path.is_through_graph => Some(Cure::AutogradGraph { holder }),
        (_, None) if has_twin => Some(Cure::SeveralHolders),
        _ if has_twin => by_stacks,
        ("GradientTape", _) if path.shape == Shape::Single => Some(Cure::GradientTape),
        ("_lru_cache_wrapper", _) => Some(Cure::UnboundedCache { holder }),
        (_, Some(Cure::KeptTensors { .. })) => Some(Cure::KeptTensors { holder: Some(holder) }),
        // A value with no name, such as a comprehension's list, is not there to be emptied.
        _ if holder.ends_with("<temporary>") => by_stacks,
        // A library's own container is not the user's to empty.
        (_, None) if path.is_users && path.length.is_some() && path.shape != Shape::Chain => {
            Some(Cure::GrowingContainer { holder })
        }
        _ => by_stacks,
    }
}

/// The cure of the callsites that make up more than half of the bytes, if one cure has that many.
fn of_most<'a>(
    sites: &[Site<'a>],
    other_bytes: u64,
    cure: impl Fn(&Site<'a>) -> Option<Cure<'a>>,
) -> Option<Cure<'a>> {
    let weighed = sites.iter().filter(|site| site.bytes > 0);
    let cures: Vec<_> = weighed.map(|site| (cure(site), site.bytes as f64)).collect();
    let all_bytes = other_bytes as f64 + cures.iter().map(|own| own.1).sum::<f64>();
    let mut kinds = Vec::new();
    for cure in cures.iter().filter_map(|own| own.0) {
        kinds.extend((!kinds.contains(&cure)).then_some(cure));
    }
    let bytes = |cure| cures.iter().filter(|own| own.0 == Some(cure)).map(|own| own.1).sum::<f64>();
    kinds.into_iter().find(|&cure| 2.0 * bytes(cure) > all_bytes)
}

/// Why a callsite holds much at once.
fn of_bulk<'a>(site: &Site<'a>) -> Option<Cure<'a>> {
    if let Some(stage) = site.kept_by {
        return Some(match pipeline::family(site.record.label(stage.op)) {
            "Cache" => Cure::DatasetCache,
            "Shuffle" => Cure::ShuffleBuffer,
            "Prefetch" => Cure::PrefetchBuffer,
            "Interleave" => Cure::Interleave,
            "Window" | "GroupByWindow" => Cure::Window,
            "Map" | "Batch" => Cure::ParallelCalls,
            _ => Cure::ReadBuffer,
        });
    }
    match site.space {
        Space::Host => site.passes_through(NUMBER_MAKERS).then_some(Cure::PythonNumbers),
        _ => copies_whole_array(site).then_some(Cure::WholeArray),
    }
}

/// Whether it copies an array in order to make a dataset of it.
pub(crate) fn copies_whole_array(site: &Site) -> bool {
    let is_copied_in = site.op() == Some("_EagerConst") || site.is_inside(&["constant_op.py"], &[]);
    is_copied_in && site.is_inside(&["data"], &[])
}

/// Why a callsite holds more and more.
fn of_growth<'a>(site: &Site<'a>) -> Option<Cure<'a>> {
    if site.is_inside(&["script_ops.py"], &[]) && site.kept_by.is_none() && site.made_by.is_none() {
        return Some(Cure::PyFunction);
    }
    match site.purpose() {
        Purpose::FrameworkSetUp => of_set_up(site),
        Purpose::Data if site.stack.tags.kind.is_tensor() => of_tensors(site),
        _ => of_bulk(site),
    }
}

fn of_set_up<'a>(site: &Site<'a>) -> Option<Cure<'a>> {
    let record = site.record;
    let is_here = |line| Frame::Python(&record.python_frames[&line]).culprit() == site.culprit();
    let is_at_line =
        |trace: &&Trace| trace.line.map_or(site.culprit() == Culprit::Unknown, is_here);
    let often = record.traces.iter().filter(|trace| trace.count >= MIN_REPEATS as u64 - 1);
    let traces =
        || often.clone().filter(is_at_line).map(|own| (record.label(own.function), own.count));
    // Keras makes these once for each model that it compiles.
    let is_keras_step =
        |(name, _): (&str, u64)| KERAS_STEP_FUNCTIONS.iter().any(|step| name.starts_with(step));
    if record.graph_extensions.iter().any(|own| is_here(own.line)) {
        return Some(Cure::OpsInLoop);
    }
    if site.builds_model() || traces().any(is_keras_step) && site.is_inside(KERAS, &[]) {
        return builds_models(site).then_some(Cure::ModelsInLoop);
    }
    let (function, count) = traces().max_by_key(|&(_, count)| count)?;
    match function.starts_with("Dataset_") {
        // Keras builds a dataset at each call that is given arrays.
        true => (!site.is_inside(KERAS, &[])).then_some(Cure::DatasetInLoop),
        false => {
            site.is_inside(&["eager", "jax"], &[]).then_some(Cure::Retracing { function, count })
        }
    }
}

/// Whether layers were still being made late in the run. Otherwise one model is being retraced.
fn builds_models(site: &Site) -> bool {
    let record = site.record;
    let is_late = |own: &&gpumem_record::Callsite| {
        let last = own.history.iter().rfind(|point| point.events > 0);
        last.is_some_and(|point| 2 * usize::from(point.period) >= record.periods.len())
    };
    let makes_layer = |id| {
        let frame = &record.python_frames[id];
        frame.function.starts_with("build") && Frame::Python(frame).is_frameworks()
    };
    let mut late = record.callsites.iter().filter(is_late);
    site.builds_model() || late.any(|own| own.stack.python.iter().any(makes_layer))
}

fn of_tensors<'a>(site: &Site<'a>) -> Option<Cure<'a>> {
    if site.is_inside(KERAS, &["predict"]) {
        return site.made_by.is_none().then_some(Cure::PredictOutputs);
    }
    // A copy of an array is no op's result, and a dataset or a graph may be what keeps it.
    if site.is_inside(&["constant_op.py"], &[]) {
        return None;
    }
    let is_one_tape = site.record.process.steps[gpumem_record::StepSource::Gradient as usize] <= 1;
    match site.stack.tags.tape {
        Tape::Reused => Some(Cure::GradientTape),
        Tape::Fresh | Tape::Persistent if is_one_tape => Some(Cure::GradientTape),
        // Either the tensor or the tape is kept.
        Tape::Persistent => None,
        // Keras keeps no tensors of its own accord, but a callback or a metric may.
        _ if site.is_inside(KERAS, &["fit", "evaluate"]) => None,
        Tape::None | Tape::Fresh => Some(Cure::KeptTensors { holder: None }),
    }
}

/// Whether an op made it in the forward pass of a step, from that step's input.
fn is_forward_op(site: &Site) -> bool {
    let is_in_step = site.function().is_some()
        || site.stack.tags.tape != Tape::None
        || site.framework() == FrameworkId::PyTorch && site.op().is_some_and(|op| op.contains('/'));
    is_in_step && site.made_by.is_none() && !site.builds_model() && !steps::is_backward(site)
}
