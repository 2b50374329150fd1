//! The report for programs. docs/report-json.md describes every field.

use gpumem_record::Space;
use serde_json::{Value, json};

use crate::Report;
use crate::blame::Frame;
use crate::finding::{Finding, error_bytes};

const SCHEMA: u32 = 1;

impl Report<'_> {
    pub fn to_json(&self) -> String {
        let spaces = self.spaces.iter().map(|(&space, figures)| {
            let totals = &figures.totals;
            let fields = json!({
                "live_bytes": totals.live_bytes,
                "live_error_bytes": whole(error_bytes(totals.live_variance)),
                "peak_live_bytes": totals.peak_bytes,
                "peak_error_bytes": whole(error_bytes(totals.peak_variance)),
                "total_bytes": totals.total_bytes,
                "live_blocks": whole(totals.live_blocks),
                "total_blocks": whole(totals.total_blocks),
                "reserved_bytes": figures.reserved_bytes,
                "peak_reserved_bytes": figures.peak_reserved_bytes,
            });
            in_space(space, fields)
        });
        let processes = self.records.iter().map(|record| {
            json!({
                "pid": record.process.pid,
                "name": record.process.name,
                "seconds": record.process.elapsed_ns as f64 / 1e9,
                "python": record.coverage.python,
                "sample_bytes": record.coverage.sample_bytes,
            })
        });
        let report = json!({
            "schema": SCHEMA,
            "verdict": self.verdict,
            "findings": Value::from_iter(self.findings.iter().map(finding)),
            "spaces": Value::from_iter(spaces),
            "processes": Value::from_iter(processes),
            "notes": self.notes,
        });
        format!("{report:#}\n")
    }
}

fn finding(finding: &Finding) -> Value {
    let blamed = finding.blamed();
    let location = blamed.filter(|frame| frame.is_users() && frame.place().is_some());
    let fields = json!({
        "kind": finding.kind,
        "bytes": finding.bytes,
        "estimated": finding.variance > 0.0,
        "error_bytes": whole(error_bytes(finding.variance)),
        "blocks": whole(finding.blocks),
        "bytes_per_minute": finding.bytes_per_minute.map(whole),
        "function": blamed.map(Frame::function),
        "location": location.map(frame),
        "source": location.and_then(|frame| finding.source(frame)),
        "pids": finding.pids,
        "stack": Value::from_iter(finding.frames().map(frame)),
    });
    in_space(finding.space, fields)
}

fn frame(frame: Frame) -> Value {
    let mut fields = json!({
        "function": frame.function(),
        "file": frame.place().map(|(file, _)| file.to_text()),
        "line": frame.place().map(|(_, line)| line),
    });
    if let Some(module) = frame.module() {
        fields["module"] = module.path.to_text().into();
    }
    fields
}

fn in_space(space: Space, mut fields: Value) -> Value {
    let (name, device) = match space {
        Space::Device(device) => ("device", Some(device)),
        Space::Managed(device) => ("managed", Some(device)),
        Space::Pinned => ("pinned", None),
        Space::Host => ("host", None),
    };
    (fields["space"], fields["device"]) = (name.into(), device.into());
    fields
}

fn whole(number: f64) -> u64 {
    number.round() as u64
}
