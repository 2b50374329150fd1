//! `GPUMEM_DEVICE_LIMIT`, `GPUMEM_PINNED_LIMIT` and `GPUMEM_ON_LIMIT`.

use std::os::unix::process::ExitStatusExt;

use crate::support::{Job, MIB, TENSORFLOW_MODES, compile, interpreters, number};

fn filling(route: &str, limit: &str) -> Job {
    Job::cuda("capped_routes.c").on_shared_simulator().arg(route).env("GPUMEM_DEVICE_LIMIT", limit)
}

fn tensorflow(way: &str) -> Job {
    let job = Job::tensorflow("2.22", "tests/programs/device_failures.py").on_shared_simulator();
    job.env("CUDA_SIM_MIB", "16384")
        .env("CUDA_SIM_CONTEXT_MIB", "300")
        .env("GPUMEM_DEVICE_LIMIT", "3GiB")
        .arg(way)
}

#[test]
fn every_route_stops_at_the_cap_which_counts_the_context() {
    for route in ["plain", "runtime", "pitched", "async", "pool", "physical", "managed", "array"] {
        let outcome = filling(route, "25%").env("CUDA_SIM_CONTEXT_MIB", "300").run();
        // The driver's pools grow by 32 MiB.
        let mib = if matches!(route, "async" | "pool") { 704 } else { 720 };
        assert_eq!(outcome.stdout, format!("{mib} of 1024\n"), "{route}");
        assert_eq!(outcome.simulators_peak_bytes(), 1024 * MIB, "{route}");
        let limit =
            &outcome.assert_blames("out-of-memory", &format!("is({route:?})"))["failure"]["limit"];
        assert_eq!(
            (number(&limit["bytes"]), number(&limit["own_bytes"])),
            (1024 * MIB, (300 + mib) * MIB)
        );
        assert!(
            outcome.stderr.contains("GPUMEM_DEVICE_LIMIT is 1.0 GiB")
                && outcome.headlines().len() <= 2
        );
    }
}

#[test]
fn every_spelling_gives_its_value() {
    let spellings = [
        ("1G", 1024),
        ("1 GB", 1024),
        ("1gib", 1024),
        ("1Gi", 1024),
        ("1.5GiB", 1536),
        ("512M", 512),
        ("50%", 2048),
        ("0=256MiB,1=2GiB", 256),
    ];
    for (limit, mib) in spellings {
        let outcome =
            filling("plain", limit).env("CUDA_SIM_DEVICES", "2").env("GPUMEM_TRACK", "none").run();
        assert_eq!(outcome.stdout, format!("{mib} of {mib}\n"), "{limit}");
    }
}

#[test]
fn a_device_that_is_not_there_is_pointed_out_and_a_card_never_looks_larger() {
    let outcome = filling("plain", "0=1TiB,3=1GiB").run();
    assert_eq!(outcome.stdout, "3200 of 4096\n");
    assert_eq!(outcome.stderr.matches("names device 3, which is not there").count(), 1);
}

#[test]
fn pinned_memory_has_a_limit_of_its_own() {
    let outcome = filling("pinned", "").env("GPUMEM_PINNED_LIMIT", "100M").run();
    assert_eq!(outcome.stdout, "96 of 4096\n");
    assert_eq!(outcome.assert_blames("out-of-memory", "cudaMallocHost")["space"], "pinned");
    assert!(outcome.stderr.contains("GPUMEM_PINNED_LIMIT is 100 MiB"), "{}", outcome.stderr);
}

#[test]
fn nvml_shows_the_capped_card_and_prints_no_report() {
    let reader = |limit| {
        let job = Job::c("nvml_reader.c", &[]).on_simulator().env("CUDA_SIM_DEVICES", "2");
        job.env("GPUMEM_DEVICE_LIMIT", limit).arg("2")
    };
    let outcome = reader("25%").run();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("1024 0\n1024 0\n", ""));
    assert_eq!(reader("").run().stdout, "4096 0\n4096 0\n");
    assert_eq!(reader("0=2G").env("CUDA_VISIBLE_DEVICES", "1").run().stdout, "4096 0\n2048 0\n");
}

#[test]
fn warn_reports_once_and_abort_aborts() {
    let outcome = filling("runtime", "1G").env("GPUMEM_ON_LIMIT", "warn").run();
    assert_eq!(outcome.stdout, "3200 of 4096\n");
    assert_eq!(outcome.stderr.matches("OUT-OF-MEMORY").count(), 1, "{}", outcome.stderr);
    assert!(outcome.stderr.contains("The run went past GPUMEM_DEVICE_LIMIT"));

    let outcome = filling("runtime", "1G").env("GPUMEM_ON_LIMIT", "abort").run_to_any_end();
    assert_eq!((outcome.status.signal(), outcome.stdout.as_str()), (Some(libc::SIGABRT), ""));
    outcome.assert_blames("out-of-memory", "cudaMalloc");
}

#[test]
fn tensorflow_stays_under_the_cap_and_raises() {
    check_tensorflow_under_the_cap(&TENSORFLOW_MODES[..1]);
}

#[test]
#[ignore = "TensorFlow waits for 10 s at each failure"]
fn so_it_does_with_its_other_allocators() {
    check_tensorflow_under_the_cap(&TENSORFLOW_MODES[1..]);
}

fn check_tensorflow_under_the_cap(modes: &[(&str, &str)]) {
    for &(name, value) in modes {
        let outcome = tensorflow("growth").env(name, value).run();
        assert!(outcome.stderr.contains("caught\n"), "{}", outcome.stderr);
        assert!((1500 * MIB..=3072 * MIB).contains(&outcome.simulators_peak_bytes()), "{value}");
        let failure = &outcome.assert_blames("out-of-memory", "kept.append(step(rows))")["failure"];
        assert_eq!(
            (&failure["cause"], number(&failure["limit"]["bytes"])),
            (&"growth".into(), 3072 * MIB)
        );
    }
}

#[test]
fn warn_and_abort_ignore_tensorflows_slab_and_its_probes() {
    for on_limit in ["warn", "abort"] {
        let job =
            Job::tensorflow("2.22", "tests/programs/device_work.py").on_simulator().arg("3500");
        let outcome = job.env("GPUMEM_DEVICE_LIMIT", "1G").env("GPUMEM_ON_LIMIT", on_limit).run();
        assert!(!outcome.stderr.contains("OUT-OF-MEMORY"), "{}", outcome.stderr);
    }
    let warned = tensorflow("activations").env("GPUMEM_ON_LIMIT", "warn").run();
    assert!(warned.stderr.contains("passed the limit") && !warned.stderr.contains("caught\n"));
    let job = tensorflow("activations").env("TF_GPU_ALLOCATOR", "cuda_malloc_async");
    let aborted = job.env("GPUMEM_ON_LIMIT", "abort").run_to_any_end();
    assert_eq!(aborted.status.signal(), Some(libc::SIGABRT));
    aborted.assert_blames("out-of-memory", "hidden @ weights");
}

#[test]
fn a_pool_that_grows_or_shrinks_unasked_is_followed() {
    let job = Job::cuda("late_frees.c").env("CUDA_SIM_LATE_FREES", "1");
    job.env("GPUMEM_DEVICE_LIMIT", "1G").run().assert_blames("out-of-memory", "700 * MIB, 0) == 2");
}

#[test]
fn a_constructor_may_allocate_under_a_limit_while_the_loader_is_locked() {
    let job = Job::new(interpreters().remove(0).1).on_simulator().env("GPUMEM_DEVICE_LIMIT", "50%");
    compile("early_constructor.c", job.folder(), "early.so", &["-shared", "-fPIC", "-lcudart"]);
    let outcome = job.args(["-c", "import ctypes; ctypes.CDLL('./early.so')"]).run();
    assert_eq!(number(&outcome.space("device")["limit_bytes"]), 2048 * MIB);
}

#[test]
fn freeing_a_slabs_first_block_does_not_free_the_slab() {
    let job = filling("async", "1G").env("GPUMEM_POOL", "on").env("CUDA_SIM_VMM", "0");
    assert!(job.env("CUDA_SIM_FOREIGN_PIDS", "1").run().simulators_peak_bytes() <= 1024 * MIB);
}
