//! The long checks that gpumem harms nothing. `make soak` runs them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpumem_record::store;

use crate::support::{Job, Outcome, interpreters, python_with, source, text};

const HOUR: Duration = Duration::from_secs(3600);
const CPYTHON_TESTS: &str = "test_threading test_fork1 test_multiprocessing_fork test_multiprocessing_spawn \
    test_multiprocessing_forkserver test_subprocess test_ctypes test_mmap test_signal";

/// Runs a suite plainly, and in default and exact mode. `results` reads each test's outcome.
fn compare(job: impl Fn() -> Job, results: impl Fn(&Outcome) -> BTreeSet<String>) {
    let runs = tempfile::tempdir().unwrap();
    // Suites check that their children print nothing.
    let job = || job().env("GPUMEM_REPORT", "none").env("GPUMEM_DIR", runs.path()).timeout(HOUR);
    let plain = results(&job().without_preload().run_to_any_end());
    println!("{} results", plain.len());
    // A suite that fails or is skipped throughout would give the same results too.
    assert!(plain.iter().filter(|result| !result.contains('<')).count() > 1000);
    let differences = ["", "0"].map(|sample| {
        let watched = results(&job().env("GPUMEM_SAMPLE", sample).run_to_any_end());
        plain.symmetric_difference(&watched).cloned().collect::<Vec<_>>()
    });
    assert!(differences.iter().all(Vec::is_empty), "in default and exact mode: {differences:#?}");
}

/// Each case of a JUnit file, and whether it failed or was skipped.
fn junit(outcome: &Outcome) -> BTreeSet<String> {
    let xml = fs::read_to_string(outcome.path("results.xml"))
        .unwrap_or_else(|_| panic!("{}\n{}", outcome.stdout, outcome.stderr));
    let describe = |case: &str| {
        let name = case.split(" time=").next().unwrap().split(" status=").next().unwrap();
        let marks = ["<failure", "<error", "<skipped"]
            .map(|mark| if case.contains(mark) { mark } else { "" });
        format!("{name} {}", marks.concat())
    };
    xml.split("<testcase ").skip(1).map(describe).collect()
}

#[test]
#[ignore = "make soak runs it"]
fn cpythons_tests_give_the_same_results() {
    let arguments = ["-m", "test", "-j4", "--timeout=900", "--junit-xml=results.xml"];
    let has_tests = |(_, python): &(String, PathBuf)| {
        Command::new(python)
            .args(["-c", "import test.test_multiprocessing_fork"])
            .output()
            .unwrap()
            .status
            .success()
    };
    let newest = interpreters()
        .into_iter()
        .filter(has_tests)
        .max_by_key(|(version, _)| (version.len(), version.clone()));
    let (version, python) =
        newest.expect("a Python with its tests, such as Debian's libpython3-testsuite");
    println!("Python {version}");
    compare(|| Job::new(&python).args(arguments).args(CPYTHON_TESTS.split(' ')), junit);
}

#[test]
#[ignore = "make soak runs it"]
fn numpys_core_tests_give_the_same_results() {
    let arguments = [
        "-m",
        "pytest",
        "-q",
        "-m",
        "not slow",
        "--junit-xml=results.xml",
        "--pyargs",
        "numpy._core",
    ];
    compare(|| Job::new(python_with("soak")).args(arguments).env("PYTHONHASHSEED", "0"), junit);
}

#[test]
#[ignore = "make soak runs it"]
fn a_thousand_forks_under_sixteen_threads() {
    for sample in ["", "0"] {
        let job = Job::c("fork_under_threads.c", &["-DFORKS=1000", "-DTHREADS=16"]).timeout(HOUR);
        job.env("GPUMEM_SAMPLE", sample).run().assert_findings(&[(
            "leak_in_child",
            "host",
            20 << 20,
        )]);
    }
}

#[test]
#[ignore = "make soak runs it"]
fn two_hundred_kills_leave_every_record_readable() {
    let (mut random, mut records) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..200 {
        let delay_us = random.u32(..400_000);
        let outcome = Job::c("killed_at_random.c", &[]).arg(delay_us.to_string()).run_to_any_end();
        assert_eq!(outcome.status.signal(), Some(libc::SIGKILL));
        for run in store::list(&outcome.path("gpumem-runs")).into_iter().map(store::load_folder) {
            assert!(run.unreadable.is_empty(), "{:?}", run.unreadable);
            if !run.records.is_empty() {
                assert_eq!(outcome.json()["processes"][0]["fate"], "vanished");
                records += 1;
            }
        }
    }
    println!("{records} kills came after the first save");
    assert!(records > 150);
}

#[test]
#[ignore = "make soak runs it"]
fn pytorch_and_jax_compute_the_same() {
    for name in ["torch", "jax"] {
        let job = || {
            Job::new(python_with("soak")).arg(source("tests/programs/other_framework.py")).arg(name)
        };
        let plain = job().without_preload().run().stdout;
        assert!(!plain.trim().is_empty());
        for sample in ["", "0"] {
            let outcome = job().env("GPUMEM_SAMPLE", sample).run();
            assert_eq!(outcome.stdout, plain);
            println!("{}", outcome.stderr);
            let findings = outcome.findings();
            let kept = findings.iter().find(|own| text(&own["source"]).starts_with("kept.append"));
            assert_eq!(kept.unwrap()["held_by"][0]["path"], "kept");
        }
    }
}

#[test]
#[ignore = "make soak runs it"]
fn a_thousand_searches_survive_threads_that_mutate_and_free() {
    let searches = crate::holders::search_while_mutating(1001);
    println!("{searches} searches");
    assert!(searches >= 1000);
}
