//! The figures that the page's script draws.

use std::collections::HashMap;

use gpumem_report::view::{FailureMap, History, LineFigures, StepFigures, Timeline};
use gpumem_report::{Report, inert, space_name};
use serde_json::{Value, json};

use super::{flame, spaces};

/// These bound the page, so that the largest record opens as fast as a small one.
const MAX_TIMELINES: usize = 12;
const MAX_TRACED_STEPS: usize = 2;
const MAX_ROWS: usize = 5000;

pub fn all(report: &Report, lines: &[LineFigures]) -> Value {
    let timelines = report.timelines();
    let is_shared = timelines.iter().any(|own| Some(own.process) != report.process());
    let charts = timelines.iter().take(MAX_TIMELINES).filter_map(|own| {
        let title = if is_shared { own.title() } else { space_name(own.space) };
        Some(timeline(title, own, &report.history(own)?))
    });
    let mut steps = report.step_figures();
    steps.sort_by_key(|own| std::cmp::Reverse(own.bytes));
    let steps = steps.iter().filter_map(|own| tensors(report, own)).take(MAX_TRACED_STEPS);
    let rows = lines.iter().take(MAX_ROWS).map(|own| row(own, report.has_ranks()));
    json!({
        "verdict": report.verdict,
        "ending": spaces::ending(report),
        "processCount": report.process_count(),
        "timelines": Value::from_iter(charts),
        "timelineCount": timelines.len(),
        "steps": Value::from_iter(steps),
        "maps": Value::from_iter(report.failure_maps().iter().map(map)),
        "stacks": flame::tree(&report.stacks()),
        "rows": Value::from_iter(rows),
        "rowCount": lines.len(),
    })
}

fn timeline(title: String, timeline: &Timeline, history: &History) -> Value {
    let readings = history.readings.iter().map(|own| {
        json!({
            "occasion": own.occasion,
            "seconds": own.at_ns as f64 / 1e9,
            "allocations": own.allocations,
            "step": own.step,
            "epoch": own.epoch,
            "live": own.live_bytes,
            "high": own.high_bytes,
        })
    });
    let bands = history.bands.iter().map(|own| {
        json!({ "name": inert(&own.line), "source": own.source.map(inert), "values": own.bytes })
    });
    json!({
        "title": title,
        "space": space_name(timeline.space),
        "isEstimate": history.is_estimate,
        "blamedLevels": history.blamed_levels,
        "readings": Value::from_iter(readings),
        "bands": Value::from_iter(bands),
        "startUp": history.start_up_bytes,
        "levels": history.levels,
        "limits": timeline.limits,
    })
}

/// Tensors that differ only in their size and life share an origin.
fn tensors(report: &Report, step: &StepFigures) -> Option<Value> {
    let traced = report.step_tensors(step.space)?;
    let (mut numbers, mut origins) = (HashMap::new(), Vec::new());
    let tensors = Value::from_iter(traced.tensors.iter().map(|own| {
        let key = (own.category.name(), own.layer, &own.line, own.op, &own.shape);
        let origin = *numbers.entry(key).or_insert_with(|| {
            origins.push(json!({
                "category": own.category.name(),
                "layer": own.layer.map(inert),
                "line": inert(&own.line),
                "op": inert(own.op),
                "shape": own.shape,
            }));
            origins.len() - 1
        });
        json!([own.born, own.died, own.bytes, origin])
    }));
    Some(json!({
        "space": space_name(step.space),
        "bytes": step.bytes,
        "wasRefused": traced.was_refused,
        "categories": step.categories.map(|own| own.0.name()),
        "origins": origins,
        "tensors": tensors,
    }))
}

fn row(line: &LineFigures, has_ranks: bool) -> Value {
    let row = &line.row;
    let mark = if row.is_inferred { " (inferred)" } else { "" };
    json!({
        "growth": row.figures.growth_bytes,
        "atPeak": line.at_peak_bytes,
        "highest": row.figures.peak_bytes,
        "live": row.figures.live_bytes,
        "isEstimate": row.is_estimate,
        "space": space_name(row.line.space),
        "rank": row.rank.filter(|_| has_ranks),
        "line": inert(&row.line.name()) + mark,
        "path": inert(row.path.as_deref().unwrap_or_default()),
        "source": inert(row.source.unwrap_or_default()),
        "op": inert(row.op.unwrap_or_default()),
        "ops": Value::from_iter(line.ops.iter().map(|own| inert(own))),
    })
}

fn map(map: &FailureMap) -> Value {
    let stretches = map.stretches.iter().map(|(own, line)| {
        json!({
            "bytes": own.bytes,
            "free": own.free_bytes,
            "startsSlab": own.starts_slab,
            "line": line.as_deref().map(inert),
        })
    });
    json!({
        "space": space_name(map.space),
        "kind": if map.is_pool { "pool" } else { "slabs" },
        "request": map.request_bytes,
        "largestHole": map.largest_hole_bytes,
        "stretches": Value::from_iter(stretches),
    })
}
