//! What became of a process that wrote no last record, and whether it was for want of memory.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use gpumem_record::{Failure, Gauge, Holder, Moment, Process, Record, Space, Step, Termination};

use crate::words::{count, duration};

/// A process is near its limit within a tenth of it, or within this if that is under half. Memory
/// can grow by about as much between two saves.
const NEAR_BYTES: u64 = 256 << 20;
/// A process on another machine that was near its limit and has saved nothing for this long is gone.
const SILENCE: Duration = Duration::from_secs(60);
const MAX_HOLDERS: usize = 512;

/// Works out whether an unfinished record's process is gone, and enters a kill as a failure.
pub(crate) fn settle(record: &mut Record) {
    let process = &record.process;
    let saved = Duration::from_nanos(process.saved_unix_ns());
    let is_silent = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > saved + SILENCE);
    let is_near = is_near_limit(record);
    let is_gone = process
        .is_running()
        .map_or(process.identity.is_some() && is_silent && is_near, |runs| !runs);
    record.process.termination = process.termination.or(is_gone.then_some(Termination::Vanished));
    let is_for_memory = match record.process.termination {
        Some(Termination::OomKilled) => true,
        Some(Termination::Vanished | Termination::Killed(_)) => is_near,
        Some(Termination::Stopped(_)) | None => false,
    };
    let on_host = |failure: &Failure| {
        record.callsite(failure.callsite).space == Space::Host && !failure.was_allowed
    };
    if is_for_memory && !record.failures.iter().any(on_host) {
        let kill = as_failure(record);
        record.failures.extend(kill);
    }
}

/// Whether what is free is within a tenth of the limit, or within 256 MiB if that is under half.
pub fn is_nearly_full(used_bytes: u64, limit_bytes: u64) -> bool {
    let near_bytes = (limit_bytes / 10).max(NEAR_BYTES.min(limit_bytes / 2));
    limit_bytes.saturating_sub(used_bytes) <= near_bytes
}

fn is_near_limit(record: &Record) -> bool {
    record.spaces.get(&Space::Host).is_some_and(|host| {
        let used_bytes = host.levels.get(Gauge::Anonymous);
        host.capacity.is_some_and(|capacity| is_nearly_full(used_bytes, capacity.bytes))
            || host.limit.is_some_and(|limit| limit.free_bytes() <= limit.bytes / 10)
    })
}

fn as_failure(record: &Record) -> Option<Failure> {
    let host = record.spaces.get(&Space::Host)?;
    let sites = (0..).zip(&record.callsites).filter(|(_, site)| site.space == Space::Host);
    let mut sites: Vec<_> = sites.collect();
    sites.sort_by_key(|(_, site)| (site.stack.warm_up, Reverse(site.totals.live_bytes)));
    let holders = sites.iter().take(MAX_HOLDERS).filter(|(_, site)| site.totals.live_bytes > 0);
    let steps = record.process.steps.map(|number| Step { number, ..Step::default() });
    Some(Failure {
        callsite: sites.first()?.0,
        bytes: host.levels.get(Gauge::Anonymous),
        moment: Moment { at_ns: record.process.elapsed_ns, steps, is_taping: false },
        count: 1,
        levels: host.levels.clone(),
        holders: holders
            .map(|&(callsite, site)| Holder {
                callsite,
                bytes: site.totals.live_bytes,
                blocks: site.totals.live_blocks,
            })
            .collect(),
        limit: host.limit.filter(|limit| limit.free_bytes() <= limit.bytes / 10),
        is_kill: true,
        ..Failure::default()
    })
}

fn signal_name(signal: i32) -> String {
    let names = [
        (1, "HUP"),
        (2, "INT"),
        (3, "QUIT"),
        (4, "ILL"),
        (6, "ABRT"),
        (7, "BUS"),
        (8, "FPE"),
        (9, "KILL"),
        (11, "SEGV"),
        (15, "TERM"),
    ];
    names
        .iter()
        .find(|(number, _)| *number == signal)
        .map_or(format!("signal {signal}"), |(_, name)| format!("SIG{name}"))
}

/// What happened to a process, as the rest of a sentence that starts with it.
pub(crate) fn phrase(ending: Option<Termination>) -> String {
    match ending {
        Some(Termination::Stopped(signal)) => format!("was ended by {}", signal_name(signal)),
        Some(Termination::Killed(signal)) => format!("was killed by {}", signal_name(signal)),
        Some(Termination::OomKilled) => "was killed by the kernel's OOM killer".into(),
        Some(Termination::Vanished) => "was killed or crashed".into(),
        None => "was still running".into(),
    }
}

/// A sentence on the first process, if it has not ended as usual, and one on each kind of the rest.
pub(crate) fn notes(records: &[&Record]) -> Vec<String> {
    let mut unfinished = records
        .iter()
        .map(|record| &record.process)
        .filter(|process| !process.has_ended)
        .peekable();
    let is_first = |process: &&Process| std::ptr::eq(*process, &records[0].process);
    let first = unfinished.next_if(is_first).and_then(|process| {
        let age = duration(process.elapsed_ns as f64 / 1e9);
        match process.termination {
            Some(Termination::Stopped(_)) => {
                Some(format!("The process {} after {age}.", phrase(process.termination)))
            }
            Some(_) => Some(format!(
                "The process {}; this is its record at {age}.",
                phrase(process.termination)
            )),
            // A failure is reported as it happens.
            None => records[0]
                .failures
                .is_empty()
                .then(|| format!("The process has not ended; this is its record at {age}.")),
        }
    });
    let mut phrases: Vec<_> = unfinished.map(|process| phrase(process.termination)).collect();
    phrases.sort();
    let others = phrases.chunk_by(|a, b| a == b).map(|same| {
        let phrase =
            if same.len() > 1 { same[0].replacen("was", "were", 1) } else { same[0].clone() };
        format!("{} {phrase}.", count(same.len() as f64, "other process"))
    });
    first.into_iter().chain(others).collect()
}
