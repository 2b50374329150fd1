//! What was not looked at, and what limits the report.

use gpumem_record::store::Run;
use gpumem_record::{Coverage, Gauge, NoSearch, Space};

use crate::subject::Subject;
use crate::suppress::Patterns;
use crate::{blame, doubt, growth, processes, slabs, termination, words};

pub(crate) fn about(
    run: &Run,
    subjects: &[Subject],
    missing_ranks: usize,
    patterns: &Patterns,
) -> Vec<String> {
    let coverages = || run.records.iter().map(|record| &record.coverage);
    let any = |test: fn(&Coverage) -> bool| coverages().any(test);
    let total = |count: fn(&Coverage) -> u64| coverages().map(count).fold(0, u64::saturating_add);
    let mut notes =
        termination::notes(&Vec::from_iter(subjects.iter().map(|subject| subject.record)));
    if let Some(status) = subjects.first().and_then(|own| doubt::failed_status(own.record)) {
        notes.push(format!("The process exited with status {status}."));
    }
    if run.left_out > 0 {
        let processes = words::count(run.left_out as f64, "lighter process");
        notes.push(format!("Left out: {processes}, which gpumem report includes."));
    }
    if let missing @ 1.. = missing_ranks {
        notes.push(format!("No record was found for {}.", words::count(missing as f64, "rank")));
    }
    notes.extend(run.earlier.first().map(|folder| {
        let (count, name) = (run.earlier.len(), folder.file_name().unwrap_or_default());
        let runs = words::count(count as f64, "earlier run");
        format!("Ranks were started again. Left out: {runs}, such as {}.", name.display())
    }));
    let outlined = processes::by_rank(&run.outlines).into_keys().flatten();
    if let count @ 1.. = outlined.count() {
        notes.push(format!(
            "For {}, only the totals and any verdict at exit were read.",
            words::count(count as f64, "rank")
        ));
    }
    if !any(|seen| seen.host_tracked) {
        notes.push("The host was not tracked (GPUMEM_TRACK).".into());
    }
    if !any(|seen| seen.device_tracked) {
        notes.push("Devices were not tracked (GPUMEM_TRACK).".into());
    } else if !any(|seen| seen.cuda_seen) {
        notes.push("No CUDA calls seen.".into());
    }
    if run.records.iter().any(|own| own.coverage.python.is_some() && blame::r_caller(own).is_some())
    {
        notes.push("Python was called from R, whose lines gpumem cannot read.".into());
    }
    let mut spaces = run.records.iter().flat_map(|record| record.spaces.values());
    if any(|seen| seen.pool_is_on && seen.cuda_seen) && spaces.all(|usage| usage.pool.is_none()) {
        notes.push("GPUMEM_POOL served nothing. It serves cudaMalloc only if it is all.".into());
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
    if let sites @ 1.. = total(|seen| seen.coarse_callsites) {
        notes.push(format!(
            "To bound the record, it has less detail on {}.",
            words::count(sites as f64, "light callsite")
        ));
    }
    if any(|seen| seen.host_tracked && !seen.retention_is_known) {
        notes.push("What this allocator keeps of freed memory counts as other.".into());
    }
    if let bytes @ 1.. = total(|seen| seen.trimmed_bytes) {
        notes.push(format!("GPUMEM_TRIM gave back {} in all.", words::size(bytes as f64)));
    }
    let passed = run.records.iter().filter(|record| record.process.has_ended).flat_map(|record| {
        let allowed = record.failures.iter().filter(|failure| failure.was_allowed);
        allowed.map(|failure| {
            format!(
                "The run went past {}.",
                words::limit_variable(record.callsite(failure.callsite).space)
            )
        })
    });
    let obstacles =
        coverages().filter_map(|seen| seen.no_search.filter(|&why| why != NoSearch::Off));
    let obstacles = obstacles.map(|why| format!("Holders were not sought: {}.", why.clause()));
    let gaps = coverages().flat_map(|seen| seen.gaps.clone()).chain(obstacles);
    for note in passed.chain(gaps).chain(subjects.iter().flat_map(about_devices)) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    let suppressed = subjects.iter().flat_map(|subject| &subject.suppressed);
    if let sites @ 1.. = suppressed.map(|group| group.sites.len()).sum::<usize>() {
        notes.push(format!("GPUMEM_SUPPRESS left out {}.", words::count(sites as f64, "callsite")));
    }
    let unused: Vec<_> = patterns.unused().map(|pattern| format!("{pattern:?}")).collect();
    if !unused.is_empty() {
        notes.push(format!("No callsite matches {} in GPUMEM_SUPPRESS.", unused.join(", ")));
    }
    if let helpers @ 1.. = run.records.len() - subjects.len() {
        notes.push(format!("Left out: {}.", words::count(helpers as f64, "compiler process")));
    }
    notes.extend(run.unreadable.iter().map(|error| format!("Left out: {error}.")));
    notes
}

/// A figure for the whole device counts its other users too, so it never makes a verdict.
fn about_devices(subject: &Subject) -> Vec<String> {
    let mut notes = Vec::new();
    for (&space, usage) in &subject.record.spaces {
        notes.extend(slabs::notes(subject.record, space));
        if matches!(space, Space::Device(_))
            && subject.record.coverage.devices_were_read
            && usage.history(Gauge::Unseen).is_empty()
        {
            notes.push("NVML gave no figure for this process, so its contexts and modules were not judged.".into());
            let growth = subject.growth(&subject.gauge(space, Gauge::Neighbours));
            let growth = growth.filter(|growth| growth.bytes >= growth::MIN_BYTES);
            notes.extend(growth.map(|growth| {
                let (space, bytes) = (words::space(space), words::size(growth.bytes as f64));
                format!("{space} as a whole gained {bytes} that no hook saw, in this process or another.")
            }));
        }
    }
    notes
}
