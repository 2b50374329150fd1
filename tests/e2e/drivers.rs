//! NVML, MIG, NCCL, CUDA graphs and CUDA 13, as the simulator has them from NVIDIA's headers.

use gpumem_record::{Gauge, Space};

use crate::support::{Job, MIB};

fn job(part: &str) -> Job {
    Job::cuda("drivers.c").arg(part)
}

#[test]
fn the_drivers_own_reserve_is_no_other_process() {
    let outcome = job("fill").env("CUDA_SIM_RESERVED_MIB", "500").run();
    let record = outcome.records().remove(0);
    assert!(record.coverage.devices_were_read);
    assert_eq!(record.spaces[&Space::Device(0)].levels.get(Gauge::Neighbours), 0);
}

#[test]
fn a_mig_instance_is_read_and_not_its_card() {
    let job = job("fill").env("CUDA_SIM_MIG", "1").env("CUDA_SIM_CONTEXT_MIB", "256");
    let outcome = job.env("GPUMEM_DEVICE_LIMIT", "1GiB").run();
    assert_eq!(outcome.numbers(), [(1024 - 256) / 64]);
    assert_eq!(outcome.records()[0].spaces[&Space::Device(0)].levels.get(Gauge::Unseen), 256 * MIB);
}

#[test]
fn nccl_can_register_a_pooled_buffer_and_cannot_take_its_page() {
    let outcome = job("share").env("GPUMEM_POOL", "on").env("GPUMEM_DEVICE_LIMIT", "1GiB").run();
    assert_eq!(outcome.space("device")["pool"]["live_bytes"], 3 * MIB);
}

#[test]
fn a_graphs_memory_goes_to_the_launch_that_took_it() {
    let outcome = job("graphs").run();
    assert_eq!(outcome.numbers(), [1]);
    outcome.assert_agrees_with_simulator();
    outcome.assert_findings(&[
        ("launch", "device 0", 64 * MIB),
        ("launch_larger", "device 0", 192 * MIB),
    ]);
}

#[test]
fn a_graph_that_would_pass_the_cap_is_not_launched() {
    for pool in ["off", "on"] {
        let outcome =
            job("graphs").env("GPUMEM_DEVICE_LIMIT", "512MiB").env("GPUMEM_POOL", pool).run();
        assert_eq!(outcome.numbers(), [0]);
        assert_eq!(outcome.space("device")["live_bytes"], 256 * MIB);
    }
}

#[test]
fn cuda_13s_locations_pools_and_captures_are_known() {
    let job = || job("cuda-13").env("CUDA_SIM_DEVICES", "2");
    job().env("GPUMEM_POOL", "all").run().assert_findings(&[
        ("from_host_pool", "pinned", MIB),
        ("from_managed_pool", "managed 1", 3 * MIB),
        ("in_locality_domain", "device 1", 2 * MIB),
    ]);
    assert_eq!(job().env("GPUMEM_PINNED_LIMIT", "256MiB").run().numbers(), [1]);
}

#[test]
fn a_pool_that_serves_nothing_says_so() {
    let outcome = job("fill").env("GPUMEM_POOL", "on").run();
    assert!(outcome.stderr.contains("GPUMEM_POOL served nothing"), "{}", outcome.stderr);
}
