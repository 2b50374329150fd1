//! The `GPUMEM_*` variables, as a program under the preload meets them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::Job;

fn leaking() -> Job {
    Job::c("endings.c", &[])
}

#[test]
fn a_bad_value_stops_the_program_before_main_with_one_line() {
    let bad = [
        ("GPUMEM_SAMPLE", "8,5G"),
        ("GPUMEM_TRACK", "gpu"),
        ("GPUMEM_DEVICE_LIMIT", "4096"),
        ("GPUMEM_HOST_LIMIT", "120%"),
        ("GPUMEM_PINNED_LIMIT", "-1"),
        ("GPUMEM_POOL", "may\nbe"),
    ];
    for (name, value) in bad {
        let outcome = Job::new("echo").arg("main ran").env(name, value).run_to_status(2);
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("", 1));
        assert!(outcome.stderr.contains(&format!("for example {name}=")), "{}", outcome.stderr);
    }
}

#[test]
fn an_unknown_name_is_warned_of_once_with_the_nearest() {
    let job = || Job::new("sh").args(["-c", "uname; uname"]).env("GPUMEM_SAMPEL", "0");
    assert_eq!(
        job().run().stderr,
        "gpumem: GPUMEM_SAMPEL is not a setting; did you mean GPUMEM_SAMPLE?\n"
    );
    assert_eq!(job().env("GPUMEM_LOG", "off").run().stderr, "");
}

#[test]
fn the_report_goes_where_it_is_sent() {
    let outcome = leaking().env("GPUMEM_REPORT", "NONE").run_to_status(42);
    assert_eq!((outcome.stderr.as_str(), outcome.records().len()), ("", 1));

    let job = leaking().arg("elsewhere").env("GPUMEM_REPORT", "report.txt");
    fs::write(job.path("report.txt"), "an earlier run\n").unwrap();
    let outcome = job.run_to_status(42);
    assert!(fs::read_to_string(outcome.path("report.txt")).unwrap().starts_with("gpumem: LEAKED"));
    assert_eq!(outcome.stderr, "");

    let outcome = leaking().env("GPUMEM_REPORT", "/dev/full").run_to_status(42);
    assert!(outcome.stderr.starts_with("gpumem: cannot write the report"), "{}", outcome.stderr);
    outcome.assert_verdict("leaked");
}

#[test]
fn records_go_in_a_private_folder_per_run() {
    let outcome = leaking().env("GPUMEM_DIR", "a/b c").run_to_status(42);
    let run = fs::read_dir(outcome.path("a/b c")).unwrap().next().unwrap().unwrap();
    assert_eq!(run.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(outcome.stderr.contains("gpumem report 'a/b c/program-"), "{}", outcome.stderr);
}

#[test]
fn only_the_named_spaces_are_tracked() {
    let spaces = |track: &str| {
        let outcome = Job::cuda("racing_frees.c").exact().env("GPUMEM_TRACK", track).run();
        assert!(outcome.stderr.contains("not tracked"), "{}", outcome.stderr);
        Vec::from_iter(outcome.findings().iter().map(|finding| finding["space"].clone()))
    };
    assert_eq!(spaces("host"), ["host"]);
    assert_eq!(spaces("Device"), ["device"]);
    let outcome = Job::cuda("runtime_routes.c")
        .env("CUDA_SIM_DEVICES", "2")
        .env("GPUMEM_TRACK", "none")
        .run();
    assert!(outcome.stderr.is_empty() && !outcome.path("gpumem-runs").exists());
}
