//! Two moments of a running job.

use std::fs;

use serde_json::Value;

use crate::notebook::assert_shows;
use crate::support::{Job, MIB, built, gpumem, number, python_with, source};

fn job() -> Job {
    let job = Job::new(python_with("tf-2.22")).arg(source("tests/programs/two_moments.py"));
    job.arg(built("gpumem"))
}

#[test]
fn diff_shows_what_changed_since_a_mark_and_only_the_holder_that_gained() {
    let outcome = job().run();
    let said = |file| fs::read_to_string(outcome.path(file)).unwrap();
    assert_shows(&said("unmarked"), &["has no mark; set one with gpumem mark"]);
    let parts = ["+40 MiB two_moments.py:15", "held by late 40 MiB", "-70 MiB two_moments.py:20"];
    assert_shows(&said("since"), &["on the host", "since the mark first"]);
    assert_shows(&said("since"), &parts);
    assert!(!said("since").contains("early"), "{}", said("since"));

    // The marks outlive the job.
    let diff = |flags: &[&str]| gpumem().arg("diff").arg(outcome.path("gpumem-runs")).args(flags);
    let json = diff(&["--since=first", "--until=second", "--format=json"]).run().stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    let top = &json["spaces"][0]["changes"][0];
    let mib = |side: &str| number(&top[side]["live_bytes"]) / MIB;
    assert_eq!((mib("before"), mib("after"), number(&top["line"])), (100, 140, 15), "{top}");
    assert_eq!(top["held_by"][0]["path"], "late");
    for (flags, cause) in [
        (&[][..], "is running on this machine"),
        (&["--since=second", "--until=first"], "was set before"),
        (&["--since=third"], "the run has first, second"),
        (&["--since=../first"], "letters, digits"),
    ] {
        assert_shows(&diff(flags).run_to_status(2).stderr, &[cause]);
    }
}

#[test]
fn a_job_that_is_not_searched_still_gives_its_lines() {
    let outcome = job().env("GPUMEM_HOLDERS", "off").run();
    let said = fs::read_to_string(outcome.path("since")).unwrap();
    assert_shows(&said, &["GPUMEM_HOLDERS is off", "+40 MiB two_moments.py:15", "-70 MiB"]);
    assert!(!said.contains("held by"), "{said}");
}
