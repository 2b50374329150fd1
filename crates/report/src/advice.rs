//! One line of advice for a finding, where the evidence points to a known cause.

use gpumem_record::{KERAS_STEP_FUNCTIONS, Space, Trace};

use crate::blame::{Culprit, Frame};
use crate::failure::{Cause, Setting};
use crate::finding::{Detail, Finding, Verdict};
use crate::parts::Part;
use crate::site::Site;
use crate::{pipeline, words};

/// A function that is traced this often from one line is being retraced.
const MANY_TRACES: u64 = 8;
/// Parts of the names of the functions that make Python's numbers from an array's.
const NUMBER_MAKERS: &[&str] = &["PyFloat_From", "PyLong_From", "tolist", "ToList", "PyList_New"];
const RAISE_LIMIT: &str =
    "Raise memory_limit in tf.config.set_logical_device_configuration, or shrink the batch.";

pub(crate) fn on(finding: &Finding) -> Option<String> {
    let line = match (&finding.detail, finding.part) {
        (Detail::Shortage(shortage), _) => match shortage.cause {
            Cause::Growth => return on_site(finding),
            _ if shortage.pool_would_fit() == Some(true) => "Set GPUMEM_POOL=on.",
            _ if shortage.setting == Some(Setting::Headroom) => {
                "Lower GPUMEM_POOL_HEADROOM, or shrink the batch."
            }
            _ if shortage.setting == Some(Setting::MemoryLimit) => RAISE_LIMIT,
            Cause::Fragmentation if finding.record.coverage.pool_is_on => {
                "Use fewer sizes (pad or bucket)."
            }
            Cause::Fragmentation => {
                "Use fewer sizes (pad or bucket), or set TF_GPU_ALLOCATOR=cuda_malloc_async."
            }
            Cause::NeverClaimed => RAISE_LIMIT,
            Cause::TooLarge if finding.site()?.stack.tags.kind.is_tensor() => {
                "Shrink the batch, or this tensor."
            }
            Cause::TooLarge => return on_site(finding),
        },
        (_, Some(Part::FreedButKept)) if finding.record.coverage.trimmed_bytes > 0 => {
            "GPUMEM_TRIM did not keep up. Free less at a time, or call malloc_trim(0) afterwards."
        }
        (_, Some(Part::FreedButKept)) => {
            "glibc keeps these freed pages. Set GPUMEM_TRIM=on, or call malloc_trim(0)."
        }
        (_, Some(Part::FreeInPool)) => {
            "The pool keeps its peak. Trim it (cuMemPoolTrimTo), or lower its release threshold."
        }
        (_, Some(Part::Driver)) => {
            "Look for CUDA modules, graphs or contexts that are made again and again."
        }
        (_, Some(Part::Files)) => {
            "The kernel can drop pages of mapped files, but not those of shared memory."
        }
        _ => return on_site(finding),
    };
    Some(line.into())
}

fn on_site(finding: &Finding) -> Option<String> {
    let (site, record) = (finding.site()?, finding.record);
    let rises = finding.kind != Verdict::Spike && finding.kind != Verdict::Leaked;
    let is_tensor = site.stack.tags.kind.is_tensor();
    let stage = site.kept_by.map(|stage| pipeline::family(record.label(stage.op)));
    let often = || record.traces.iter().filter(|trace| rises && trace.count >= MANY_TRACES);
    let is_keras = |trace: &&Trace| KERAS_STEP_FUNCTIONS.contains(&record.label(trace.function));
    let at_line = |trace: &&Trace| {
        trace
            .line
            .map_or(Culprit::Unknown, |id| Frame::Python(&record.python_frames[&id]).culprit())
            == site.culprit()
    };
    let builds_models = often().any(|trace| is_keras(&trace)) && mostly(finding, &["keras"], &[])
        || rises && mostly(finding, &["keras"], &["__init__", "build", "build_wrapper", "compile"]);
    let line = match (stage, often().filter(at_line).max_by_key(|trace| trace.count)) {
        (Some("Cache"), _) => {
            "cache() keeps the whole epoch. Cache before decoding, or in a file: cache(\"path\")."
        }
        (Some("Shuffle"), _) => {
            "The shuffle buffer holds whole elements. Shuffle before decoding, or shrink it."
        }
        (Some(_), _) => "The prefetch buffer holds whole elements. Give it a small fixed size.",
        _ if rises && mostly(finding, &["script_ops.py"], &[]) => {
            "Each tf.py_function keeps its function alive. Make it once, inside one tf.function."
        }
        _ if builds_models => {
            "Models are built in a loop. Build one and reset its weights, or use a process for each."
        }
        (_, Some(trace)) if finding.space == Space::Host && !is_tensor => {
            let name = words::fit(record.label(trace.function), 24);
            let cure = match name.starts_with("Dataset_") {
                true => "Build the dataset once, outside the loop.",
                false => "Define it once, and pass tensors of one shape.",
            };
            return Some(format!(
                "{name} was traced {}. {cure}",
                words::count(trace.count as f64, "time")
            ));
        }
        _ if rises && is_tensor => {
            "These tensors are kept. Keep float(x), or a running total, instead of the tensor."
        }
        _ if site.space == Space::Host && finding.sites.iter().take(1).any(makes_numbers) => {
            "A Python number takes 32 bytes in a list. Keep the array, or use tobytes()."
        }
        _ => return None,
    };
    Some(line.into())
}

fn makes_numbers(site: &Site) -> bool {
    site.passes_through(NUMBER_MAKERS)
}

/// Whether most of a finding's bytes were allocated inside a file or folder of one of these names,
/// and in one of these functions if any is given.
fn mostly(finding: &Finding, names: &[&str], functions: &[&str]) -> bool {
    let matches = |frame: Frame| {
        matches!(frame, Frame::Python(python) if !frame.is_users()
            && python.file.as_path().iter().any(|name| names.iter().any(|wanted| name == *wanted))
            && (functions.is_empty() || functions.contains(&python.function.as_str())))
    };
    let signed = |site: &Site| {
        site.held_bytes() as f64 * if site.frames().any(matches) { 1.0 } else { -1.0 }
    };
    finding.sites.iter().map(signed).sum::<f64>() > 0.0
}
