//! What is the program's own stays so: its signals, threads, locks, folders and address space.

use std::fs;

use crate::support::{Job, MIB, built, compile, number, python_with, source};

fn python(way: &str) -> Job {
    Job::new(python_with("tf-2.22")).arg(source("tests/programs/manners.py")).arg(way)
}

#[test]
fn a_handler_may_stop_its_thread_or_jump_away() {
    Job::c("handlers.c", &[]).run();
    Job::c("handlers.c", &[]).exact().env("GPUMEM_HOST_LIMIT", "4G").run();
}

#[test]
fn a_handler_may_commit_pages_on_a_small_stack_and_a_vfork_child_may_set_its_own() {
    for way in ["fault", "vfork"] {
        Job::c("manners.c", &[]).arg(way).run();
    }
}

#[test]
fn a_descendants_own_pipe_is_not_taken_for_the_suppressions() {
    let script = "echo x | GPUMEM_SUPPRESS=/dev/stdin LD_PRELOAD=$0 sh -c 'echo hello | wc -c'";
    let job = Job::new("sh").without_preload().args(["-ec", script]).arg(built("libgpumem.so"));
    assert_eq!(job.run().numbers(), [6]);
}

#[test]
fn addresses_become_memory_when_they_are_made_writable() {
    let job = || Job::c("manners.c", &[]).arg("commit");
    let top = job().run().assert_blames("growing", "commit(start + ");
    assert_eq!(number(&top["bytes"]), 200 * MIB);
    let [granted] = job().env("GPUMEM_HOST_LIMIT", "64M").run().numbers();
    assert!((48..64).contains(&granted), "{granted}");
}

#[test]
fn a_small_program_can_lock_all_its_memory() {
    Job::c("manners.c", &[]).arg("lock-all").run();
}

#[test]
fn gpumem_stands_down_beside_a_sanitizer_and_will_not_feign_a_limit() {
    for flag in ["-fsanitize=thread", "-fsanitize=leak", "-fsanitize=address"] {
        let job = || Job::c("manners.c", &[flag]).arg("plain");
        let said = job().run().stderr;
        assert!(said.contains("sanitizer") && said.lines().count() == 1, "{flag}: {said}");
        job().env("GPUMEM_HOST_LIMIT", "1G").run_to_status(2);
    }
}

#[test]
fn each_library_reaches_the_cuda_runtime_that_it_was_linked_to() {
    let job = Job::new(python_with("tf-2.22"));
    for release in [12, 13] {
        let (name, versions) = (format!("libcudart.so.{release}"), job.path("versions"));
        fs::write(&versions, format!("{name} {{ global: cuda*; }};")).unwrap();
        let link = format!("-Wl,-soname,{name},--version-script={}", versions.display());
        let flags = ["-shared", "-fPIC", &format!("-DRELEASE={release}"), &link];
        let runtime = compile("two_runtimes.c", job.folder(), &name, &flags);
        let flags = ["-shared", "-fPIC", runtime.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"];
        compile("two_runtimes.c", job.folder(), &format!("user{release}.so"), &flags);
    }
    let script = "import ctypes as c; print(*(c.CDLL(f'./user{n}.so', c.RTLD_GLOBAL).ask() for n in (12, 13)))";
    assert_eq!(job.args(["-c", script]).run().numbers(), [12, 13]);
}

#[test]
fn a_folder_that_the_program_removed_is_not_made_again() {
    let job = Job::new("sh").args(["-ec", r#"mkdir job; cd job; exec "$0" "$@""#]);
    let job = job.arg(python_with("tf-2.22")).arg(source("tests/programs/manners.py"));
    let outcome = job.arg("remove_folder").run();
    assert!(!outcome.path("job").exists() && outcome.headlines().len() == 1, "{}", outcome.stderr);
}

#[test]
fn a_report_leaves_the_programs_lock_on_its_script() {
    assert!(python("lock_script").run().stderr.contains("OUT-OF-MEMORY"));
}

#[test]
fn trimming_makes_way_for_a_program_that_must_have_one_thread_and_comes_back() {
    python("one_thread").env("GPUMEM_TRIM", "on").run();
}

#[test]
fn suppressions_from_a_pipe_reach_the_program_behind_a_wrapper() {
    let script = r#"GPUMEM_SUPPRESS=/dev/fd/9 LD_PRELOAD=$0 env "$@" 9< <(echo regression.py)"#;
    let job = Job::new("bash").without_preload().args(["-ec", script]).arg(built("libgpumem.so"));
    let job = job.arg(python_with("tf-2.22")).arg(source("tests/programs/regression.py"));
    let outcome = job.arg("300").run();
    outcome.assert_no_finding();
    assert!(outcome.stderr.contains("GPUMEM_SUPPRESS left out"), "{}", outcome.stderr);
}

#[test]
fn short_of_memory_the_report_is_shorter_and_the_program_goes_on() {
    let outcome = python("short_of_memory").run();
    assert_eq!(outcome.stdout, "caught\n");
    outcome.assert_verdict("out-of-memory");
    assert!(outcome.stderr.contains("Memory was short, so only"), "{}", outcome.stderr);
}

#[test]
fn the_device_limit_holds_after_gpumem_was_refused_memory() {
    let job = python("cap_after_a_shortage").on_simulator().env("GPUMEM_DEVICE_LIMIT", "1G");
    assert_eq!(job.run().numbers(), [1024]);
}

#[test]
fn a_member_says_once_that_its_groups_file_is_gone_or_cut_short() {
    for way in ["delete_group_file", "truncate_group_file"] {
        let job = python(way).env("GPUMEM_HOST_LIMIT", "1G");
        let name = job.folder().to_owned();
        let said = job.env("GPUMEM_GROUP", name).run().stderr;
        assert_eq!(said.matches("GPUMEM_GROUP was deleted or damaged").count(), 1, "{said}");
    }
}

#[test]
fn of_many_workers_only_some_are_read_at_exit_and_the_one_that_leaks_is_among_them() {
    let outcome = python("many_workers").run();
    outcome.assert_blames("growing", "_kept = ");
    assert!(outcome.stderr.contains("Left out: 22 lighter processes"), "{}", outcome.stderr);
}
