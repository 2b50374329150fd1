//! Each piece of advice that no example shows is given, and following it cures the program.

use crate::support::Job;

fn program(cure: &str) -> Job {
    Job::tensorflow("2.22", "tests/programs/cures.py").arg(cure)
}

fn on_small_host(cure: &str) -> Job {
    program(cure).env("GPUMEM_HOST_LIMIT", "1200M")
}

fn on_small_gpu(cure: &str, mib: &str) -> Job {
    program(cure).on_simulator().env("CUDA_SIM_MIB", mib)
}

#[track_caller]
fn check(cure: &str, job: impl Fn(&str) -> Job, verdict: &str, code: &str) {
    check_cured_by(cure, job(cure), job(cure).arg("--cured"), verdict, code);
}

#[track_caller]
fn check_cured_by(cure: &str, troubled: Job, cured: Job, verdict: &str, code: &str) {
    let outcome = troubled.run_to_any_end();
    assert_eq!(outcome.assert_blames(verdict, code)["cure"], cure, "{}", outcome.stderr);
    let cured = cured.run();
    assert_eq!(cured.stdout, "", "{}", cured.stderr);
    let verdict = cured.json()["verdict"].clone();
    assert!(verdict != "growing" && verdict != "out-of-memory", "{}", cured.stderr);
}

#[test]
fn gradient_tape() {
    check("gradient-tape", program, "growing", "tf.tanh");
}

#[test]
fn interleave() {
    check("interleave", on_small_host, "out-of-memory", "names.interleave");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn the_other_buffers_of_a_pipeline() {
    check("prefetch-buffer", on_small_host, "out-of-memory", "data.prefetch");
    check("read-buffer", on_small_host, "out-of-memory", "TFRecordDataset");
    check("parallel-calls", on_small_host, "out-of-memory", "numbers.map");
    check("window", on_small_host, "out-of-memory", "data.window");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn what_tensorflow_keeps() {
    check("ops-in-loop", program, "growing", "cosine_decay_restarts");
    check("predict-outputs", program, "growing", "model.predict(batches");
    // Later releases free the functions of a dataset with it.
    let older = |cure: &str| Job::tensorflow("2.11", "tests/programs/cures.py").arg(cure);
    check("dataset-in-loop", older, "growing", "tf.nn.softmax");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn failures_on_the_gpu() {
    let oom = "out-of-memory";
    check("whole-array", |cure| on_small_gpu(cure, "380"), oom, "model.predict(rows");
    check("smaller-batch", |cure| on_small_gpu(cure, "1024"), oom, "hidden @ weights");
    check("memory-limit", |cure| on_small_gpu(cure, "4096"), oom, "hidden @ weights");
    let pooled = |cure: &str| on_small_gpu(cure, "1024").env("GPUMEM_POOL", "on");
    let roomy = pooled("pool-headroom").env("GPUMEM_POOL_HEADROOM", "16M");
    check_cured_by("pool-headroom", pooled("pool-headroom"), roomy, oom, "900 * MIB");
    let in_slabs = |cure: &str| on_small_gpu(cure, "1300").env("GPUMEM_POOL_HEADROOM", "1G");
    check("fewer-sizes", in_slabs, oom, "return buffers");
}
