//! TensorFlow's tensors in gpumem's pool.

use serde_json::Value;

use crate::support::{Job, MIB, Outcome, assert_at, number};

fn job(version: &str, way: &str) -> Job {
    let job = Job::tensorflow(version, "tests/programs/pooled_tensors.py").on_simulator().arg(way);
    job.env("GPUMEM_POOL", "on").env("CUDA_SIM_LATE_STREAMS", "1")
}

fn printed(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn check_fragments(job: Job) {
    let outcome = job.run();
    let (own, device) = (printed(&outcome), outcome.space("device"));
    assert_eq!(device["tensors"]["peak_live_bytes"], own["before"]["peak"]);
    assert_eq!(own["after"]["peak"], own["after"]["current"]);
    assert_eq!(number(&own["after"]["current"]) / MIB, 36 * 32);
    assert!(number(&device["pool"]["peak_live_bytes"]) >= 3456 * MIB);
    assert!(!outcome.stderr.contains("OUT-OF-MEMORY"), "{}", outcome.stderr);
}

fn check_limits(version: &str) {
    let outcome = job(version, "limited").run();
    let own = printed(&outcome);
    assert_eq!([&own["first"], &own["second"]].map(|info| number(&info["peak"]) / MIB), [506, 200]);
    assert!(number(&outcome.space("device")["pool"]["peak_reserved_bytes"]) <= 768 * MIB);
    let failure = &outcome.findings()[0]["failure"];
    assert_eq!(["budget_bytes", "free_bytes"].map(|key| number(&failure[key]) / MIB), [512, 5]);
    let request = &failure["request"];
    assert_at(&request["location"], "tf.zeros([mib");
    assert_eq!(request["op"], "Fill");
}

#[test]
fn a_job_that_fragments_finishes_and_tensorflows_own_count_holds() {
    check_fragments(job("2.22", "fragments"));
    check_fragments(job("2.22", "fragments").env("TF_GPU_ALLOCATOR", "cuda_malloc_async"));
}

#[test]
fn the_users_own_limits_hold() {
    check_limits("2.22");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn older_releases_are_served_too() {
    for version in ["2.10", "2.11", "2.15", "2.18"] {
        println!("TensorFlow {version}");
        check_fragments(job(version, "fragments"));
        check_fragments(job(version, "fragments").env("TF_GPU_ALLOCATOR", "cuda_malloc_async"));
        check_limits(version);
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn without_the_pool_the_report_says_whether_it_would_have_fitted() {
    let outcome = job("2.22", "fragments").env("GPUMEM_POOL", "").run_to_status(1);
    outcome.assert_advises("Set GPUMEM_POOL=on");
    assert!(outcome.stderr.contains("pool would have fitted this request"), "{}", outcome.stderr);
    let outcome = job("2.22", "fragments")
        .env("GPUMEM_POOL", "")
        .env("CUDA_SIM_MIB", "1024")
        .run_to_status(1);
    assert_eq!(outcome.findings()[0]["failure"]["pool_would_fit"], false);
}

#[test]
#[ignore = "it copies gigabytes, and a C program checks the same"]
fn random_sizes_reach_95_percent_of_the_device_with_their_stamps() {
    let outcome = job("2.22", "random_sizes").env("GPUMEM_POOL_HEADROOM", "0").run();
    assert!(number(&printed(&outcome)["peak"]) >= 4096 * MIB / 100 * 95, "{}", outcome.stdout);
    assert!(number(&outcome.space("device")["pool"]["driver_calls"]["waits"]) > 0);
}

#[test]
fn a_repeating_step_stops_calling_the_driver() {
    let outcome = job("2.22", "repeats").run();
    for calls in printed(&outcome).as_object().unwrap().values() {
        assert_eq!(calls[3], calls[11], "{calls}");
    }
    let pool = &outcome.space("device")["pool"];
    assert_eq!(pool["driver_calls"]["events"], 0);
    assert!(number(&pool["last_call_step"]) <= 16, "{pool}");
}

#[test]
fn two_devices_mirror_each_other() {
    let outcome = job("2.22", "mirrored").env("CUDA_SIM_DEVICES", "2").run();
    assert_eq!(printed(&outcome)["replicas"], 2);
    let spaces = outcome.json()["spaces"].as_array().unwrap().clone();
    assert_eq!(spaces.iter().filter(|space| space["pool"].is_object()).count(), 2);
}

#[test]
fn a_forked_child_can_drop_its_parents_tensors() {
    assert_eq!(printed(&job("2.22", "forks").run())["status"], 0);
}

#[test]
fn where_the_pool_cannot_serve_it_says_why_and_the_job_runs() {
    let outcome = job("2.22", "forks").env("TF_GPU_ALLOCATOR", "cuda_malloc").run();
    assert!(outcome.stderr.contains("tensors: an allocator was chosen"), "{}", outcome.stderr);
    assert!(outcome.space("device")["pool"].is_null());

    // A slab takes one call and gets through. A block of four pages never does.
    let job =
        job("2.22", "forks").env("CUDA_SIM_FAIL", "cuMemCreate").env("CUDA_SIM_FAIL_EVERY", "2");
    let outcome = job.run();
    assert!(outcome.stderr.contains("tensors: the driver keeps failing"), "{}", outcome.stderr);
}
