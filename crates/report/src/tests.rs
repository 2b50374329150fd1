//! Each detector, on a made-up history of 100 periods.

use gpumem_record::store::Run;
use gpumem_record::{
    Callsite, Failure, FilePath, Gauge, HeldBy, Holder, Holders, Kind, Moment, Occasion, Peak,
    Period, Point, PythonFrame, PythonFrameId, Record, Search, Space, Stack, Step, Tags, Tape,
    Tensor, Totals, Unnamed, Usage,
};
use serde_json::{Value, json};

use crate::Report;

const MIB: u64 = 1 << 20;
const PERIODS: u16 = 100;
const GPU: Space = Space::Device(0);
const KERAS_FRAME: u32 = 9;

/// A history from the level in MiB at the end of each period.
fn history(level: impl Fn(u64) -> u64) -> Vec<Point> {
    let point = |period: u16| {
        let before = period.checked_sub(1).map_or(0, |before| level(before.into()) * MIB);
        let end_bytes = level(period.into()) * MIB;
        let (low_bytes, high_bytes) = (before.min(end_bytes), before.max(end_bytes));
        Point { period, events: (end_bytes > before).into(), low_bytes, high_bytes, end_bytes }
    };
    (0..PERIODS).map(point).collect()
}

/// A second passes in each period, and `steps` gives the calls of a function so far.
fn record(steps: impl Fn(u64) -> u64) -> Record {
    let mut record = Record::default();
    let period = |at| {
        let (end_ns, steps) = ((at + 1) * 1_000_000_000, [0, 0, steps(at), 0]);
        Period { events: 1, busy_ns: 1_000_000_000, end_ns, steps, epochs: 0 }
    };
    record.periods = (0..PERIODS.into()).map(period).collect();
    (record.process.steps, record.process.has_ended) = (record.periods[99].steps, true);
    (record.process.elapsed_ns, record.coverage.python) = (100_000_000_000, Some("3".into()));
    for line in 1..=KERAS_FRAME {
        let file = if line == KERAS_FRAME { "/site-packages/keras/layer.py" } else { "/train.py" };
        let frame = PythonFrame::new(FilePath(file.into()), "build".into(), line);
        record.python_frames.insert(PythonFrameId(line), frame);
    }
    record
}

/// Adds a callsite, whose peak is then its space's.
fn add<'a>(
    record: &'a mut Record,
    space: Space,
    lines: &[u32],
    level: impl Fn(u64) -> u64,
) -> &'a mut Callsite {
    let (history, python) = (history(level), lines.iter().copied().map(PythonFrameId).collect());
    let top = history.iter().rev().max_by_key(|point| point.high_bytes).copied().unwrap();
    let (peak_bytes, live_bytes) = (top.high_bytes, history[99].end_bytes);
    let totals = Totals { peak_bytes, live_bytes, peak_blocks: 1.0, ..Totals::default() };
    let moment =
        Moment { at_ns: record.periods[usize::from(top.period)].end_ns, ..Moment::default() };
    let peak = Some(Peak { callsite: record.callsites.len() as u32, moment });
    let histories = vec![history.clone()];
    record.spaces.insert(space, Usage { totals, peak, histories, ..Usage::default() });
    let kind = if space == GPU { Kind::Tensor } else { Kind::Block };
    let stack = Stack { python, tags: Tags { kind, ..Tags::default() }, ..Stack::default() };
    let (tensor, resident) = (None, Vec::new());
    record.callsites.push(Callsite {
        space,
        stack,
        totals,
        history,
        at_peak_bytes: peak_bytes,
        tensor,
        resident,
    });
    record.callsites.last_mut().unwrap()
}

fn report(record: &Record) -> Value {
    let run = Run::of("run".into(), vec![record.clone()]);
    serde_json::from_str(&Report::new(&run).to_json()).unwrap()
}

/// The verdict, and the top finding's line and cure.
fn diagnosis(record: &Record) -> Value {
    let report = report(record);
    let top = &report["findings"][0];
    json!([report["verdict"], top["location"]["line"], top["cure"]])
}

fn verdict_of(steps: fn(u64) -> u64, lines: &[u32], level: fn(u64) -> u64) -> Value {
    let mut record = record(steps);
    add(&mut record, Space::Host, lines, level);
    report(&record)["verdict"].take()
}

#[test]
fn a_rise_among_the_steps_is_growth_and_one_before_them_is_loading() {
    assert_eq!(verdict_of(|at| 10 * at, &[1], |at| 5 * at), "growing");
    assert_eq!(verdict_of(|at| at.saturating_sub(90), &[1], |at| 5 * at.min(90)), "steady");
}

#[test]
fn a_cache_that_fills_in_one_slow_epoch_of_five_is_steady() {
    let steps = |at: u64| at + 32 * at.saturating_sub(90);
    assert_eq!(verdict_of(steps, &[1], |at| 5 * at.min(90)), "steady");
}

#[test]
fn set_up_is_growth_only_if_it_is_repeated() {
    assert_eq!(verdict_of(|_| 0, &[KERAS_FRAME, 1], |at| 5 * at), "inconclusive");
    assert_eq!(verdict_of(|at| at / 10, &[KERAS_FRAME, 1], |at| 5 * at), "growing");
}

#[test]
fn a_run_of_one_step_is_inconclusive() {
    assert_eq!(verdict_of(|at| (at > 50).into(), &[1], |at| at % 2), "inconclusive");
}

#[test]
fn a_cache_that_another_line_refills_is_steady() {
    let mut record = record(|at| at);
    add(&mut record, GPU, &[1], |at| 500 - 5 * at);
    add(&mut record, GPU, &[2], |at| 5 * at).at_peak_bytes = 0;
    assert_eq!(report(&record)["verdict"], "steady");
}

#[test]
fn a_peak_that_passes_is_a_spike_and_one_that_is_held_to_the_end_is_not() {
    assert_eq!(verdict_of(|at| at, &[1], |at| if at % 30 == 20 { 900 } else { 9 }), "spike");
    let held = |at| if (80..99).contains(&at) { 900 } else { 9 };
    assert_eq!(verdict_of(|at| at, &[1], held), "inconclusive");
}

#[test]
fn pages_are_retained_only_if_a_cure_would_gain_them() {
    let judge = |kept: fn(u64) -> u64| {
        let mut record = record(|at| at);
        add(&mut record, Space::Host, &[1], |_| 50);
        let histories = &mut record.spaces.get_mut(&Space::Host).unwrap().histories;
        histories.resize(Gauge::Kept as usize, Vec::new());
        histories.push(history(kept));
        report(&record)
    };
    assert_eq!(judge(|at| if at > 10 { 300 } else { 0 })["verdict"], "retained");
    assert_eq!(judge(|at| if at % 10 == 0 { 300 } else { 50 })["verdict"], "steady");
    let shutting_down = judge(|at| if at < 99 { 300 } else { 110 });
    assert_eq!(shutting_down["findings"][0]["bytes"], 300 * MIB);
}

#[test]
fn a_block_that_is_never_freed_is_leaked_unless_it_is_a_tensor() {
    let mut record = record(|at| at);
    add(&mut record, GPU, &[1], |_| 20);
    assert_eq!(report(&record)["verdict"], "steady");
    record.callsites[0].stack.tags.kind = Kind::Block;
    assert_eq!(diagnosis(&record), json!(["leaked", 1, null]));
}

#[test]
fn advice_needs_most_of_the_bytes() {
    let cure = |tapes: [(Tape, u64); 2]| {
        let mut record = record(|at| at);
        record.process.steps[1] = 99;
        record.periods.iter_mut().for_each(|period| period.steps[1] = period.steps[2]);
        for (tape, mib) in tapes {
            add(&mut record, GPU, &[1], |at| mib * at).stack.tags.tape = tape;
        }
        diagnosis(&record)[2].take()
    };
    assert_eq!(cure([(Tape::None, 3), (Tape::Reused, 1)]), "kept-tensors");
    assert_eq!(cure([(Tape::None, 1), (Tape::Reused, 3)]), "gradient-tape");
    assert_eq!(cure([(Tape::None, 1), (Tape::Persistent, 3)]), Value::Null);
}

#[test]
fn a_failure_is_put_down_to_growth_or_to_the_batch_only_with_evidence() {
    let failure = |level: fn(u64) -> u64, batch: u64| {
        let mut record = record(|at| at);
        let site = add(&mut record, GPU, &[1], level);
        site.tensor = Some(Tensor { bytes: 4 * MIB, dtype: 1, shape: vec![batch, MIB / batch] });
        site.stack.tags.function = Some(gpumem_record::LabelId(0));
        record.labels.push("step".into());
        let steps = [Step { number: 99, ..Step::default() }; 4];
        record.failures.push(Failure {
            bytes: 4 * MIB,
            moment: Moment { at_ns: record.process.elapsed_ns, steps, is_taping: false },
            holders: vec![Holder { callsite: 0, bytes: level(99) * MIB, blocks: 9.0 }],
            ..Failure::default()
        });
        let top = report(&record)["findings"][0].take();
        json!([top["failure"]["cause"], top["cure"]])
    };
    assert_eq!(failure(|at| 5 * at, 32), json!(["growth", "kept-tensors"]));
    assert_eq!(failure(|_| 500, 32), json!(["too-large", "smaller-batch"]));
    assert_eq!(failure(|_| 500, 1), json!(["too-large", null]));
}

/// After one search of a callsite: the top finding's paths with their percentages, whether native
/// code is blamed, and the cure.
fn holders_of(callsite: u32, holders: Holders) -> Value {
    let mut record = record(|at| at);
    add(&mut record, Space::Host, &[2], |_| 500);
    add(&mut record, Space::Host, &[1], |at| 5 * at);
    let callsites = vec![Holder { callsite, bytes: holders.sought_bytes, blocks: 9.0 }];
    let (occasion, space) = (Occasion::Growth, Space::Host);
    record.searches.push(Search { occasion, space, at_ns: 0, callsites, holders });
    let top = report(&record)["findings"][0].take();
    let paths = top["held_by"].as_array().unwrap().iter();
    let paths = paths.map(|own| {
        json!([own["path"], 100 * own["bytes"].as_u64().unwrap() / top["bytes"].as_u64().unwrap()])
    });
    json!([Value::from_iter(paths), top["search"]["native"].is_object(), top["cure"]])
}

#[test]
fn a_search_speaks_only_for_the_line_that_it_sought_and_only_if_it_saw_enough() {
    let found = |mib: u64| {
        let (path, bytes) = ("history".into(), mib * MIB);
        let path = HeldBy { path, bytes, is_users: true, length: Some(9), ..HeldBy::default() };
        Holders { sought_bytes: bytes, paths: vec![path], ..Holders::default() }
    };
    assert_eq!(holders_of(1, found(200)), json!([[["history", 100]], false, "growing-container"]));
    assert_eq!(holders_of(0, found(200)), json!([[], false, null]));
    assert_eq!(holders_of(1, found(4)), json!([[], false, null]));
}

#[test]
fn garbage_or_native_code_is_blamed_only_for_most_of_the_bytes() {
    let unreached = |garbage_mib: u64, native_mib: u64| {
        let garbage = Some(Unnamed { type_name: "Node".into(), bytes: garbage_mib * MIB });
        let (sought_bytes, native_bytes) = (200 * MIB, native_mib * MIB);
        holders_of(1, Holders { sought_bytes, garbage, native_bytes, ..Holders::default() })
    };
    assert_eq!(unreached(150, 50), json!([[], false, "collect-garbage"]));
    assert_eq!(unreached(50, 150), json!([[], true, null]));
    assert_eq!(unreached(90, 90), json!([[], false, null]));
}
