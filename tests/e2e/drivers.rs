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
