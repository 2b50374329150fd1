//! Verdicts, lines, caps and the pool, on the releases of TensorFlow that people cannot leave.

use crate::support::{Job, MIB, assert_at, number, python_with, source};

fn job(version: &str, way: &str) -> Job {
    Job::tensorflow(version, "tests/programs/releases.py").on_simulator().arg(way)
}

fn check_session(version: &str) {
    job(version, "session").run().assert_blames("growing", "get_session_handle");
}

fn check_release(version: &str) {
    println!("TensorFlow {version}");
    let outcome = job(version, "too_large").run_to_status(1);
    outcome.assert_verdict("out-of-memory");
    let request = &outcome.findings()[0]["failure"]["request"];
    assert_at(&request["location"], "tf.fill([mib");
    assert_eq!(request["op"], "Fill", "{}", outcome.stderr);

    let outcome = job(version, "fragments").env("GPUMEM_POOL", "on").run();
    assert!(number(&outcome.space("device")["pool"]["peak_live_bytes"]) >= 3456 * MIB);
    assert!(!outcome.stderr.contains("does not serve"), "{}", outcome.stderr);

    let outcome = job(version, "until_refused").env("GPUMEM_DEVICE_LIMIT", "1GiB").run();
    outcome.assert_verdict("out-of-memory");
    assert!((512..1024).contains(&outcome.numbers::<1>()[0]), "{}", outcome.stdout);

    let outcome = Job::tensorflow(version, "examples/kept_tensors.py").on_simulator().run();
    let top = outcome.assert_blames("growing", "predict(tokens)");
    assert_eq!(top["op_type"], "MatMul", "{}", outcome.stderr);
    assert_at(&top["defined_at"], "rows @ projection");
    check_session(version);
}

#[test]
fn what_a_session_keeps_is_blamed_on_the_op_that_makes_it() {
    check_session("2.22");
}

/// `TEST_RELEASES` names other environments in `.venvs`, such as `2.4 2.8`.
#[test]
#[ignore = "make test-matrix runs it"]
fn the_oldest_releases_get_verdicts_lines_caps_and_the_pool() {
    let versions = std::env::var("TEST_RELEASES").unwrap_or("2.3 2.5".into());
    versions.split(' ').for_each(check_release);
}

#[test]
#[ignore = "make test-matrix runs it, with Debian's r-cran-reticulate"]
fn a_leak_in_r_is_not_blamed_on_tensorflows_own_python() {
    let job =
        Job::new("Rscript").with_xla_of("2.22").env("RETICULATE_PYTHON", python_with("tf-2.22"));
    let outcome = job.arg(source("tests/programs/kept_tensors.R")).run();
    outcome.assert_verdict("growing");
    let top = &outcome.findings()[0];
    assert_eq!([&top["function"], &top["op"]], ["your R code", "Fill"], "{}", outcome.stderr);
    assert!(outcome.stderr.contains("called from R"), "{}", outcome.stderr);
}
