//! `gpumem check` and `gpumem diff`.

use std::fs;

use gpumem_record::store;
use serde_json::Value;

use crate::support::{self, Job, MIB, Outcome, number, python_with, source};

/// Each run is of a copy in its own folder.
fn run(kept_steps: &str) -> Outcome {
    let job = Job::new(python_with("tf-2.22"));
    fs::copy(source("tests/programs/regression.py"), job.path("regression.py")).unwrap();
    job.args(["regression.py", kept_steps]).run()
}

fn gpumem(command: &str, runs: &[&Outcome]) -> Job {
    support::gpumem().arg(command).args(runs.iter().map(|run| run.path("gpumem-runs")))
}

#[test]
fn check_fails_on_growth_or_a_threshold_and_says_when_it_cannot_tell() {
    let (steady, levelled, growing) = (run("0"), run("60"), run("300"));
    gpumem("check", &[&steady]).args(["--max-growth", "4M", "--max-peak", "1 GiB"]).run();
    gpumem("check", &[&levelled]).run();
    let failed = gpumem("check", &[&levelled]).args(["--max-growth", "30M"]).run_to_status(1);
    assert!(failed.stdout.contains("over --max-growth 30 MiB"), "{}", failed.stdout);
    assert!(failed.stdout.contains("MiB  regression.py:9 in <module>"), "{}", failed.stdout);
    assert!(
        gpumem("check", &[&steady])
            .args(["--max-peak", "30M"])
            .run_to_status(1)
            .stdout
            .contains("--max-peak")
    );
    assert!(gpumem("check", &[&growing]).run_to_status(1).stdout.contains("regression.py:9"));
    gpumem("check", &[&Job::c("endings.c", &[]).run_to_status(42)]).run_to_status(1);

    let short = Job::new(python_with("tf-2.22")).args(["-c", "pass"]).run();
    assert!(gpumem("check", &[&short]).run_to_status(2).stderr.contains("cannot tell"));
    gpumem("check", &[&steady]).args(["--max-peak", "lots"]).run_to_status(2);
    let folder = store::locate(&steady.path("gpumem-runs")).unwrap();
    fs::write(folder.join("1-1.gpumem"), "cut").unwrap();
    assert!(gpumem("check", &[&steady]).run_to_status(2).stderr.contains("cannot be read"));
}

#[test]
fn diff_puts_the_line_that_changed_first() {
    let (before, after) = (run("0"), run("300"));
    let text = gpumem("diff", &[&before, &after]).run().stdout;
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[0], "gpumem: steady -> growing");
    assert!(
        lines[3].trim().starts_with("+300 MiB")
            && lines[3].ends_with("regression.py:9 in <module>"),
        "{text}"
    );

    let json = gpumem("diff", &[&after, &before]).args(["--format", "json"]).run().stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    let change = |change: &Value| {
        number(&change["before"]["peak_bytes"]).abs_diff(number(&change["after"]["peak_bytes"]))
            / MIB
    };
    assert!(
        json["changes"].as_array().unwrap().iter().map(change).filter(|&mib| mib > 2).eq([300]),
        "{json}"
    );
    assert!(gpumem("diff", &[&after, &after]).run().stdout.contains("No line changed"));
}
