//! One line for each stack, as flame graph tools read.

use std::collections::BTreeMap;

use gpumem_report::view::Metric;
use gpumem_report::{Report, inert};

pub fn folded(report: &Report, metric: Metric) -> String {
    let stacks = report.stacks();
    // The format has no way to quote its separator.
    let names =
        Vec::from_iter(stacks.calls.iter().map(|call| inert(&call.name()).replace(';', ",")));
    let mut lines = BTreeMap::<_, u64>::new();
    for sample in stacks.samples.iter().filter(|sample| sample.weight(metric) > 0) {
        let frames = Vec::from_iter(sample.calls.iter().map(|&id| names[id as usize].as_str()));
        let bytes = lines.entry(frames.join(";")).or_default();
        *bytes = bytes.saturating_add(sample.weight(metric));
    }
    lines.iter().map(|(stack, bytes)| format!("{stack} {bytes}\n")).collect()
}
