//! JAX on the CPU, and its CUDA build on the simulator.

use serde_json::json;

use crate::support::{Job, MIB, number};

fn job(name: &str) -> Job {
    Job::torch_and_jax("torch-jax", "jax_jobs.py").arg(name)
}

fn check_kept_outputs(job: Job, space: &str) {
    let outcome = job.run();
    let top = outcome.assert_blames("growing", "predict(rows)");
    assert_eq!(
        json!([top["space"], top["tf_function"], top["dtype"], top["shape"], top["inferred"]]),
        json!([space, "predict", "float32", [512, 512], false])
    );
    assert!(number(&top["bytes"]).abs_diff(150 * MIB) < 15 * MIB, "{}", outcome.stderr);
    assert_eq!(top["held_by"][0]["path"], "outputs");
    assert_eq!(outcome.json()["processes"][0]["steps"], 150);
}

#[test]
fn an_array_that_a_worker_allocates_later_has_the_line_that_dispatched() {
    check_kept_outputs(job("kept").env("JAX_PLATFORMS", "cpu"), "host");
}

#[test]
fn a_leak_inside_the_preallocated_slab_is_found() {
    check_kept_outputs(job("kept"), "device");
}

fn check_steady(job: Job) {
    let outcome = job.run();
    outcome.assert_verdict("steady");
    assert!(outcome.stderr.contains("JAX preallocates"), "{}", outcome.stderr);
    let [peak_bytes] = outcome.numbers();
    assert_eq!(outcome.space("device")["tensors"]["peak_live_bytes"], peak_bytes);
}

#[test]
fn the_ledger_equals_jaxs_own_count_and_preallocation_is_only_a_note() {
    check_steady(job("steady"));
}

#[test]
#[ignore = "make test-matrix runs it"]
fn the_asynchronous_allocator_gives_the_same_with_and_without_the_pool() {
    for pool in ["off", "on"] {
        let job = |name| {
            job(name).env("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async").env("GPUMEM_POOL", pool)
        };
        check_steady(job("steady"));
        check_kept_outputs(job("kept"), "device");
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_request_beyond_the_preallocation_has_jaxs_own_cure() {
    let outcome = job("too_large").run_to_status(1);
    assert_eq!(
        outcome.assert_blames("out-of-memory", "29000")["failure"]["cause"],
        "never-claimed"
    );
    outcome.assert_advises("XLA_PYTHON_CLIENT_MEM_FRACTION");
}
