//! Python stacks, and which processes of a run report.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Job, Outcome, compile, interpreters, output_of, source, text};

fn program(name: &str) -> PathBuf {
    source("tests/programs").join(name)
}

fn python() -> PathBuf {
    interpreters().remove(0).1
}

fn assert_stack_is_true(outcome: &Outcome) {
    let top = outcome.assert_blames("growing", "libc.malloc(1 << 20)");
    let frames =
        top["stack"].as_array().unwrap().iter().filter(|frame| frame.get("module").is_none());
    let found: Value =
        frames.map(|frame| json!([frame["file"], frame["line"], frame["function"]])).collect();
    assert_eq!(found, serde_json::from_str::<Value>(&outcome.stdout).unwrap());
    assert_eq!(top["bytes"], 40 << 20);
}

fn check_interpreter(python: &Path) {
    for name in ["plain.py", "größe.py", "訓練 🐍.py"] {
        let job = Job::new(python);
        let script = job.path(name);
        fs::copy(program("python_stack.py"), &script).unwrap();
        assert_stack_is_true(&job.arg(script).run());
    }
    let findings = Job::new(python).arg(program("reused_code.py")).run().findings();
    let files: Vec<_> = findings.iter().map(|finding| text(&finding["location"]["file"])).collect();
    assert_eq!(files, ["/cells/leaky.py"]);
    for _ in 0..10 {
        Job::new(python).arg(program("daemon_threads.py")).exact().run();
    }
}

#[test]
fn python_stacks_are_true() {
    check_interpreter(&python());
}

#[test]
#[ignore = "make test-matrix runs it"]
fn python_stacks_are_true_on_every_interpreter() {
    for (version, python) in interpreters() {
        println!("Python {version}: {}", python.display());
        check_interpreter(&python);
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn free_threaded_builds_give_true_stacks_in_every_thread() {
    let listed = output_of(Command::new(source("scripts/list-pythons")).arg("t"));
    assert!(!listed.is_empty(), "name a free-threaded Python in EXTRA_PYTHONS");
    for (_, python) in listed.lines().filter_map(|line| line.split_once(' ')) {
        assert_stack_is_true(&Job::new(python).arg(program("python_stack.py")).run());
        Job::new(python).arg(program("daemon_threads.py")).exact().run();
        let job = Job::new(python).arg("main.py");
        let script = "import ctypes, threading
libc = ctypes.CDLL(None)
def grow():
    for _ in range(100):
        libc.malloc(1 << 20)
threading.Thread(target=grow).start()";
        fs::write(job.path("main.py"), script).unwrap();
        let outcome = job.run();
        outcome.assert_blames("growing", "libc.malloc");
        assert!(outcome.stderr.contains("its own objects in mimalloc"), "{}", outcome.stderr);
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn python_stacks_are_true_when_libpython_is_loaded_late() {
    let describe = "import sys, sysconfig as c; print(sys.base_prefix); print('%s/libpython%s.so.1.0' % tuple(c.get_config_vars('LIBDIR', 'LDVERSION')))";
    let mut checked = 0;
    for (version, python) in interpreters() {
        let described = output_of(Command::new(python).args(["-c", describe]));
        let (home, library) = described.trim().split_once('\n').unwrap();
        if !Path::new(library).exists() {
            println!("Python {version} in {home} has no shared library");
            continue;
        }
        println!("Python {version}: {library}");
        let job = Job::c("late_python.c", &[]).env("PYTHONHOME", home).arg(library);
        assert_stack_is_true(&job.arg(program("python_stack.py")).run());
        checked += 1;
    }
    assert!(checked > 0, "no shared libpython was found");
}

#[test]
fn imports_are_warm_up_but_a_module_that_does_the_work_is_not() {
    let grow = "kept = [bytearray(1 << 20) for _ in range(50)]\n";
    let job = Job::new(python()).env("PYTHONPATH", "site-packages").args(["-c", "import library"]);
    fs::create_dir(job.path("site-packages")).unwrap();
    fs::write(job.path("site-packages/library.py"), grow).unwrap();
    job.run().assert_verdict("inconclusive");

    let job = Job::new(python()).args(["-c", "import mine"]);
    fs::write(job.path("mine.py"), grow).unwrap();
    job.run().assert_blames("growing", "bytearray");
}

#[test]
fn text_from_the_program_stays_text_and_the_report_keeps_its_size() {
    let name = format!("a\x1b[2J\n\"{}.py", "é".repeat(100));
    let line =
        format!("    kept.append(bytearray(1 << 20))  # \x1b]0;title\x07 {}\n", "訓".repeat(200));
    let job = Job::new(python()).arg(&name);
    fs::write(job.path(&name), format!("kept = []\nfor _ in range(12):\n{}", line.repeat(20)))
        .unwrap();
    let outcome = job.run();
    assert!(!outcome.stderr.contains(['\x1b', '\x07']));
    assert!(outcome.stderr.lines().count() <= 30, "{}", outcome.stderr);
    let is_narrow = |line: &str| line.chars().count() + line.matches('訓').count() <= 100;
    assert!(outcome.stderr.lines().all(is_narrow), "{}", outcome.stderr);
    let findings = outcome.findings();
    assert_eq!(findings.len(), 20);
    assert!(text(&findings[0]["location"]["file"]).ends_with(&name));
}

#[test]
fn small_programs_print_nothing_and_leave_no_file() {
    let outcome = Job::new("sh").args(["-c", "uname; echo $$ >/dev/null"]).run();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("Linux\n", ""));
    assert!(!outcome.path("gpumem-runs").exists());
}

#[test]
fn the_topmost_process_reports_for_its_descendants() {
    let launch =
        || Job::new(python()).args([program("launcher.py"), python(), program("python_stack.py")]);
    let outcome = launch().run();
    outcome.assert_blames("growing", "libc.malloc");
    assert_eq!((outcome.headlines().len(), outcome.records().len()), (1, 2));

    let job = launch().env("GPUMEM_DIR", "none");
    let temporary = job.path("temporary");
    fs::create_dir(&temporary).unwrap();
    let outcome = job.env("TMPDIR", &temporary).run();
    assert!(
        outcome.stderr.contains("libc.malloc") && !outcome.stderr.contains("More:"),
        "{}",
        outcome.stderr
    );
    assert!(
        !outcome.path("gpumem-runs").exists() && fs::read_dir(temporary).unwrap().next().is_none()
    );
}

#[test]
fn a_cuda_process_prints_even_under_a_launcher() {
    let job = Job::new(python()).on_simulator().env("GPUMEM_REPORT", "/dev/stderr");
    let client = compile("pool_reserve.c", job.folder(), "client", &["-lcuda", "-lcudart"]);
    assert_eq!(job.args([program("launcher.py"), client]).run().headlines().len(), 2);
}

#[test]
fn a_helper_that_outlives_its_job_reports_only_if_it_has_a_finding() {
    for (way, runs) in [("idle", 1), ("grow", 2)] {
        // The pipe keeps the shell alive until the helper has ended.
        let job = Job::new("sh").args(["-c", r#""$@" 2>&1 | cat >&2"#, "sh"]);
        let outcome = job.arg(&interpreters()[0].1).arg(program("left_behind.py")).arg(way).run();
        let folders = fs::read_dir(outcome.path("gpumem-runs")).unwrap().count();
        assert_eq!((outcome.headlines().len(), folders), (runs, runs), "{}", outcome.stderr);
        assert_eq!(outcome.records().len(), 3 - runs);
    }
}
