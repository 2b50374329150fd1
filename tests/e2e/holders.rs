//! What holds the memory.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gpumem_holders::Layout;
use gpumem_record::store;
use serde_json::Value;

use crate::support::{
    Job, Outcome, assert_at, built, gpumem, interpreters, number, output_of, python_with, source,
    text,
};

const SEARCH_LOG: &str = "a search for holders passed";

fn program(name: &str) -> Job {
    Job::new(python_with("tf-2.22")).arg(source("tests/programs/holders").join(name))
}

/// The corpus's programs that need none of these packages.
fn patterns(missing: &[&str]) -> Vec<(PathBuf, String)> {
    let scripts = store::list(&source("corpus/holders")).into_iter();
    let scripts =
        scripts.filter_map(|script| Some((script.clone(), fs::read_to_string(script).ok()?)));
    scripts
        .filter(|(_, code)| !missing.iter().any(|own| code.contains(&format!("# needs: {own}"))))
        .collect()
}

/// The programs run as fast as they can, so a few may be seen at a bad moment.
fn assert_most_are_named(python: &Path, missing: &[&str]) {
    let (patterns, mut misses) = (patterns(missing), Vec::new());
    for (script, code) in &patterns {
        let outcome = Job::new(python).arg(script).run();
        let held_by = code.lines().filter_map(|line| line.strip_prefix("# held by: "));
        let lines =
            outcome.stderr.lines().take_while(|line| !line.starts_with("2. ")).map(str::trim_start);
        let said: Vec<_> = lines
            .filter_map(|line| line.strip_prefix("held by ").or(line.strip_prefix("and also by ")))
            .collect();
        let is_said = |path: &str| {
            said.iter().any(|line| format!("{line}  ").starts_with(&format!("{path}  ")))
        };
        if held_by.clone().count() != said.len() || !held_by.clone().all(is_said) {
            println!("{}: {said:?}", script.display());
            misses.push(outcome.stderr);
            continue;
        }
        for path in
            outcome.findings().iter().take(1).flat_map(|top| top["held_by"].as_array().unwrap())
        {
            path["stored_at"].as_object().inspect(|_| assert_at(&path["stored_at"], "# stored"));
        }
    }
    println!("{}: {} of {} were missed", python.display(), misses.len(), patterns.len());
    assert!(patterns.len() >= 25 && misses.len() <= patterns.len() / 10, "{}", misses.concat());
}

#[test]
fn most_patterns_are_named() {
    assert_most_are_named(&python_with("tf-2.22"), &["tensorflow"]);
}

#[test]
#[ignore = "make test-matrix runs it"]
fn most_patterns_are_named_on_every_interpreter() {
    for (_, python) in interpreters() {
        assert_most_are_named(&python, &["tensorflow", "numpy"]);
        assert_why_answers(Job::new(&python).arg(source("tests/programs/holders/at_rest.py")));
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn layouts_agree_with_the_headers_of_every_interpreter() {
    let (folder, mut checked) = (tempfile::tempdir().unwrap(), BTreeSet::new());
    for (version, python) in interpreters() {
        let include = "import sysconfig; print(sysconfig.get_paths()['include'], end='')";
        let headers = PathBuf::from(output_of(Command::new(python).args(["-c", include])));
        if !headers.join("Python.h").exists() {
            println!("Python {version} has no headers in {}", headers.display());
            continue;
        }
        let (printer, mut compiler) = (folder.path().join("layout"), Command::new("cc"));
        compiler.arg("-I").arg(&headers).arg("-I").arg(headers.join("internal"));
        output_of(compiler.arg(source("c-tests/python_layout.c")).arg("-o").arg(&printer));
        let ours = format!("{:#?}", Layout::of(&version).unwrap());
        let ours =
            ours.replace("Some(", "").split_whitespace().collect::<String>().replace('{', ",");
        for line in output_of(&mut Command::new(&printer)).lines() {
            assert!(
                ours.contains(&format!(",{},", line.replace(' ', ""))),
                "{version}, {line}: {ours}"
            );
        }
        checked.insert(version);
    }
    println!("checked {checked:?}");
    assert!(!checked.is_empty(), "no interpreter has its headers");
}

fn assert_why_answers(job: Job) {
    let outcome = job.arg(built("gpumem")).run();
    let held: Vec<_> =
        outcome.stdout.lines().filter_map(|line| line.strip_prefix("   held by ")).collect();
    let paths: Vec<_> = held.iter().filter_map(|line| line.split("  ").next()).collect();
    let expected =
        ["by_key[...]", "by_number[-1099511627776]", "by_name['größe']", "odd", "head(.rest)*"];
    assert_eq!(paths[..paths.len().min(5)], expected, "{}", outcome.stdout);
    assert!(
        held[0].contains("MiB, a list of 100") && held[3].contains(r"<script>\u{1b}[2J"),
        "{held:?}"
    );
    assert!(!outcome.stdout.contains('\x1b'));
    for mut record in outcome.records() {
        record.names.source_lines.clear();
        assert!(!format!("{record:?}").contains("secret"));
    }
}

#[test]
fn why_answers_for_a_job_at_rest_with_names_and_no_values() {
    assert_why_answers(program("at_rest.py"));
}

#[test]
fn why_says_when_it_cannot_ask() {
    let off = program("at_rest.py").arg(built("gpumem")).env("GPUMEM_HOLDERS", "off").run();
    assert!(off.stdout.contains("GPUMEM_HOLDERS is off"), "{}", off.stdout);
    assert!(off.records().iter().all(|record| record.searches.is_empty()));
    let ended = gpumem().arg("why").arg(off.path("gpumem-runs")).run_to_status(2);
    assert!(ended.stderr.contains("is running on this machine"), "{}", ended.stderr);
}

fn assert_tensorflows_objects_are_followed(version: &str) {
    let job = Job::tensorflow(version, "tests/programs/holders/tensorflow_objects.py");
    let outcome = job.arg(built("gpumem")).on_simulator().run();
    let (device, host) = outcome.stdout.split_once(" on the host").unwrap();
    for words in ["held by tape  6", "held by variables  4", "held by model  3"] {
        assert!(device.contains(words), "{}", outcome.stdout);
    }
    assert!(host.contains("held by batches  "), "{}", outcome.stdout);
    let findings = outcome.findings();
    let found = findings.iter().find(|own| text(&own["source"]).contains("tf.square")).unwrap();
    assert_eq!((text(&found["space"]), text(&found["held_by"][0]["path"])), ("device", "outputs"));
    assert_at(&found["held_by"][0]["stored_at"], "outputs.append(logits)");
    assert!(text(&found["advice"]).contains("kept in outputs"), "{}", outcome.stderr);
}

#[test]
fn tensorflows_objects_lead_to_their_tensors() {
    assert_tensorflows_objects_are_followed("2.22");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn older_tensorflows_objects_lead_to_their_tensors() {
    ["2.10", "2.11", "2.15", "2.18"].into_iter().for_each(assert_tensorflows_objects_are_followed);
}

#[track_caller]
fn assert_recorder_holds(outcome: &Outcome) -> Value {
    let holder = outcome.findings()[0]["held_by"][0].clone();
    assert_eq!(holder["path"], "recorders[0].outputs", "{}", outcome.stderr);
    assert!(number(&holder["bytes"]) > 8 << 20 && number(&holder["length"]) > 32, "{holder}");
    holder
}

#[test]
fn a_killed_job_has_its_holder_in_every_view() {
    let outcome = program("keeper.py").arg("killed").arg(built("gpumem")).run_to_any_end();
    assert_eq!(outcome.status.code(), None, "{}", outcome.stderr);
    assert_at(&assert_recorder_holds(&outcome)["stored_at"], "self.outputs.append(output)");
    let screen = gpumem().arg("top").arg(outcome.path("gpumem-runs")).run().stdout;
    let page = fs::read_to_string(outcome.export("html")).unwrap();
    assert!(
        screen.contains("held by recorders[0].outputs")
            && page.contains("<code>recorders[0].outputs</code>"),
        "{screen}"
    );
    assert!(screen.contains("<b>List") && !page.contains("<b>List"));
}

#[test]
fn a_failure_is_reported_at_once_with_its_holder() {
    let outcome =
        program("keeper.py").arg("refused").env("GPUMEM_HOST_LIMIT", "600M").run_to_status(1);
    let (first_report, _) = outcome.stderr.split_once("Traceback").unwrap();
    assert!(first_report.contains("held by recorders[0].outputs"), "{}", outcome.stderr);
    assert_eq!(outcome.json()["verdict"], "out-of-memory");
    assert_recorder_holds(&outcome);
}

#[test]
fn a_sandbox_neither_kills_the_program_nor_goes_unmentioned() {
    assert_recorder_holds(&program("keeper.py").arg("filtered").run());
    let outcome = program("keeper.py").arg("forbidden").run();
    let report = outcome.json();
    assert_eq!(report["findings"][0]["held_by"], Value::Array(Vec::new()));
    assert!(report["notes"].to_string().contains("Holders were not sought: a sandbox"), "{report}");
}

#[test]
fn a_job_whose_memory_is_level_is_never_searched() {
    let code = "table = bytearray(200 << 20)\nfor _ in range(2000): batch = bytearray(1 << 20)";
    let outcome =
        Job::new(python_with("tf-2.22")).args(["-c", code]).env("GPUMEM_LOG", "info").run();
    assert!(outcome.stderr.contains("the exit report took"), "{}", outcome.stderr);
    assert!(!outcome.stderr.contains(SEARCH_LOG), "{}", outcome.stderr);
}

/// Returns how many searches there were.
pub fn search_while_mutating(questions: u32) -> usize {
    let job = program("mutating.py").arg(questions.to_string()).env("GPUMEM_LOG", "info");
    let outcome = job.timeout(Duration::from_secs(3600)).run();
    assert!(
        !outcome.stderr.contains("internal error") && !outcome.stderr.contains("Traceback"),
        "{}",
        outcome.stderr
    );
    let records = outcome.records();
    assert_eq!(records[0].coverage.no_search, None);
    outcome.stderr.matches(SEARCH_LOG).count()
}

#[test]
fn searches_survive_threads_that_mutate_and_free() {
    assert!(search_while_mutating(5) >= 4);
}

#[test]
fn an_executable_with_a_stub_for_malloc_gets_the_thread_that_searches() {
    Job::c("malloc_stub.c", &["-fno-pie", "-no-pie"]).run();
}
