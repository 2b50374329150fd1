//! Replays allocation traces on the pool and on TensorFlow's own allocator.
//!
//! Usage: replay BFC_LIBRARY FOLDER... `make bench-pool` builds the library and records traces.

mod allocators;
mod trace;

use std::path::PathBuf;
use std::time::Instant;

use allocators::{Allocator, Ours, PAGE_BYTES, TensorFlow};
use trace::{Event, Trace};

const MIB: f64 = (1 << 20) as f64;
const ROUNDS: usize = 15;
/// Each round replays a trace until it has made this many allocations.
const ROUND_BLOCKS: usize = 50_000;
/// A trace without steps is taken as one step, and repeated this often.
const REPEATS: usize = 12;

/// Replays a trace and frees what it leaves. Returns whether every request was served.
fn replay<A: Allocator>(trace: &Trace, allocator: &mut A, mut at_step: impl FnMut(&A)) -> bool {
    let mut addresses = vec![None; trace.blocks];
    for event in &trace.events {
        match *event {
            Event::Allocate { block, bytes } => match allocator.allocate(bytes) {
                None => return false,
                address => addresses[block] = address,
            },
            Event::Free { block } => {
                addresses[block].take().into_iter().for_each(|at| allocator.free(at))
            }
            Event::Step => at_step(allocator),
        }
    }
    addresses.into_iter().flatten().for_each(|address| allocator.free(address));
    true
}

/// Peak live bytes as a percentage of the smallest device that fits, found by bisection.
fn efficiency<A: Allocator>(trace: &Trace, open: impl Fn(u64) -> A) -> f64 {
    let (mut fails, mut fits) =
        ((trace.peak_bytes - 1) / PAGE_BYTES, 3 * trace.peak_bytes / PAGE_BYTES + 2);
    while fits - fails > 1 {
        let pages = fails.midpoint(fits);
        *if replay(trace, &mut open(pages * PAGE_BYTES), |_| {}) {
            &mut fits
        } else {
            &mut fails
        } = pages;
    }
    100.0 * trace.peak_bytes as f64 / (fits * PAGE_BYTES) as f64
}

/// Driver calls and waits a step over the second half of a run, and its reserve over its peak.
fn calls_per_step(trace: &Trace, device_bytes: u64) -> String {
    let (mut ours, mut marks) = (Ours::new(device_bytes), Vec::new());
    let has_steps = trace.events.iter().any(|event| matches!(event, Event::Step));
    for _ in 0..if has_steps { 1 } else { REPEATS } {
        if !replay(trace, &mut ours, |ours| marks.push([ours.device.calls, ours.device.waits])) {
            return format!("{:>22}", "does not fit");
        }
        marks.extend((!has_steps).then_some([ours.device.calls, ours.device.waits]));
    }
    let late = &marks[marks.len() / 2..];
    let [calls, waits] =
        [0, 1].map(|at| (late[late.len() - 1][at] - late[0][at]) as f64 / (late.len() - 1) as f64);
    let reserve = ours.pool.lock().unwrap().reserved_bytes() as f64 / trace.peak_bytes as f64;
    format!("{calls:>9.1}{waits:>6.1}{reserve:>7.2}")
}

fn pair_ns(trace: &Trace, allocator: &mut impl Allocator) -> f64 {
    let (began, repeats) = (Instant::now(), ROUND_BLOCKS.div_ceil(trace.blocks));
    (0..repeats).for_each(|_| assert!(replay(trace, allocator, |_| {})));
    began.elapsed().as_nanos() as f64 / (repeats * trace.blocks) as f64
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The two take turns, on a device with room to spare.
fn timings(trace: &Trace, tensorflow: TensorFlow) -> String {
    let (mut ours, mut theirs) =
        (Ours::new(3 * trace.peak_bytes), tensorflow.with_slab(3 * trace.peak_bytes));
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| (pair_ns(trace, &mut ours), pair_ns(trace, &mut theirs))).collect();
    let of = |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure));
    format!("{:>6.0}{:>6.0}{:>7.2}", of(|r| r.0), of(|r| r.1), of(|r| r.0 / r.1))
}

fn main() {
    let mut paths = std::env::args().skip(1).filter(|word| word != "--bench").map(PathBuf::from);
    let library = paths.next().expect("usage: replay BFC_LIBRARY FOLDER...");
    let tensorflow = TensorFlow::load(&library).expect("the first argument is the BFC library");
    println!(
        "{:30}{:>14}{:>19}{:>22}{:>22}",
        "", "% of device", "ns a pair", "a step, with room", "a step, 10% spare"
    );
    let per_step = format!("{:>9}{:>6}{:>7}", "calls", "waits", "x peak");
    println!(
        "{:22}{:>8}{:>7}{:>7}{:>6}{:>6}{:>7}{per_step}{per_step}",
        "trace", "peak MiB", "pool", "BFC", "pool", "BFC", "ratio"
    );
    for folder in paths {
        let files =
            std::fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
        let mut traces: Vec<_> =
            files.flatten().filter_map(|file| trace::read(&file.path())).collect();
        traces.sort_by(|a, b| a.name.cmp(&b.name));
        for trace in &traces {
            println!(
                "{:22}{:>8.0}{:>7.1}{:>7.1}{}{}{}",
                trace.name,
                trace.peak_bytes as f64 / MIB,
                efficiency(trace, Ours::new),
                efficiency(trace, |bytes| tensorflow.with_slab(bytes)),
                timings(trace, tensorflow),
                calls_per_step(trace, 3 * trace.peak_bytes),
                calls_per_step(trace, trace.peak_bytes + trace.peak_bytes / 10),
            );
        }
    }
}
