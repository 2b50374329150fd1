//! What was not looked at, and what limits the report.

use gpumem_record::Coverage;
use gpumem_record::store::Run;

use crate::words;

pub(crate) fn about(run: &Run) -> Vec<String> {
    let coverages = || run.records.iter().map(|record| &record.coverage);
    let any = |test: fn(&Coverage) -> bool| coverages().any(test);
    let total = |count: fn(&Coverage) -> u64| coverages().map(count).fold(0, u64::saturating_add);
    let mut notes = Vec::new();
    if !any(|seen| seen.host_tracked) {
        notes.push("The host was not tracked (GPUMEM_TRACK).".into());
    }
    if !any(|seen| seen.device_tracked) {
        notes.push("Devices were not tracked (GPUMEM_TRACK).".into());
    } else if !any(|seen| seen.cuda_seen) {
        notes.push("No CUDA calls seen.".into());
    }
    if let calls @ 1.. = total(|seen| seen.graph_calls) {
        notes.push(format!(
            "CUDA graph memory is not itemised: {} made under capture or as nodes.",
            words::count(calls as f64, "allocation")
        ));
    }
    if let stacks @ 1.. = total(|seen| seen.shortened_stacks) {
        notes.push(format!(
            "A table was full, so stacks were shortened for {}.",
            words::count(stacks as f64, "allocation")
        ));
    }
    for gap in coverages().flat_map(|seen| &seen.gaps) {
        if !notes.contains(gap) {
            notes.push(gap.clone());
        }
    }
    notes.extend(run.unreadable.iter().map(|error| format!("Left out: {error}.")));
    notes
}
