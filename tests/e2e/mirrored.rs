//! MirroredStrategy on several simulated devices, under a cap and in the pool.

use crate::support::{Job, MIB, Outcome, number};

fn job(devices: u64, pool: &str) -> Job {
    let job = Job::tensorflow("2.22", "tests/programs/mirrored.py").on_simulator();
    let job = job.env("CUDA_SIM_DEVICES", devices.to_string()).env("GPUMEM_POOL", pool);
    job.env("GPUMEM_DEVICE_LIMIT", "768MiB")
}

fn assert_each_device_kept_its_cap(outcome: &Outcome, devices: u64, pool: &str) {
    let spaces = outcome.json()["spaces"].as_array().unwrap().clone();
    let used = Vec::from_iter(spaces.iter().filter(|space| space["space"] == "device"));
    assert_eq!(used.len() as u64, devices);
    for device in used {
        assert!(number(&device["peak_reserved_bytes"]) <= 768 * MIB, "{device}");
        assert_eq!(device["pool"].is_object(), pool == "on");
    }
}

fn check_failure_on_one(devices: u64, pool: &str) {
    let outcome = job(devices, pool).arg("keeps").run_to_status(1);
    assert_eq!(outcome.assert_blames("out-of-memory", "kept.append")["device"], devices - 1);
    let findings = outcome.findings();
    assert!(findings.iter().all(|finding| finding["device"] == devices - 1), "{}", outcome.stderr);
    assert_each_device_kept_its_cap(&outcome, devices, pool);
}

#[test]
fn a_failure_on_one_pooled_device_of_two_is_that_devices_alone() {
    check_failure_on_one(2, "on");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn two_and_eight_devices_train_and_fail_with_the_pool_off_and_on() {
    for (devices, pool) in [(2, "off"), (2, "on"), (8, "off"), (8, "on")] {
        let outcome = job(devices, pool).run();
        outcome.assert_no_finding();
        assert_each_device_kept_its_cap(&outcome, devices, pool);
        check_failure_on_one(devices, pool);
    }
}
