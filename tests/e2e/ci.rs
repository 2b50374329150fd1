//! What a CI job reads, and the set-up of this project's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Job, Outcome, gpumem, output_of, python_with, source, text};

const LINE: &str = "kept.append(bytes(1 << 20))  # ``` | ]]> <b>@all</b> &amp; \u{1b}[2J \u{ffff}";
const SHOWN: &str = r"kept.append(bytes(1 << 20))  # ``` | ]]> <b>@all</b> &amp; \u{1b}[2J";

fn read(file: &Path) -> Value {
    let job = Job::new(python_with("tf-2.22")).without_preload();
    let job = job.arg(source("tests/programs/read_ci_formats.py")).arg(file);
    serde_json::from_str(&job.run().stdout).unwrap()
}

fn junit(run: &Outcome, flags: &[&str], status: i32) -> Value {
    let job = gpumem().arg("check").arg(run.path("gpumem-runs")).args(flags);
    read(&job.args(["--format=junit", "-o", "out.xml"]).run_to_status(status).path("out.xml"))
}

#[test]
fn markdown_and_junit_keep_the_programs_text_as_text() {
    let (job, name) = (Job::new(python_with("tf-2.22")), "<a>|`&\".py");
    fs::write(job.path(name), format!("kept = []\nfor _ in range(300):\n    {LINE}\n")).unwrap();
    let outcome = job.arg(name).run();

    let tokens: Vec<[String; 2]> =
        serde_json::from_value(read(&outcome.export("markdown"))).unwrap();
    let of =
        |kind: &str| Vec::from_iter(tokens.iter().filter(|own| own[0] == kind).map(|own| &own[1]));
    assert_eq!(of("text")[0], "gpumem: GROWING");
    assert!(of("fence")[0].contains(SHOWN), "{tokens:?}");
    assert_eq!(of("code_inline")[0], &format!("{name}:3 in <module>"));
    assert!(of("code_inline")[1].starts_with(SHOWN), "{tokens:?}");
    assert!(of("html_inline").is_empty() && of("html_block").len() == 2, "{tokens:?}");
    assert!(!of("text").iter().any(|own| own.contains('@')), "{tokens:?}");

    let seen = junit(&outcome, &["--max-growth=10M", "--max-peak=10G", "--fail-on-crash"], 1);
    let counts = json!({ "name": "gpumem._a_____", "tests": "4", "failures": "2", "errors": "0" });
    assert_eq!(seen["suite"], counts);
    let cases = &seen["cases"];
    assert_eq!([&cases["peak on the host"], &cases["exit status"]], [&json!([]); 2]);
    assert!(text(&cases["verdict"][0][1]).starts_with("GROWING"), "{seen}");
    let growth = &cases["growth on the host"][0];
    assert!(growth[0] == "failure" && text(&growth[2]).contains(SHOWN), "{seen}");

    let report = outcome.export("json");
    let refused = gpumem().arg("diff").args([&report, &report]).run_to_status(2);
    assert!(refused.stderr.contains("is a JSON report") && refused.stderr.contains("run's folder"));
}

#[test]
fn junit_has_an_error_where_check_cannot_tell() {
    let seen = junit(&Job::new(python_with("tf-2.22")).args(["-c", "pass"]).run(), &[], 2);
    assert_eq!([&seen["suite"]["errors"], &seen["cases"]["verdict"][0][0]], ["1", "error"]);
}

#[test]
fn set_up_lists_what_is_missing_where_it_cannot_install() {
    let job = Job::new("/usr/bin/env").without_preload();
    for name in ["bash", "dirname", "sed", "sort", "cut", "awk"] {
        let path = output_of(Command::new("sh").args(["-c", "command -v $0", name]));
        symlink(path.trim(), job.path(name)).unwrap();
    }
    let path = job.folder().to_owned();
    let job = job.env("PATH", path).arg(source("scripts/install-tools")).arg("test");
    let said = job.run_to_status(1).stderr;
    for words in ["only on Debian", "Rust 1.", "Python 3.10", "tmux", "promtool"] {
        assert!(said.contains(words), "{said}");
    }
    assert!(!said.contains("jemalloc"), "{said}");
}
