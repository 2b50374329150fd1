//! `gpumem fit`.

use std::fs;
use std::process::Command;

use crate::support::{Job, Outcome, gpumem, python_with, source};

/// Each example of c-tests/batch.c takes 3 MiB.
fn fit(flags: &[&str], arguments: &[&str]) -> Job {
    let program = Job::cuda("batch.c");
    let job = gpumem().on_simulator().arg("fit").args(flags).arg("--").arg("./program");
    fs::copy(program.path("program"), job.path("program")).unwrap();
    job.args(arguments)
}

fn answer(outcome: &Outcome) -> u64 {
    let word = outcome.stdout.strip_prefix("Use batch ").and_then(|own| own.split('.').next());
    word.unwrap_or_else(|| panic!("{}{}", outcome.stdout, outcome.stderr)).parse().unwrap()
}

#[test]
fn it_searches_where_nothing_predicts_and_takes_settings_as_run_does() {
    let outcome = fit(&["--device-limit", "900MiB"], &["{}"]).run();
    assert!((285..=300).contains(&answer(&outcome)), "{}", outcome.stderr);
    assert!(!outcome.path("gpumem-runs").exists());
}

#[test]
fn it_says_why_it_has_no_answer() {
    let nothing_fits = fit(&["--device-limit", "2MiB"], &["{}"]).run_to_status(1);
    assert!(nothing_fits.stdout.contains("No batch") && nothing_fits.stderr.contains("batch.c:"));
    for (job, reason) in [
        (fit(&[], &["32"]), "has no {}"),
        (fit(&["--start", "0"], &["{}"]), "--start"),
        (gpumem().args(["fit", "--", "sh", "-c", "echo bad flag {}; exit 7"]), "bad flag 8"),
        (gpumem().args(["fit", "--", "echo", "{}"]), "used no GPU"),
        (gpumem().args(["fit", "--", "./missing", "{}"]), "cannot run"),
    ] {
        let stderr = job.run_to_status(2).stderr;
        assert!(stderr.contains(reason), "{stderr}");
    }
}

#[test]
fn it_stops_what_it_started_and_nothing_else() {
    let mut bystander = Command::new("sleep").arg("300").spawn().unwrap();
    let outcome = fit(&["--timeout", "4"], &["{}", "ids"]).run_to_status(2);
    assert!(outcome.stderr.contains("raise --timeout"), "{}", outcome.stderr);
    let ids = fs::read_to_string(outcome.path("ids")).unwrap();
    assert_eq!(ids.lines().count(), 2);
    for id in ids.lines() {
        let state = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        assert!(state.is_empty() || state.contains(") Z "), "{state}");
    }
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().and(bystander.wait()).unwrap();
}

#[test]
#[ignore = "runs TensorFlow several times"]
fn a_training_loop_is_cut_short_and_takes_few_runs() {
    let script = source("tests/programs/models.py");
    let python = python_with("tf-2.22");
    let job = gpumem().on_simulator().with_xla_of("2.22");
    let outcome =
        job.args(["fit", "--"]).arg(python).arg(script).args(["dense", "{}", "endless"]).run();
    // Each example has a layer's result and its gradient, and the slab has 2,560 MiB.
    let most = (2560 << 20) / (2 * 128 * 6000 * 4);
    assert!((most * 88 / 100..most).contains(&answer(&outcome)), "{}", outcome.stderr);
    assert!(outcome.stderr.lines().count() <= 4, "{}", outcome.stderr);
}
