//! Memory that is in no live block, and peaks that pass.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Job, MIB, built, number};

fn loading_modules() -> Job {
    Job::c("loaded_modules.c", &["-lcuda"])
        .on_simulator()
        .env("CUDA_SIM_MODULE_MIB", "10")
        .env("CUDA_SIM_CONTEXT_MIB", "300")
}

#[test]
fn growth_that_only_the_driver_sees_is_a_finding() {
    let outcome = loading_modules().run();
    outcome.assert_verdict("growing");
    outcome.assert_parts_are_measured();
    let top = &outcome.findings()[0];
    assert_eq!((&top["part"], top["location"].is_null()), (&"driver".into(), true));
    assert!((400 * MIB..600 * MIB).contains(&number(&top["bytes"])), "{}", outcome.stderr);
    assert!(number(&outcome.space("device")["parts"]["driver"]) >= 750 * MIB);
}

#[test]
fn without_this_processs_own_figure_it_is_only_a_note() {
    let in_container = loading_modules().env("CUDA_SIM_FOREIGN_PIDS", "1").run();
    assert!(in_container.stderr.contains("GPU 0 as a whole gained"), "{}", in_container.stderr);

    let job = loading_modules();
    let folder = job.path("libraries");
    fs::create_dir(&folder).unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        symlink(built("cuda-sim/libcuda.so.1"), folder.join(name)).unwrap();
    }
    // This hides the NVML of a machine that has a real one.
    fs::write(folder.join("libnvidia-ml.so.1"), "").unwrap();
    for outcome in [in_container, job.env("LD_LIBRARY_PATH", folder).run()] {
        outcome.assert_no_finding();
        outcome.assert_parts_are_measured();
        assert!(outcome.stderr.contains("NVML gave no figure"), "{}", outcome.stderr);
    }
}

#[test]
fn a_pool_that_keeps_its_peak_is_retained() {
    let top = Job::cuda("idle_pool.c").run().assert_blames("retained", "600 * MIB");
    assert_eq!(top["part"], "free_in_pool");
    // The last period may begin after the last small block was taken.
    assert!([607 * MIB, 608 * MIB].contains(&number(&top["bytes"])), "{top}");
}

#[test]
fn a_steps_peak_is_a_spike_with_its_place_in_the_step() {
    let outcome = Job::tensorflow("2.22", "tests/programs/step_peak.py").on_simulator().run();
    let top = outcome.assert_blames("spike", "hidden @ weights");
    assert!((600 * MIB..=672 * MIB).contains(&number(&top["bytes"])), "{}", outcome.stderr);
    assert_eq!(top["peak"]["pass"], "backward");
    let categories = &outcome.space("device")["peak_by_category"];
    assert_eq!(categories["weights"], MIB);
    assert!((600 * MIB..=704 * MIB).contains(&number(&categories["activations"])), "{categories}");
    assert!((1..=12).contains(&number(&top["peak"]["step"])));
}
