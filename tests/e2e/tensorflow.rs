//! Real TensorFlow, on the CPU and on the simulator.

use crate::support::{Job, number};

const MODES: [(&str, &str); 4] = [
    ("TF_FORCE_GPU_ALLOW_GROWTH", "false"),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
];

fn check_every_mode(version: &str) {
    for (name, value) in MODES {
        println!("TensorFlow {version}, {name}={value}");
        let job = Job::tensorflow(version, "tests/programs/device_work.py").on_simulator();
        if value == "cuda_malloc" && matches!(version, "2.10" | "2.11") {
            // These releases cannot start in this mode, with or without gpumem.
            let failed = job.env(name, value).run_to_status(1);
            assert!(failed.stderr.contains("No allocator statistics"), "{}", failed.stderr);
            continue;
        }
        let outcome = job.env(name, value).run();
        outcome.assert_agrees_with_simulator();
        assert!(number(&outcome.space("device")["peak_reserved_bytes"]) > 64 << 20);
    }
}

#[test]
fn every_driver_allocation_is_seen_once() {
    check_every_mode("2.22");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn every_driver_allocation_is_seen_once_in_older_releases() {
    ["2.10", "2.11", "2.15", "2.18"].into_iter().for_each(check_every_mode);
}

#[test]
fn retracing_is_growing_at_the_call() {
    let outcome = Job::tensorflow("2.22", "examples/retracing.py").run();
    assert_eq!(outcome.assert_blames("growing", "descend(inputs, tf.constant")["space"], "host");
    assert!(outcome.stderr.contains("No CUDA calls seen"));
    Job::tensorflow("2.22", "examples/retracing.py").arg("--cured").run().assert_verdict("steady");
}

#[test]
fn growth_behind_tensorflows_back_is_growing_at_the_call() {
    for (name, value) in [MODES[0], MODES[3]] {
        let outcome = Job::tensorflow("2.22", "examples/hidden_gpu_growth.py")
            .on_simulator()
            .env(name, value)
            .run();
        let top = outcome.assert_blames("growing", "cuMemAlloc_v2");
        assert_eq!((&top["space"], number(&top["bytes"])), (&"device".into(), (40 * 12) << 20));
    }
}

#[test]
fn a_steady_fit_is_steady() {
    Job::tensorflow("2.22", "tests/programs/steady_fit.py").run().assert_verdict("steady");
    Job::tensorflow("2.22", "tests/programs/steady_fit.py")
        .on_simulator()
        .run()
        .assert_verdict("steady");
}

#[test]
fn a_cache_that_levels_off_is_steady() {
    Job::tensorflow("2.22", "tests/programs/bounded_cache.py").run().assert_verdict("steady");
}
