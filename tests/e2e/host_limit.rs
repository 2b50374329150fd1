//! `GPUMEM_HOST_LIMIT` and `GPUMEM_TRIM`.

use std::os::unix::process::ExitStatusExt;

use crate::support::{Job, built, number};

fn filling(way: &str) -> Job {
    Job::c("host_limit.c", &[]).arg(way).env("GPUMEM_HOST_LIMIT", "200MiB")
}

fn python(way: &str, limit: &str) -> Job {
    let job = Job::tensorflow("2.22", "tests/programs/host_growth.py").arg(way);
    // OpenBLAS maps a buffer for each core, and mappings count.
    job.env("GPUMEM_HOST_LIMIT", limit).env("OPENBLAS_NUM_THREADS", "1")
}

#[test]
fn every_route_stops_just_under_the_limit_however_rarely_it_is_sampled() {
    for way in [
        "large",
        "small",
        "threads",
        "calloc",
        "realloc",
        "aligned",
        "mmap",
        "mremap",
        "remapped",
        "short-threads",
    ] {
        let outcome = filling(way).env("GPUMEM_SAMPLE", "64MiB").run();
        let [held, resident] = outcome.numbers();
        assert!((175..=200).contains(&held) && resident <= 201, "{way}: {}", outcome.stdout);
        outcome.assert_verdict("out-of-memory");
        assert!(
            outcome.stderr.contains("GPUMEM_HOST_LIMIT is 200 MiB")
                && outcome.headlines().len() == 2
        );
    }
}

#[test]
fn it_holds_for_resident_memory_and_trims_before_it_refuses() {
    let [held, resident] = filling("large-holes").run().numbers();
    assert!(held >= 170 && resident <= 200, "{held} {resident}");
    // Holes that are smaller than a page cannot be given back.
    let [held, resident] = filling("small-holes").run().numbers();
    assert!(held <= 50 && (180..=200).contains(&resident), "{held} {resident}");
}

#[test]
fn it_holds_over_other_allocators() {
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let preload = format!("{}:{allocator}", built("libgpumem.so").display());
        for way in ["large", "odd"] {
            let [held, resident] = filling(way).env("LD_PRELOAD", &preload).run().numbers();
            assert!(held >= 150 && resident <= 200, "{allocator}, {way}: {held} {resident}");
        }
    }
}

#[test]
fn warn_reports_once_and_abort_aborts() {
    let outcome = filling("large").env("GPUMEM_ON_LIMIT", "warn").run();
    assert!(outcome.numbers::<2>()[0] >= 1024);
    assert_eq!(outcome.stderr.matches("OUT-OF-MEMORY").count(), 1, "{}", outcome.stderr);

    let outcome = filling("large").env("GPUMEM_ON_LIMIT", "abort").run_to_any_end();
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    outcome.assert_blames("out-of-memory", "malloc(bytes)");
}

#[test]
fn a_percentage_is_of_the_machine_or_the_cgroup() {
    let outcome = filling("large").env("GPUMEM_HOST_LIMIT", "0.1%").run();
    let host = outcome.space("host");
    let limit_bytes = number(&host["limit_bytes"]);
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let machine_kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(
        (number(&host["capacity_bytes"]) / 1001..=machine_kib * 1024 / 1000).contains(&limit_bytes)
    );
}

#[test]
fn python_gets_an_error_that_it_can_handle_and_the_line_is_named() {
    let runs = [
        (
            python("cache", "1G").env("TF_ENABLE_ONEDNN_OPTS", "1"),
            "ResourceExhaustedError",
            "images.cache()",
            1024,
        ),
        (python("arrays", "500M"), "MemoryError", "np.ones", 500),
        (python("objects", "200M"), "MemoryError", "kept = (kept", 200),
        (
            python("cache", "1G").env("TF_ENABLE_ONEDNN_OPTS", "0"),
            "ResourceExhaustedError",
            "images.cache()",
            1024,
        ),
        (
            python("cache", "1G").env("TF_CPU_ALLOCATOR_USE_BFC", "true"),
            "ResourceExhaustedError",
            "images.cache()",
            1024,
        ),
    ];
    for (job, error, code, limit_mib) in runs {
        let outcome = job.run();
        let (raised, resident) = outcome.stdout.trim().split_once(' ').unwrap();
        assert_eq!(raised, error, "{}", outcome.stderr);
        assert!(
            (limit_mib * 6 / 10..=limit_mib).contains(&resident.parse().unwrap()),
            "{}",
            outcome.stdout
        );
        assert_eq!(outcome.assert_blames("out-of-memory", code)["failure"]["cause"], "growth");
    }
}

#[test]
fn trimming_cures_retention() {
    let outcome =
        Job::tensorflow("2.22", "examples/allocator_retention.py").env("GPUMEM_TRIM", "on").run();
    outcome.assert_no_finding();
    assert!(outcome.records()[0].coverage.trimmed_bytes > 180 << 20, "{}", outcome.stderr);
}

#[test]
fn a_program_at_rest_is_trimmed_though_the_trimmer_is_in_debt() {
    let outcome = Job::c("frees_and_rests.c", &[]).env("GPUMEM_TRIM", "on").run();
    assert!(outcome.records()[0].coverage.trimmed_bytes > 100 << 20, "{}", outcome.stderr);
}

#[test]
fn gpumems_thread_does_not_keep_a_finished_program_alive() {
    let outcome = Job::c("endings.c", &[]).arg("main-thread").env("GPUMEM_TRIM", "on").run();
    outcome.assert_verdict("leaked");
}
