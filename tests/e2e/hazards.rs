//! Ways in which interposers have hung or crashed their programs.

use std::fs;
use std::process::Command;

use crate::support::{Job, built, compile, number, output_of};

const LEAK: &[(&str, &str, u64)] = &[("leak", "host", 20 << 20)];

#[test]
fn fork_is_safe_while_threads_allocate_and_a_child_starts_empty() {
    for sample in ["0", ""] {
        let outcome = Job::c("fork_under_threads.c", &[]).env("GPUMEM_SAMPLE", sample).run();
        outcome.assert_findings(&[("leak_in_child", "host", 20 << 20)]);
        assert_eq!((outcome.headlines().len(), outcome.records().len()), (1, 2));
    }
}

#[test]
fn a_free_that_races_with_reuse_of_its_address_loses_nothing() {
    let outcome = Job::cuda("racing_frees.c").exact().run();
    outcome.assert_findings(&[("swap_blocks", "device 0", 4096), ("swap_blocks", "host", 200_000)]);
    assert_eq!(number(&outcome.space("device")["total_blocks"]), 40_000);
}

#[test]
fn events_in_many_threads_buffers_are_entered_once_and_in_order() {
    let record = Job::c("buffered_events.c", &[]).exact().run().records().remove(0);
    let site = record.callsites.iter().find(|site| site.totals.total_blocks == 160_000.0).unwrap();
    assert_eq!(site.totals.live_bytes, 300);
    // Each thread has one block in hand, and the slot has another.
    assert!(site.totals.peak_bytes <= 81 * 300, "{}", site.totals.peak_bytes);
}

#[test]
fn hooks_work_on_odd_stacks() {
    Job::c("odd_stacks.c", &[]).exact().run().assert_findings(&[
        ("in_destructor", "host", 1001),
        ("on_fiber", "host", 1002),
        ("in_handler", "host", 1003),
        ("under_generated_code", "host", 1004),
        ("while_cancelled", "host", 1005),
        ("on_small_stack", "host", 1006),
    ]);
}

#[test]
fn no_thread_is_started_under_the_lock_of_a_wrapper_of_malloc() {
    Job::c("wrapped_malloc.c", &[]).env("GPUMEM_TRIM", "on").run().assert_verdict("growing");
}

#[test]
fn errno_survives() {
    Job::c("errno_survives.c", &["-Wno-use-after-free"])
        .exact()
        .run()
        .assert_findings(&[("main", "host", 100)]);
}

#[test]
fn a_library_may_allocate_and_call_cuda_before_gpumem_starts() {
    let job = Job::new("true").on_simulator();
    let library =
        compile("early_constructor.c", job.folder(), "early.so", &["-shared", "-fPIC", "-lcudart"]);
    let preload = format!("{}:{}", built("libgpumem.so").display(), library.display());
    job.env("LD_PRELOAD", preload).run().assert_findings(&[("before_main", "device 0", 1001)]);
}

#[test]
fn a_library_at_a_reused_address_gets_its_own_names() {
    let job = Job::c("dlclose_reuse.c", &[]).exact();
    for (name, bytes) in [("first", 1001), ("second", 1002)] {
        let defines = [format!("-DLEAK={name}"), format!("-DBYTES={bytes}")];
        compile(
            "plugin.c",
            job.folder(),
            &format!("{name}.so"),
            &["-shared", "-fPIC", &defines[0], &defines[1]],
        );
    }
    let libraries = [job.path("first.so"), job.path("second.so"), "./first.so".into()];
    job.args(libraries).run().assert_findings(&[("first", "host", 2002), ("second", "host", 1002)]);
}

#[test]
fn every_ending_keeps_its_status_and_gives_one_report() {
    for way in [
        "return",
        "_exit",
        "_Exit",
        "quick_exit",
        "handler",
        "threads",
        "children",
        "elsewhere",
        "no-descriptors",
        "exec",
    ] {
        let outcome = Job::c("endings.c", &[]).arg(way).run_to_status(42);
        outcome.assert_findings(LEAK);
        assert_eq!((outcome.headlines().len(), outcome.records().len()), (1, 1), "{way}");
    }
}

#[test]
fn gpumem_outlives_the_end_of_the_address_space() {
    let outcome = Job::c("endings.c", &[]).arg("exhausted").exact().run_to_status(42);
    assert!(outcome.stderr.contains("Tracking ended early"), "{}", outcome.stderr);
}

#[test]
fn a_report_that_cannot_be_written_harms_nothing() {
    Job::c("endings.c", &[]).arg("broken-pipe").run_to_status(42).assert_findings(LEAK);

    let outcome = Job::c("endings.c", &[]).arg("reused-stderr").run_to_status(42);
    assert_eq!(fs::read(outcome.path("data")).unwrap(), b"");

    let outcome = Job::c("endings.c", &[]).arg("file-limit").run_to_status(42);
    assert_eq!(outcome.stderr.matches("cannot save the record").count(), 1);
    assert_eq!(outcome.headlines().len(), 1);
}

#[test]
fn a_thread_that_crashes_during_the_report_does_not_change_the_status() {
    Job::c("endings.c", &[]).arg("late-fault").run_to_status(42).assert_findings(LEAK);
}

#[test]
fn libgccs_unwinder_may_allocate_under_its_lock() {
    assert_eq!(Job::c("unwinder_lock.cpp", &[]).exact().run().stdout, "caught\n");
    assert_eq!(
        Job::tensorflow("2.22", "tests/programs/compiled_then_error.py").exact().run().stdout,
        "caught\n"
    );
}

#[test]
fn thread_local_storage_may_be_allocated_late() {
    let job = Job::c("dynamic_tls.c", &[]).exact();
    let library =
        compile("dynamic_tls.c", job.folder(), "tls.so", &["-shared", "-fPIC", "-DLIBRARY"]);
    let copies: Vec<_> = (0..40).map(|number| job.path(&format!("tls{number}.so"))).collect();
    copies.iter().for_each(|copy| _ = fs::copy(&library, copy).unwrap());
    assert_eq!(job.args(copies).run().stdout, "done\n");
}

#[test]
fn the_search_for_malloc_may_itself_allocate() {
    let job = Job::c("endings.c", &[]).arg("return");
    let library = compile("allocating_lookup.c", job.folder(), "lookup.so", &["-shared", "-fPIC"]);
    let preload = format!("{}:{}", built("libgpumem.so").display(), library.display());
    assert_eq!(job.env("LD_PRELOAD", preload).run_to_status(42).stdout, "kept\n");
}

#[test]
fn threads_may_allocate_under_the_loaders_locks() {
    let job = Job::c("loader_locks.c", &[]).exact();
    let library = compile(
        "plugin.c",
        job.folder(),
        "plugin.so",
        &["-shared", "-fPIC", "-DLEAK=leak", "-DBYTES=1000"],
    );
    job.arg(library).run().assert_findings(&[("leak", "host", 100_000)]);
}

#[test]
fn other_allocators_may_map_and_fork_under_their_locks_on_either_side() {
    let ours = built("libgpumem.so").display().to_string();
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let job = |preload: String| {
            Job::c("fork_under_threads.c", &[]).exact().env("LD_PRELOAD", preload).run()
        };
        let beneath = job(format!("{ours}:{allocator}"));
        beneath.assert_findings(&[("leak_in_child", "host", 20 << 20)]);
        // The 30 MiB block and the child's 20, and none of the arenas that hold them.
        assert!(number(&beneath.space("host")["peak_live_bytes"]) < 53 << 20);
        assert!(job(format!("{allocator}:{ours}")).stderr.contains("Put gpumem first"));
    }
}

#[test]
fn the_library_brings_no_unwinder_and_never_frees_libcs_own_memory() {
    let listed =
        |flag| output_of(Command::new("readelf").args(["--wide", flag]).arg(built("libgpumem.so")));
    let (needs, symbols) = (listed("--dynamic"), listed("--dyn-syms"));
    assert!(needs.contains("libc.so") && !needs.contains("libunwind"));
    assert!(symbols.contains(" malloc") && !symbols.contains("__libc_freeres"));
    assert!(
        symbols.lines().filter(|line| line.contains("_Unwind_")).all(|line| line.contains(" UND "))
    );
}

#[test]
fn a_read_only_folder_costs_one_warning() {
    let outcome = Job::c("endings.c", &[]).env("GPUMEM_DIR", "/proc/gpumem").run_to_status(42);
    assert_eq!(
        (outcome.stderr.matches("cannot save the record").count(), outcome.headlines().len()),
        (1, 1)
    );
}
