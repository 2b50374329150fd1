//! gpumem's pool behind CUDA's calls, on streams that finish late.

use std::os::unix::process::ExitStatusExt;

use crate::support::{Job, MIB, gpu_bundle, number};

/// Every call that only the pool makes, and those by which it waits.
const POOLS_CALLS: &str = "cuMemAddressReserve,cuMemCreate,cuMemRelease,cuMemMap,cuMemUnmap,\
    cuMemSetAccess,cuEventCreate,cuEventRecord,cuEventQuery,cuEventSynchronize,cuStreamWaitEvent,\
    cuStreamSynchronize,cuCtxSynchronize,cuStreamGetId,cuStreamGetCtx";

fn program(name: &str, mode: &str) -> Job {
    Job::cuda(&format!("pool/{name}.c")).env("GPUMEM_POOL", mode).env("CUDA_SIM_LATE_STREAMS", "1")
}

fn manners(way: &str) -> Job {
    program("manners", "on").args(way.split(' '))
}

#[test]
fn the_simulator_aliases_pages_and_flags_mistakes() {
    let job = |way| {
        Job::cuda("simulator_flags.c").without_preload().env("CUDA_SIM_LATE_STREAMS", "1").arg(way)
    };
    job("none").run();
    for (way, words) in
        [("race", "is reused while"), ("unmap", "is unmapped while"), ("access", "no access")]
    {
        let outcome = job(way).run_to_any_end();
        assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
        assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
    }
}

#[test]
fn a_child_forked_during_a_driver_call_can_call_the_driver() {
    Job::cuda("simulator_forks.c").without_preload().run();
    for mode in ["off", "all"] {
        Job::cuda("simulator_forks.c").env("GPUMEM_POOL", mode).run();
    }
}

#[test]
fn one_conformance_suite_passes_with_the_pool_off_and_on() {
    for (mode, missing) in [("off", ""), ("on", ""), ("all", ""), ("on", "cuStreamGetId")] {
        println!("GPUMEM_POOL={mode}, without {missing:?}");
        let job =
            program("conformance", mode).env("CUDA_SIM_DEVICES", "2").env("CUDA_SIM_FAIL", missing);
        let outcome = job.run();
        assert!(outcome.stdout.ends_with("peers\npassed\n"), "{}", outcome.stdout);
        assert_eq!(outcome.space("device")["pool"].is_object(), mode != "off");
        assert_eq!(outcome.space("device")["live_bytes"], 0);
    }
}

#[test]
fn threads_and_streams_lose_nothing_while_the_driver_fails() {
    for (seed, (mode, has_vmm, every)) in [
        ("on", "1", ""),
        ("all", "1", ""),
        ("all", "0", ""),
        ("all", "1", "7"),
        ("on", "1", "53"),
        ("all", "0", "5"),
    ]
    .into_iter()
    .enumerate()
    {
        println!("GPUMEM_POOL={mode}, VMM {has_vmm}, failing every {every:?}");
        let job = program("stress", mode).arg(seed.to_string()).env("CUDA_SIM_VMM", has_vmm);
        let job = job
            .env("CUDA_SIM_MIB", "128")
            .env("GPUMEM_POOL_HEADROOM", "0")
            .env("CUDA_SIM_FAIL_EVERY", every);
        let outcome =
            job.env("CUDA_SIM_FAIL", if every.is_empty() { "" } else { POOLS_CALLS }).run();
        let [served, held_bytes, free_bytes] = outcome.numbers();
        assert!(served > 3500, "{served}");
        assert_eq!((held_bytes, free_bytes), (0, 128 * MIB));
        assert_eq!(outcome.space("device")["live_bytes"], 0);
    }
}

#[test]
fn random_sizes_reach_95_percent_of_the_device_with_their_stamps() {
    let outcome = manners("churn 3932").env("GPUMEM_POOL_HEADROOM", "0").run();
    assert!(outcome.numbers::<3>()[0] >= 4096 * MIB / 100 * 95);
}

#[test]
fn the_reserve_does_not_creep() {
    let [peak_bytes, early_bytes, late_bytes] = manners("churn 1500").run().numbers();
    assert!(late_bytes <= early_bytes + early_bytes / 50 && late_bytes < peak_bytes / 5 * 6);
}

#[test]
fn a_repeating_step_makes_no_slow_call_and_the_report_counts_those_before() {
    for has_vmm in ["1", "0"] {
        let outcome = manners("repeat").env("CUDA_SIM_VMM", has_vmm).run();
        let ([warm, last], pool) = (outcome.numbers(), &outcome.space("device")["pool"]);
        let counted = ["allocations", "releases", "maps", "waits"]
            .map(|kind| number(&pool["driver_calls"][kind]));
        assert_eq!((last, counted.iter().sum()), (warm, warm));
        assert_eq!(pool["backing"], if has_vmm == "1" { "pages" } else { "slabs" });
        assert!(
            (MIB..=number(&pool["reserved_bytes"])).contains(&number(&pool["largest_free_bytes"]))
        );
        assert!(outcome.stderr.contains("pool: live 0 B (peak "), "{}", outcome.stderr);
    }
}

#[test]
fn it_keeps_its_headroom_and_gives_idle_pages_to_others() {
    let job = manners("neighbour").env("CUDA_SIM_MIB", "1024").env("CUDA_SIM_CONTEXT_MIB", "100");
    let outcome = job.env("CUDA_SIM_MODULE_MIB", "400").run();
    let [filled_mib, free_mib] = outcome.numbers();
    assert_eq!(filled_mib, 1024 - 100 - 256);
    assert!((256..264).contains(&free_mib), "{free_mib}");
    manners("large").env("CUDA_SIM_MIB", "1024").run().assert_advises("Lower GPUMEM_POOL_HEADROOM");
}

#[test]
fn it_keeps_within_the_cap() {
    let job = manners("neighbour").on_shared_simulator().env("CUDA_SIM_CONTEXT_MIB", "100");
    let outcome = job.env("GPUMEM_DEVICE_LIMIT", "600M").run();
    assert_eq!((outcome.numbers::<2>()[0], outcome.simulators_peak_bytes()), (500, 600 * MIB));
    assert_eq!(outcome.findings()[0]["failure"]["limit"]["bytes"], 600 * MIB);

    let job = manners("churn 1000").env("GPUMEM_ON_LIMIT", "warn");
    assert!(job.env("GPUMEM_DEVICE_LIMIT", "900M").run().stderr.contains("passed the limit"));
    let job = manners("churn 1000").env("GPUMEM_ON_LIMIT", "warn");
    assert!(!job.env("GPUMEM_DEVICE_LIMIT", "1010M").run().stderr.contains("passed the limit"));
}

#[test]
fn a_pool_at_rest_applies_its_release_threshold() {
    assert_eq!(manners("rest").run().space("device")["pool"]["reserved_bytes"], 0);
}

#[test]
fn plain_blocks_are_pooled_only_when_asked_and_then_are_not_exported() {
    assert_eq!(manners("plain").run().numbers(), [100, 0]);
    let outcome = manners("plain").env("GPUMEM_POOL", "all").run();
    assert_eq!(outcome.numbers(), [0, 1]);
    assert!(outcome.stderr.contains("IPC; set GPUMEM_POOL=on"), "{}", outcome.stderr);
    assert_eq!(outcome.space("device")["total_blocks"], 100);
    // The first block starts a slab, which the driver would export, and free a second time.
    assert_eq!(
        manners("plain").env("GPUMEM_POOL", "all").env("CUDA_SIM_VMM", "0").run().numbers(),
        [1, 1]
    );
}

#[test]
fn a_pool_with_stricter_rules_is_left_to_the_driver() {
    assert_eq!(manners("strict").run().numbers(), [1]);
}

#[test]
fn passing_streams_leave_no_events_behind() {
    assert!(manners("streams").run().numbers::<1>()[0] <= 64);
}

#[test]
fn slabs_that_end_with_their_context_are_owned_up_to() {
    let says = |has_vmm| {
        manners("reset").env("CUDA_SIM_VMM", has_vmm).run().stderr.contains("GPUMEM_POOL=off")
    };
    assert_eq!([says("1"), says("0")], [false, true]);
}

#[test]
fn the_bundle_for_real_gpus_runs_by_itself() {
    let job =
        Job::new(gpu_bundle().join("run")).without_preload().on_simulator().env("PYTHON", "absent");
    let outcome = job.run();
    assert_eq!(outcome.stdout.lines().filter(|line| line.starts_with("ok ")).count(), 12);
    let filled = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let pooled: Vec<_> =
        outcome.stdout.lines().filter(|line| line.contains("gpumem's pool")).map(filled).collect();
    assert!(
        pooled.len() == 2 && pooled.iter().all(|&percent| percent >= 98.0),
        "{}",
        outcome.stdout
    );
}
