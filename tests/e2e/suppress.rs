//! `GPUMEM_SUPPRESS`.

use std::fs;

use crate::support::{Job, Outcome, interpreters, number};

const SCRIPT: &str = "\
known, new = [], []
def remember():
    known.append(bytearray(2 << 20))
for _ in range(30):
    remember()
    new.append(bytearray(1 << 20))
";

fn with_patterns(job: Job, patterns: &str) -> Outcome {
    fs::write(job.path("known.supp"), patterns).unwrap();
    job.env("GPUMEM_SUPPRESS", "known.supp").run_to_any_end()
}

fn python(patterns: &str) -> Outcome {
    let job = Job::new(interpreters().remove(0).1).arg("train.py");
    fs::write(job.path("train.py"), SCRIPT).unwrap();
    with_patterns(job, patterns)
}

#[test]
fn a_line_or_a_function_leaves_the_findings_and_stays_in_the_totals() {
    for patterns in ["train.py:3", "# ours\r\nremember\r\n", "*/tr?in.py:5", "leak:rem*"] {
        let outcome = python(patterns);
        outcome.assert_blames("growing", "new.append");
        assert_eq!(outcome.findings().len(), 1, "{patterns}");
        assert!(number(&outcome.space("host")["peak_live_bytes"]) >= 90 << 20);
        assert!(outcome.stderr.contains("GPUMEM_SUPPRESS left out"));
    }
    python("train.py").assert_verdict("steady");
}

#[test]
fn a_native_function_can_be_suppressed() {
    with_patterns(Job::c("endings.c", &[]), "leak").assert_no_finding();
}

#[test]
fn a_pattern_that_matches_nothing_is_pointed_out() {
    let outcome = python("rain.py:3");
    outcome.assert_blames("growing", "known.append");
    assert!(outcome.stderr.contains(r#"No callsite matches "rain.py:3""#), "{}", outcome.stderr);
}

#[test]
fn a_missing_file_stops_the_program_but_not_a_child_in_another_folder() {
    let outcome = Job::new("echo").env("GPUMEM_SUPPRESS", "absent").run_to_status(2);
    assert!(outcome.stderr.contains("GPUMEM_SUPPRESS") && outcome.stderr.contains("No such file"));
    let outcome = with_patterns(Job::new("sh").args(["-c", "cd /; uname; true"]), "leak");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("Linux\n", ""));
}
