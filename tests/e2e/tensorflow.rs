//! The device ledgers, against the simulator's count and TensorFlow's own.

use serde_json::Value;

use crate::support::{Job, TENSORFLOW_MODES, number};

fn check_every_mode(version: &str) {
    for (name, value) in TENSORFLOW_MODES {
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
        let device = outcome.space("device");
        assert!(number(&device["peak_reserved_bytes"]) > 64 << 20);
        // That mode keeps no count of its own.
        if value != "cuda_malloc" {
            let own: Value = serde_json::from_str(&outcome.stdout).unwrap();
            let tensors = &device["tensors"];
            assert_eq!(
                [&tensors["live_bytes"], &tensors["peak_live_bytes"]],
                [&own["current"], &own["peak"]]
            );
        }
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
