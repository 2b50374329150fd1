//! `steady` must be earned, and `gpumem check` can fail a run that has not earned it.

use crate::support::{Job, MIB, Outcome, assert_at, gpumem, number, python_with, source};

fn epochs(count: &str) -> Job {
    Job::new(python_with("tf-2.22")).arg(source("tests/programs/epochs.py")).arg(count)
}

fn check(outcome: &Outcome) -> Job {
    gpumem().arg("check").arg(outcome.path("gpumem-runs"))
}

#[test]
fn four_epochs_are_growth_and_the_helpers_caller_is_named() {
    let outcome = epochs("4").run();
    let top = outcome.assert_blames("growing", "bytearray(mib");
    assert_at(&top["called_from"], "return make(100)");
    assert_eq!(number(&top["bytes_per_repeat"]) / MIB, 100, "{}", outcome.stderr);
    check(&outcome).run_to_status(1);
}

#[test]
fn two_are_inconclusive_with_the_line_and_the_bytes() {
    let outcome = epochs("2").run();
    outcome.assert_verdict("inconclusive");
    let doubt = &outcome.json()["doubt"];
    assert_at(&doubt["held"]["location"], "bytearray(mib");
    assert_eq!(number(&doubt["held"]["bytes"]) / MIB, 200);
    assert!(outcome.stderr.contains("epochs.py:7") && outcome.stderr.contains("to settle it: Run"));
    check(&outcome).run_to_status(2);
    let failed = check(&outcome).arg("--fail-on-inconclusive").run_to_status(1);
    assert!(failed.stdout.contains("epochs.py:7"), "{}", failed.stdout);
}

#[test]
fn a_program_that_dies_before_its_work_is_inconclusive() {
    let outcome = epochs("0").arg("fail").run_to_status(1);
    outcome.assert_verdict("inconclusive");
    let json = outcome.json();
    assert_eq!(json["doubt"]["reason"], "crashed");
    assert_eq!(json["processes"][0]["exit_status"], 1);
    check(&outcome).run_to_status(2);
    let failed = check(&outcome).arg("--fail-on-crash").run_to_status(1);
    assert!(failed.stdout.contains("failed: the process exited with status 1"));
}

#[test]
fn a_block_that_is_held_through_a_last_wait_is_no_spike() {
    let job = Job::new(python_with("tf-2.22")).arg(source("tests/programs/held_while_idle.py"));
    job.run().assert_no_finding();
}
