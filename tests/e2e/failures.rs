//! Requests that fail, and probes that only seem to.

use crate::support::{Job, MIB, Outcome, assert_at, number};

fn tensorflow(way: &str) -> Job {
    Job::tensorflow("2.22", "tests/programs/device_failures.py").on_simulator().arg(way)
}

#[track_caller]
fn assert_printed_before(outcome: &Outcome, marker: &str) {
    let (before, after) = outcome.stderr.split_once(marker).unwrap();
    assert!(
        before.contains("OUT-OF-MEMORY") && after.contains("OUT-OF-MEMORY"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_tensor_larger_than_the_device_is_reported_before_the_error_is_caught() {
    for allocator in ["", "cuda_malloc_async", "cuda_malloc"] {
        let outcome = tensorflow("too_large").env("TF_GPU_ALLOCATOR", allocator).run();
        let failure = &outcome.assert_blames("out-of-memory", "[2048, 1024, 1024]")["failure"];
        assert_eq!(
            (&failure["cause"], number(&failure["request_bytes"])),
            (&"too-large".into(), 8192 * MIB)
        );
        assert_eq!(failure["request"]["shape"], serde_json::json!([2048, 1024, 1024]));
        assert_printed_before(&outcome, "caught\n");
    }
}

#[test]
fn growth_is_named_as_the_cause() {
    let outcome = tensorflow("growth").env("TF_FORCE_GPU_ALLOW_GROWTH", "true").run();
    let top = outcome.assert_blames("out-of-memory", "kept.append(step(rows))");
    assert_eq!(top["failure"]["cause"], "growth");
    assert!(number(&top["contributors"][0]["bytes"]) > 2400 * MIB);
}

#[test]
fn memory_that_tensorflow_left_alone_is_named_as_the_cause() {
    let outcome = tensorflow("activations").run();
    let failure = &outcome.assert_blames("out-of-memory", "hidden @ weights")["failure"];
    assert_eq!((&failure["cause"], &failure["pass"]), (&"never-claimed".into(), &"forward".into()));
    assert!(number(&failure["unclaimed_bytes"]) > 1500 * MIB);
    assert_eq!(outcome.findings().len(), 1);
}

#[test]
fn a_slab_that_is_retried_smaller_is_no_failure() {
    let job = Job::tensorflow("2.22", "tests/programs/device_work.py").on_simulator();
    let outcome = job.arg("9000").run();
    assert!(!outcome.stderr.contains("OUT-OF-MEMORY"), "{}", outcome.stderr);
    assert!(number(&outcome.space("device")["peak_reserved_bytes"]) > 3500 * MIB);
}

#[test]
fn a_programs_own_retry_is_no_failure() {
    for way in ["probe", "make-room"] {
        Job::cuda("refusals.c").arg(way).run().assert_no_finding();
    }
}

#[test]
fn a_refusal_with_no_retry_is_printed_while_the_program_runs_on() {
    let outcome = Job::cuda("refusals.c").arg("go-on").run();
    assert_printed_before(&outcome, "went on\n");
    let top = outcome.assert_blames("out-of-memory", "3000 * MIB");
    assert_at(&top["failure"]["request"]["location"], "2000 * MIB");
    assert_eq!(number(&top["failure"]["free_bytes"]), 1096 * MIB);

    let outcome = Job::cuda("refusals.c").arg("go-on").env("GPUMEM_REPORT", "report").run();
    assert_eq!(
        std::fs::read_to_string(outcome.path("report")).unwrap().matches("gpumem: ").count(),
        1
    );
}

#[test]
fn a_refusal_is_on_disk_before_the_program_can_crash() {
    for awaited in [".", "gpumem-runs", "gpumem-runs/*/*.gpumem"].repeat(3) {
        let report = Job::cuda("refusals.c").arg("abort").arg(awaited).run_to_any_end().json();
        assert_eq!(
            (&report["verdict"], &report["processes"][0]["ended"]),
            (&"out-of-memory".into(), &false.into()),
            "after {awaited}"
        );
        assert_at(&report["findings"][0]["failure"]["request"]["location"], "2000 * MIB");
    }
}

#[test]
fn the_host_can_refuse_too() {
    let top = Job::cuda("refusals.c").arg("host").run().assert_blames("out-of-memory", "1 << 50");
    assert_eq!((&top["space"], &top["failure"]["cause"]), (&"host".into(), &"too-large".into()));
}
