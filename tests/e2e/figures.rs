//! The figures for each line are ones that the run really had.

use std::fs;

use crate::support::{Job, MIB, Outcome, number, python_with};

fn run(files: &[(&str, &str)]) -> Outcome {
    let job = Job::new(python_with("tf-2.22"));
    for (name, text) in files {
        fs::create_dir_all(job.path(name).parent().unwrap()).unwrap();
        fs::write(job.path(name), text).unwrap();
    }
    job.arg("main.py").run()
}

/// The peak of the CSV's one row that has these words.
#[track_caller]
fn peak_mib(outcome: &Outcome, words: &str) -> u64 {
    let csv = fs::read_to_string(outcome.export("csv")).unwrap();
    let rows: Vec<_> = csv.lines().filter(|row| row.contains(words)).collect();
    assert_eq!(rows.len(), 1, "{csv}");
    // The source may have commas in it, so columns are counted from the end.
    let column = csv.lines().next().unwrap().rsplit(',').position(|name| name == "peak_bytes");
    rows[0].rsplit(',').nth(column.unwrap()).unwrap().parse::<u64>().unwrap() / MIB
}

#[test]
fn workers_that_ran_in_turn_are_not_added_up() {
    let script = "import os
for _ in range(10):
    if os.fork() == 0:
        cache = [bytearray(1 << 20) for _ in range(40)]
        os._exit(0)
    os.wait()
";
    let outcome = run(&[("main.py", script)]);
    assert_eq!(peak_mib(&outcome, "bytearray"), 40);
    assert!(number(&outcome.space("host")["live_bytes"]) < 80 * MIB, "{}", outcome.stderr);
    assert!(outcome.findings().iter().all(|own| number(&own["bytes"]) < 42 * MIB));
}

#[test]
fn files_of_one_base_name_stay_apart() {
    let script = "import a.utils, b.utils
table, kept = a.utils.load(), []
for _ in range(100): kept.append(b.utils.load())
";
    let outcome = run(&[
        ("main.py", script),
        ("a/utils.py", "def load(): return bytearray(4 << 20)"),
        ("b/utils.py", "def load(): return bytearray(1 << 20)"),
    ]);
    assert_eq!(["a/utils.py", "b/utils.py"].map(|file| peak_mib(&outcome, file)), [4, 100]);
    assert!(outcome.stderr.contains(" b/utils.py:1 in load"), "{}", outcome.stderr);
}

#[test]
fn callsites_that_take_turns_do_not_lift_their_line_above_its_space() {
    let script = "def make(): return len(bytearray(50 << 20))
for _ in range(200):
    make()
    make()
    make()
";
    let outcome = run(&[("main.py", script)]);
    let most_mib = number(&outcome.space("host")["peak_live_bytes"]) / MIB;
    assert!(most_mib < 70 && (50..=most_mib).contains(&peak_mib(&outcome, "def make")));
}
