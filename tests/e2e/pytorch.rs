//! PyTorch's CUDA build on the simulator.

use serde_json::json;

use crate::support::{Job, MIB, assert_at, number, text};

fn job(name: &str) -> Job {
    Job::torch_and_jax("torch-jax", "torch_jobs.py").arg(name)
}

#[test]
fn the_ledger_equals_pytorchs_own_count_and_a_steps_peak_is_by_module() {
    let outcome = job("steady").run();
    outcome.assert_verdict("steady");
    outcome.assert_agrees_with_simulator();
    let (device, report) = (outcome.space("device"), outcome.json());
    let figures = ["peak_live_bytes", "total_bytes", "total_blocks"];
    assert_eq!(figures.map(|key| number(&device["tensors"][key])), outcome.numbers());
    assert_eq!(report["processes"][0]["steps"], 30);
    assert_eq!(device["slabs"][0]["framework"], "pytorch");

    let bytes = |category: &str| number(&device["peak_by_category"][category]);
    let weight_bytes = 4 * (513 * 512 + 513 * 16384 + 16385 * 8);
    assert_eq!([bytes("weights"), bytes("optimizer")], [weight_bytes, 2 * weight_bytes]);
    // The last four bytes are the loss.
    assert_eq!([bytes("inputs"), bytes("activations")], [16 * MIB, 528 * MIB + 4]);
    assert_eq!(device["peak_by_layer"][0]["layer"], "blocks.0.1");
    assert_at(&device["peak_by_layer"][0]["location"], "self.blocks[0]");
    assert!(report["batch"]["largest_that_fits"].is_null());
}

fn check_kept_gradients(job: Job) {
    let top = job.run().assert_blames("growing", "torch.autograd.grad");
    assert_at(&top["defined_at"], "self.stem(rows)");
    assert_eq!(
        json!([top["op"], top["dtype"], top["shape"], top["layer"], top["inferred"]]),
        json!(["gradients/Net/stem/AddmmBackward0", "float32", [1024, 512], "stem", false])
    );
    assert_eq!(top["held_by"][0]["path"], "kept");
    assert!(number(&top["bytes_per_step"]).abs_diff(2 * MIB) < MIB / 8);
}

#[test]
fn a_gradient_has_the_line_of_its_op_and_the_call_that_asked_for_it() {
    check_kept_gradients(job("gradients"));
}

#[test]
#[ignore = "make test-matrix runs it"]
fn every_allocator_gives_the_same_finding() {
    let configured = |value| job("gradients").env("PYTORCH_CUDA_ALLOC_CONF", value);
    check_kept_gradients(configured("expandable_segments:True"));
    check_kept_gradients(configured("backend:cudaMallocAsync"));
    check_kept_gradients(configured("backend:cudaMallocAsync").env("GPUMEM_POOL", "on"));
    check_kept_gradients(job("gradients").env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"));
}

#[test]
fn a_summed_loss_holds_its_activations_through_the_graph() {
    let outcome = job("summed_loss").run();
    let top = outcome.assert_blames("growing", "self.blocks[0]");
    let holder = &top["held_by"][0];
    assert_eq!(json!([holder["path"], holder["autograd_graph"]]), json!(["total", true]));
    assert_eq!(top["cure"], "autograd-graph");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_storage_that_is_resized_counts_whole_in_the_steps_peak() {
    let shares = job("resized").run().space("device")["peak_by_category"].clone();
    let bytes: u64 = shares.as_object().unwrap().iter().map(|(_, own)| number(own)).sum();
    assert!(bytes > 500 * MIB, "{shares}");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn modules_of_one_class_that_run_in_turn_take_one_step() {
    assert_eq!(job("blocks").run().json()["processes"][0]["steps"], 25);
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_compiled_functions_tensors_have_the_line_that_called_it() {
    job("compiled")
        .env("CUDA_VISIBLE_DEVICES", "-1")
        .run()
        .assert_blames("growing", "torch.compile");
}

#[test]
fn a_step_that_does_not_fit_under_a_cap_is_explained_by_its_modules() {
    let capped = job("too_large").env("CUDA_SIM_MIB", "16384").env("GPUMEM_DEVICE_LIMIT", "4GiB");
    let outcome = capped.run_to_status(1);
    let top = outcome.assert_blames("out-of-memory", "self.blocks[0]");
    assert!(outcome.stderr.contains("torch.OutOfMemoryError"));
    let failure = &top["failure"];
    assert_eq!(
        json!([failure["cause"], failure["step"], failure["pass"], failure["request"]["shape"]]),
        json!(["too-large", 3, "forward", [40000, 16384]])
    );
    assert_eq!(failure["limit"]["bytes"], 4096 * MIB);
    assert!(text(&top["layer"]).starts_with("blocks.0."));
    assert_eq!(outcome.json()["batch"]["size"], 40000);
    outcome.assert_advises("Shrink the batch");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn other_failures_have_pytorchs_own_cures() {
    for (name, cause, advice) in [
        ("fragments", "fragmentation", "expandable_segments:True"),
        ("fraction", "never-claimed", "set_per_process_memory_fraction"),
    ] {
        let outcome = job(name).run_to_status(1);
        assert_eq!(
            outcome.assert_blames("out-of-memory", "torch.empty")["failure"]["cause"],
            cause
        );
        outcome.assert_advises(advice);
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn torchruns_ranks_are_in_one_report() {
    let top = job("launch").run().assert_blames("growing", "scores = model");
    assert_eq!(top["ranks"], json!([1]));
}
