//! The `gpumem` command.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use gpumem_record::store;
use serde_json::Value;

use crate::support::{Job, compile, gpumem, source};

#[test]
fn run_sets_the_preload_and_the_variables() {
    let job = gpumem().args(["run", "--sample", "0", "--"]);
    let program = compile("heap_routes.c", job.folder(), "leaks", &[]);
    let outcome = job.arg(program).run();
    outcome.assert_blames("leaked", "pvalloc(65000)");
    assert_eq!(outcome.stdout, "done\n");

    let echo =
        gpumem().env("LD_PRELOAD", "libm.so.6").args(["run", "sh", "-c", "echo $LD_PRELOAD"]);
    assert!(echo.run().stdout.ends_with("/libgpumem.so:libm.so.6\n"));
}

#[test]
fn run_ends_as_its_program_does() {
    gpumem().args(["run", "--", "sh", "-c", "exit 9"]).run_to_status(9);
    let killed = gpumem().args(["run", "--", "sh", "-c", "kill -TERM $$"]).run_to_any_end();
    assert_eq!(killed.status.signal(), Some(libc::SIGTERM));
    assert!(
        gpumem()
            .args(["run", "--", "no-such-program"])
            .run_to_status(127)
            .stderr
            .contains("no-such-program")
    );
    let refused = gpumem().args(["run", "--host-limit", "-1", "--", "true"]).run_to_status(2);
    assert!(refused.stderr.contains("GPUMEM_HOST_LIMIT") && refused.stderr.contains("negative"));
}

#[test]
fn report_repeats_the_exit_report_after_the_program_is_gone() {
    let outcome = Job::c("heap_routes.c", &[]).exact().run();
    fs::remove_file(outcome.path("program")).unwrap();
    let saved =
        gpumem().arg("report").arg(outcome.path("gpumem-runs")).args(["--output", "out.txt"]).run();
    assert!(outcome.stderr.contains("gpumem: LEAKED") && outcome.stderr.contains("heap_routes.c:"));
    let without_hint = |report: &str| report.split("More:").next().unwrap().to_owned();
    assert_eq!(
        without_hint(&fs::read_to_string(saved.path("out.txt")).unwrap()),
        without_hint(&outcome.stderr)
    );
    assert_eq!(saved.stdout, "");
}

#[test]
fn report_names_the_cause_when_it_cannot_read_a_run() {
    let outcome = Job::c("endings.c", &[]).run_to_status(42);
    let run = store::locate(&outcome.path("gpumem-runs")).unwrap();
    let record = store::record_files(&run).remove(0);
    let refused = gpumem().arg("report").arg(&run).arg("--output").arg(&record).run_to_status(2);
    assert!(refused.stderr.contains("not overwritten"));

    let whole = fs::read(&record).unwrap();
    fs::write(&record, &whole[..whole.len() / 2]).unwrap();
    let cases = [
        (run, "truncated"),
        (outcome.path("program"), "not a gpumem record"),
        ("absent".into(), "No such file"),
        (".".into(), "no gpumem run"),
    ];
    for (path, cause) in cases {
        let refused = gpumem().arg("report").arg(path).run_to_status(2);
        assert!(
            refused.stderr.contains(cause) && refused.stderr.lines().count() == 1,
            "{}",
            refused.stderr
        );
    }
}

/// Estimates of growth, which move as the analysis improves. A rise of under a second has no rate
/// in time, where it once had a wild one.
fn is_near(key: &str, now: &Value, then: &Value) -> bool {
    let ratio = || now.as_f64().zip(then.as_f64()).map(|(now, then)| now / then);
    match key {
        "bytes_per_minute" | "seconds_left" if now.is_null() => true,
        "bytes_per_step" | "steps_left" | "blocks" => {
            ratio().is_some_and(|own| (own - 1.0).abs() < 0.1)
        }
        _ => false,
    }
}

/// Whether `now` has every field of `then`, with the same value.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().all(|(key, then)| {
            now.get(key).is_some_and(|now| keeps(now, then) || is_near(key, now, then))
        }),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn a_record_of_every_format_version_gives_the_report_that_it_gave() {
    let versions = (1..=gpumem_record::format::VERSION).map(|version| version.to_string());
    for version in versions.chain(["3-holders", "3-plan", "3-trace"].map(String::from)) {
        let record = source(&format!("tests/fixtures/format-{version}.gpumem"));
        let then: Value =
            serde_json::from_slice(&fs::read(record.with_extension("json")).unwrap()).unwrap();
        let now = gpumem().args(["report", "--format", "json"]).arg(record).run().stdout;
        assert!(then["findings"][0]["location"].is_object(), "fixture {version} shows nothing");
        assert!(keeps(&serde_json::from_str(&now).unwrap(), &then), "{now}");
    }
}
