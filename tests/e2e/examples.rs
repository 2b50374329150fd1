//! Each example gets its verdict, its line and its advice, and following the advice cures it.

use gpumem_record::store;

use crate::support::{Job, Outcome, number, text};

fn check(name: &str, verdict: &str, code: &str, advice: &str) -> Outcome {
    check_with(|job| job, name, verdict, code, advice)
}

fn check_with(
    set_up: fn(Job) -> Job,
    name: &str,
    verdict: &str,
    code: &str,
    advice: &str,
) -> Outcome {
    let job = || set_up(Job::tensorflow("2.22", &format!("examples/{name}.py")));
    let outcome = job().run();
    outcome.assert_blames(verdict, code);
    outcome.assert_advises(advice);
    outcome.assert_parts_are_measured();
    job().arg("--cured").run().assert_no_finding();
    outcome
}

#[test]
fn retracing() {
    let outcome = check("retracing", "growing", "descend(inputs, tf.constant", "traced 100 times");
    assert!(outcome.stderr.contains("No CUDA calls seen"));
}

#[test]
fn kept_tensors() {
    check("kept_tensors", "growing", "predict(tokens)", "float(x)");
}

#[test]
fn cached_dataset() {
    check("cached_dataset", "growing", "images.cache()", "Cache before decoding");
}

#[test]
fn shuffle_buffer() {
    // glibc otherwise keeps the freed buffers in some runs, which is rightly `retained`.
    let unmapping = |job: Job| job.env("MALLOC_MMAP_THRESHOLD_", "1048576");
    check_with(
        unmapping,
        "shuffle_buffer",
        "spike",
        "images.shuffle(400)",
        "Shuffle before decoding",
    );
}

#[test]
fn py_function_in_loop() {
    check("py_function_in_loop", "growing", "tf.", "py_function");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn rebuilt_models() {
    check("rebuilt_models", "growing", "model.fit", "Models are built in a loop");
}

#[test]
fn replay_ring() {
    let outcome = check("replay_ring", "growing", "np.empty", "as it is written");
    let mib = number(&outcome.findings()[0]["bytes"]) >> 20;
    assert!((150..=254).contains(&mib), "{}", outcome.stderr);
}

#[test]
fn list_of_numbers() {
    let outcome = check("list_of_numbers", "spike", "samples.tolist()", "Python number");
    let share = number(&outcome.findings()[0]["bytes"]) as f64 / 400e6;
    assert!((0.9..1.1).contains(&share), "{}", outcome.stderr);
}

#[test]
fn allocator_retention() {
    let outcome = check("allocator_retention", "retained", "documents = ", "malloc_trim");
    let share = number(&outcome.findings()[0]["bytes"]) as f64 / 222e6;
    assert!((0.85..1.1).contains(&share), "{}", outcome.stderr);

    // A run that was trimmed already is not told to turn trimming on.
    let run = store::load(&outcome.path("gpumem-runs")).unwrap();
    for mut record in run.records {
        record.coverage.trimmed_bytes = 1 << 30;
        store::save(&run.path, &record).unwrap();
    }
    let advice = &outcome.findings()[0]["advice"];
    assert!(text(advice).starts_with("GPUMEM_TRIM did not keep up"), "{advice}");
}

#[test]
fn workers_that_are_killed_are_in_the_one_report() {
    let job = || Job::tensorflow("2.22", "examples/worker_memo.py");
    job().arg("--cured").run().assert_no_finding();
    for outcome in [job().run(), job().arg("--spawn").run()] {
        let top = outcome.assert_blames("growing", "return bytes(");
        assert_eq!((top["pids"].as_array().unwrap().len(), outcome.headlines().len()), (2, 1));
        // A worker may be killed before a search has found its cache.
        assert!(top["advice"].as_str().is_none_or(|own| own.contains("maxsize")), "{top}");
        assert!(number(&top["bytes"]) > 200 << 20, "{}", outcome.stderr);
    }
}

#[test]
fn hidden_gpu_growth() {
    for allocator in ["", "cuda_malloc_async"] {
        let job = Job::tensorflow("2.22", "examples/hidden_gpu_growth.py").on_simulator();
        let top =
            job.env("TF_GPU_ALLOCATOR", allocator).run().assert_blames("growing", "cuMemAlloc_v2");
        assert_eq!((&top["space"], number(&top["bytes"])), (&"device".into(), (40 * 12) << 20));
    }
}

#[test]
fn gpu_fragmentation() {
    let job = || {
        Job::tensorflow("2.22", "examples/gpu_fragmentation.py")
            .on_simulator()
            .env("CUDA_SIM_MIB", "1300")
    };
    let outcome = job().run();
    let failure = &outcome.assert_blames("out-of-memory", "[64, 1024, 1024]")["failure"];
    assert_eq!(failure["cause"], "fragmentation");
    let mib =
        ["request_bytes", "budget_bytes", "free_bytes"].map(|key| number(&failure[key]) >> 20);
    assert_eq!(mib, [256, 1024, 543]);
    assert!((20..100).contains(&(number(&failure["largest_hole_bytes"]) >> 20)));
    outcome.assert_advises("GPUMEM_POOL=on");
    let cured = job().env("GPUMEM_POOL", "on").run();
    assert!(!cured.stderr.contains("did not fit") && !cured.stderr.contains("OUT-OF-MEMORY"));
}
