//! Processes that never reach their exit.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use serde_json::Value;

use crate::support::{
    Job, MIB, Outcome, assert_at, built, compile, gpumem, number, python_with, source,
};

fn bare(way: &str) -> Job {
    Job::c("killed.c", &[]).arg(way)
}

fn supervised(way: &str) -> Job {
    let job = gpumem().args(["run", "--"]);
    let program = compile("killed.c", job.folder(), "program", &[]);
    job.arg(program).arg(way)
}

/// The kernel says that this much is free, and that it has killed nothing so far.
fn with_free_mib(job: Job, mib: u64, preloads: &str) -> Job {
    let library = compile("fake_kernel.c", job.folder(), "fake.so", &["-shared", "-fPIC"]);
    fs::write(job.path("meminfo"), format!("MemAvailable: {} kB\n", mib << 10)).unwrap();
    fs::write(job.path("oom_kills"), "oom_kill 0\n").unwrap();
    job.env("LD_PRELOAD", format!("{preloads} {}", library.display()).trim())
}

#[track_caller]
fn dies_of(job: Job, signal: i32) -> (Outcome, Value) {
    let outcome = job.run_to_any_end();
    assert_eq!(outcome.status.signal(), Some(signal), "{}", outcome.stderr);
    let report = outcome.json();
    (outcome, report)
}

#[test]
fn a_kill_or_a_crash_leaves_the_whole_diagnosis() {
    for (way, signal, code) in [
        ("kill", libc::SIGKILL, "malloc(MIB)"),
        ("crash", libc::SIGSEGV, "malloc(MIB)"),
        ("mapped", libc::SIGKILL, "mmap(NULL"),
    ] {
        let (_, report) = dies_of(bare(way), signal);
        assert_eq!(
            (&report["verdict"], &report["processes"][0]["fate"]),
            (&"growing".into(), &"vanished".into()),
            "{way}"
        );
        assert_at(&report["findings"][0]["location"], code);
        assert!(number(&report["spaces"][0]["live_bytes"]) >= 200 * MIB, "{way}");
    }
}

#[test]
fn a_kill_near_the_limit_is_out_of_memory_though_no_call_touched_the_pages() {
    let preload = built("libgpumem.so").display().to_string();
    let (_, report) = dies_of(with_free_mib(bare("touched"), 60, &preload), libc::SIGKILL);
    let top = &report["findings"][0];
    assert_eq!((&top["kind"], &top["failure"]["killed"]), (&"out-of-memory".into(), &true.into()));
    assert_at(&top["location"], "malloc(700 * MIB)");
    assert!(number(&top["bytes"]) >= 700 * MIB);
}

#[test]
fn a_fatal_signal_leaves_one_report_and_the_programs_handlers_alone() {
    let in_hook = bare("term-in-hook").exact();
    for job in [bare("term"), in_hook, bare("term-beside-thread"), supervised("term")] {
        let (outcome, report) = dies_of(job, libc::SIGTERM);
        assert_eq!((outcome.headlines().len(), &report["processes"][0]["signal"]), (1, &15.into()));
        assert!(outcome.stderr.contains("The process was ended by SIGTERM"), "{}", outcome.stderr);
        assert!(!outcome.stderr.contains("never freed"));
    }
}

#[test]
fn python_reports_on_ctrl_c_and_on_sigterm_and_is_read_after_a_kill() {
    for (name, signal) in
        [("SIGINT", libc::SIGINT), ("SIGTERM", libc::SIGTERM), ("SIGKILL", libc::SIGKILL)]
    {
        let job =
            Job::new(python_with("tf-2.22")).arg(source("tests/programs/interrupted.py")).arg(name);
        let (outcome, report) = dies_of(job, signal);
        assert_at(&report["findings"][0]["location"], "kept.append");
        assert_eq!(outcome.headlines().len(), usize::from(name != "SIGKILL"));
        assert_eq!(outcome.stderr.contains("KeyboardInterrupt"), name == "SIGINT");
    }
}

#[test]
fn run_prints_what_a_killed_program_could_not() {
    let (outcome, _) = dies_of(with_free_mib(supervised("kill"), 8000, ""), libc::SIGKILL);
    outcome.assert_blames("growing", "malloc(MIB)");
    assert!(outcome.stderr.contains("was killed by SIGKILL"), "{}", outcome.stderr);

    let (outcome, report) = dies_of(with_free_mib(supervised("oom"), 8000, ""), libc::SIGKILL);
    outcome.assert_blames("out-of-memory", "malloc(MIB)");
    assert!(
        outcome.headlines()[0].contains("killed by the kernel's OOM killer"),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        (&report["processes"][0]["fate"], &report["findings"][0]["failure"]["cause"]),
        (&"oom-killer".into(), &"growth".into())
    );
}

#[test]
fn run_passes_a_signal_on_once() {
    for way in ["echo-parent", "echo-group"] {
        assert_eq!(supervised(way).run().numbers(), [1], "{way}");
    }
}

/// Runs a script in which `$0` is the command, beside the program.
fn in_shell(script: &str) -> String {
    let job = Job::new("bash").without_preload().args(["-c", script]).arg(built("gpumem"));
    compile("killed.c", job.folder(), "program", &[]);
    job.run().stdout
}

#[test]
fn run_stands_in_for_the_programs_parent_and_group() {
    let ready = "trap 'echo ready' USR1; $0 run sh -c 'kill -USR1 $PPID; sleep 0.5'; echo $?";
    assert_eq!(in_shell(ready), "ready\n0\n");
    // `timeout` moves to a group of its own.
    let left = "trap : TERM; $0 run timeout 60 sh -c \"kill -TERM -$$; sleep 50\"; echo $?";
    assert_eq!(in_shell(left), "143\n");
    let stale = "$0 run sleep 50 & sleep 1; pkill -f -P $! signal-witness; sleep 2; kill $!; wait $!; echo $?";
    assert_eq!(in_shell(stale), "143\n");
    let ignored = "trap '' PIPE; $0 run sh -c 'kill -PIPE $$; echo alive'";
    assert_eq!(in_shell(ignored), "alive\n");
}

#[test]
fn runs_own_report_spares_a_log_and_the_status() {
    let log = "echo first > log; $0 run --report /dev/stdout ./program kill >> log; head -2 log";
    assert!(in_shell(log).starts_with("first\ngpumem: GROWING"));
    assert_eq!(in_shell("$0 run ./program kill 2>&1 | true; echo ${PIPESTATUS[0]}"), "137\n");
}

#[test]
fn the_service_thread_keeps_out_of_the_programs_way() {
    bare("alone").run().assert_verdict("growing");
    let outcome = bare("first-thread-ends").run();
    assert_eq!((outcome.stdout.as_str(), outcome.headlines().len()), ("buffered\n", 1));
}

#[test]
fn a_folder_that_goes_costs_one_warning() {
    let outcome = bare("vanish").run();
    assert_eq!((outcome.stderr.matches("cannot save").count(), outcome.headlines().len()), (1, 1));
}

#[test]
fn old_runs_are_pruned() {
    let job = Job::new("sh").env("GPUMEM_KEEP", "3");
    compile("endings.c", job.folder(), "program", &[]);
    let script = "mkdir -p gpumem-runs/mine-1-00aa; touch gpumem-runs/mine-1-00aa/notes; for n in 1 2 3 4 5 6; do ./program; done; ls gpumem-runs";
    let listed = job.args(["-c", script]).run().stdout;
    assert_eq!((listed.matches("program-").count(), listed.matches("mine-").count()), (3, 1));
}

#[test]
fn where_a_kill_takes_the_whole_cgroup_the_report_comes_first() {
    let script = "import os, time
kept = [bytearray(b'x' * 2**20) for _ in range(100)]
time.sleep(2)
with open('new', 'w') as file:
    file.write('anon 850000000\\nshmem 0\\n')
os.rename('new', 'memory.stat')
while not os.path.exists('report'):
    time.sleep(0.05)
time.sleep(0.2)
os.killpg(0, 9)";
    let job = gpumem().args(["run", "--report", "report", "--"]).arg(python_with("tf-2.22"));
    for (file, text) in [
        ("train.py", script),
        ("cgroup", "0::/pod\n"),
        ("memory.oom.group", "1\n"),
        ("memory.max", "1000000000\n"),
    ] {
        fs::write(job.path(file), text).unwrap();
    }
    let outcome = with_free_mib(job, 8192, "").arg("train.py").run_to_any_end();
    let report = fs::read_to_string(outcome.path("report")).unwrap();
    assert_eq!(outcome.status.signal(), Some(libc::SIGKILL));
    assert!(report.contains("nearly full") && report.contains("train.py:2"), "{report}");
}
