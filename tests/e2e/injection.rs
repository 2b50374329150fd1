//! The limits hold, and the program lives, whatever fails inside gpumem.

use crate::support::{Job, built, compile};

const LIBRARIES: &[&str] = &["-lcuda", "-lcudart"];

fn limited(job: Job) -> Job {
    job.on_simulator().env("GPUMEM_DEVICE_LIMIT", "64M").env("GPUMEM_HOST_LIMIT", "64M")
}

/// Fails one `"call"` in each run, or all `"memory"` from each point on. Returns how many runs that took.
fn inject(what: &str, stride: u32, settings: &[(&str, &str)]) -> u64 {
    let job = limited(Job::c("failing_kernel.c", &[])).without_preload().env("CUDA_SIM_COUNTS", "");
    let job = settings.iter().fold(job, |job, (name, value)| job.env(name, value));
    let program = compile("past_the_limits.c", job.folder(), "asker", LIBRARIES);
    let stdout = job
        .env("PRELOAD", built("libgpumem.so"))
        .args([what, &stride.to_string()])
        .arg(program)
        .run()
        .stdout;
    // Nothing fails in the last run.
    let (rest, runs) = stdout.trim().rsplit_once("\nruns ").unwrap();
    assert!(rest.ends_with("64 48"), "{stdout}");
    runs.parse().unwrap()
}

#[test]
fn a_panic_stops_the_tracking_and_not_the_limits() {
    let outcome = limited(Job::c("past_the_limits.c", LIBRARIES)).arg("panic").run();
    assert_eq!(outcome.numbers(), [64, 48]);
    assert_eq!(outcome.stderr.matches("internal error").count(), 1, "{}", outcome.stderr);
}

#[test]
fn the_limits_hold_when_gpumem_is_refused_memory_at_any_point() {
    for pool in ["off", "all"] {
        assert!(inject("memory", 1, &[("GPUMEM_POOL", pool)]) > 3);
    }
}

#[test]
fn the_limits_hold_when_a_system_call_fails() {
    assert!(inject("call", 29, &[]) > 15);
}

#[test]
#[ignore = "make soak runs it"]
fn the_limits_hold_when_each_system_call_fails_in_turn() {
    assert!(inject("call", 1, &[]) > 500);
}
