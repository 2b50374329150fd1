//! Each format, opened by the program that it is for.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Job, MIB, Outcome, number, python_with, source, text};

const NAME: &str = "</script><img src=x onerror=alert(1)>";

fn reader(script: &str, file: &Path) -> Job {
    Job::new(python_with("readers")).without_preload().arg(source(script)).arg(file)
}

#[test]
fn every_format_is_read_by_its_tool_and_keeps_awkward_names_as_text() {
    let outcome = Job::tensorflow("2.22", "tests/programs/awkward_names.py").run();
    outcome.assert_verdict("growing");
    check_profile(&outcome);
    check_folded(&outcome);
    check_trace(&outcome);
    check_table(&outcome);
    let metrics = outcome.export("prometheus");
    let check = ["-c", "promtool check metrics < $0"];
    Job::new("sh").without_preload().args(check).arg(&metrics).run();
    let metrics = fs::read_to_string(metrics).unwrap();
    assert!(metrics.contains(r#"verdict="growing"} 1"#), "{metrics}");
    assert!(metrics.contains(&format!(r#";\"a\\b\".py:4 in {NAME}""#)), "{metrics}");
}

fn check_profile(outcome: &Outcome) {
    let flags = ["tool", "pprof", "-top", "-cum", "-lines", "-unit=B", "-tagfocus=space=host"];
    let job = Job::new("go").without_preload().args(flags).arg(outcome.export("pprof"));
    let top = job.run().stdout;
    let line = top.lines().find(|line| line.ends_with(".py:4")).unwrap_or_else(|| panic!("{top}"));
    let bytes: u64 = line.split_whitespace().nth(3).unwrap().trim_end_matches('B').parse().unwrap();
    assert!((200 * MIB..210 * MIB).contains(&bytes) && line.contains(NAME), "{top}");
}

fn check_folded(outcome: &Outcome) {
    let folded = fs::read_to_string(outcome.export("folded")).unwrap();
    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
    let peak_bytes = number(&outcome.space("host")["peak_live_bytes"]);
    assert_eq!(folded.lines().map(weight).sum::<u64>(), peak_bytes);
    let heaviest = folded
        .lines()
        .filter(|line| !line.contains("imports"))
        .max_by_key(|line| weight(line))
        .unwrap();
    let frames: Vec<_> = heaviest.split(';').collect();
    assert!(frames[0] == "host" && frames[2].starts_with(NAME) && frames[2].ends_with(".py:4)"));
    assert!(heaviest.contains(";op Fill;") && heaviest.contains(";tensorflow::"), "{heaviest}");
}

fn check_trace(outcome: &Outcome) {
    let job = reader("tests/programs/read_trace.py", &outcome.export("perfetto"));
    let tracks: Value = serde_json::from_str(&job.run().stdout).unwrap();
    let most = |track: &str| tracks[track].as_array().unwrap().iter().map(number).max().unwrap();
    assert_eq!(most("host highest live"), number(&outcome.space("host")["peak_live_bytes"]));
    assert!(most("steps") == 200 && most("host TensorFlow's tensors") >= 190 * MIB, "{tracks}");
    assert!(text(&tracks["gpumem"][0]).contains("GROWING"));
}

fn check_table(outcome: &Outcome) {
    let script =
        "import csv, json, sys; print(json.dumps(next(csv.DictReader(open(sys.argv[1])))))";
    let job = Job::new(python_with("readers")).without_preload().args(["-c", script]);
    let row: Value = serde_json::from_str(&job.arg(outcome.export("csv")).run().stdout).unwrap();
    assert_eq!((text(&row["line"]), text(&row["function"]), text(&row["op"])), ("4", NAME, "Fill"));
    assert!(
        text(&row["source"]).starts_with("'+len(kept)") && !text(&row["source"]).contains('\x1b')
    );
    assert!(text(&row["growth_bytes"]).parse::<u64>().unwrap() > 100 * MIB, "{row}");
}
