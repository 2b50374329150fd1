//! A step's peak: the layer that makes it, its categories, the batch that fits and what would lower it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Job, MIB, Outcome, assert_at, number};

/// `model` is its name, and then the words that models.py takes.
fn fit_with(version: &str, model: &str, batch: u64) -> Job {
    let (name, words) = model.split_once(' ').unwrap_or((model, ""));
    let job = Job::tensorflow(version, "tests/programs/models.py").on_simulator();
    let job = job.env("TF_CUDNN_USE_AUTOTUNE", "0").env("CUDA_SIM_DEVICES", "2");
    job.arg(name).arg(batch.to_string()).args(words.split_whitespace())
}

fn fit(model: &str, batch: u64) -> Job {
    fit_with("2.22", model, batch)
}

/// TensorFlow aborts at exit after XLA is refused, with or without gpumem.
fn refused(job: Job, batch: u64, layer: &str, code: &str) -> Outcome {
    let outcome = job.run_to_any_end();
    assert_eq!(outcome.assert_blames("out-of-memory", code)["layer"], layer, "{}", outcome.stderr);
    assert_eq!(outcome.json()["batch"]["size"], batch, "{}", outcome.stderr);
    assert_categories_match_the_variables(&outcome);
    outcome
}

/// Counters and the seeds of random numbers are variables too, and may be on either side.
fn assert_categories_match_the_variables(outcome: &Outcome) {
    let categories = &outcome.space("device")["peak_by_category"];
    let [weights, optimizer] = outcome.numbers();
    assert!(number(&categories["weights"]).abs_diff(weights) < 4096, "{weights} {categories}");
    assert!(
        number(&categories["optimizer"]).abs_diff(optimizer) < 4096,
        "{optimizer} {categories}"
    );
}

fn saving(outcome: &Outcome, cure: &str) -> Value {
    let savings = outcome.space("device")["savings"].clone();
    let found = savings.as_array().unwrap().iter().find(|own| own["cure"] == cure);
    found.unwrap_or_else(|| panic!("no {cure} in {savings}")).clone()
}

#[test]
fn a_step_that_does_not_fit_is_blamed_on_its_layer_in_every_format() {
    let outcome = refused(fit("dense xla", 800), 800, "heavy", "Dense(6000");
    assert_at(&outcome.findings()[0]["failure"]["request"]["location"], "model.fit");
    let top = &outcome.space("device")["peak_by_layer"][0];
    assert_eq!(top["shape"], json!([800 * 128, 6000]));
    // Each example has the layer's result and its gradient, and the slab has 2,560 MiB.
    let most = (2560 << 20) / (2 * 128 * 6000 * 4);
    let largest = number(&outcome.json()["batch"]["largest_that_fits"]);
    assert!((most * 9 / 10..most).contains(&largest), "{largest}");
    outcome.assert_advises(&format!("batch of {largest} or less"));
    assert_eq!(outcome.json()["batch"]["accumulation"], json!({ "steps": 3, "size": 264 }));

    let [table, page] = ["csv", "html"].map(|own| fs::read_to_string(outcome.export(own)).unwrap());
    assert!(table.contains(&format!(",layer,,heavy,\"float32[102400,6000]\",,{},", top["bytes"])));
    assert!(table.contains(&format!(",800,{largest},")) && table.contains(",mixed-precision,"));
    assert!(page.contains(">heavy</td>") && page.contains(r#"title="activations 2.3 GiB""#));
}

#[test]
fn without_xla_a_run_that_fits_has_categories_and_room_on_each_of_two_devices() {
    let outcome = fit("dense mirrored", 200).run();
    assert_categories_match_the_variables(&outcome);
    let (device, batch) = (outcome.space("device"), outcome.json()["batch"].clone());
    assert_eq!(device["peak_by_layer"][0]["layer"], "heavy");
    assert_at(&device["peak_by_layer"][0]["location"], "Dense(6000");
    for category in ["activations", "gradients"] {
        let bytes = number(&device["peak_by_category"][category]);
        assert!((293 * MIB..310 * MIB).contains(&bytes), "{}", outcome.stderr);
    }
    assert_eq!([&batch["size"], &batch["replicas"]], [200, 2]);
    let most = 2 * (2560 << 20) / (2 * 128 * 6000 * 4);
    assert!((most * 85 / 100..most).contains(&number(&batch["largest_that_fits"])), "{batch}");
    assert!(number(&batch["largest_with_pool"]) > most, "{batch}");
}

#[test]
#[ignore = "compiles each model three times"]
fn the_predicted_batch_fits_with_and_without_the_pool() {
    for (model, batch, layer, code) in [
        ("dense xla", 800, "heavy", "Dense(6000"),
        ("attention xla", 600, "heavy", "MultiHeadAttention"),
        ("convolutional xla", 256, "heavy", "Conv2D(320"),
        ("nested xla", 1024, "heavy", "Dense(5000"),
        ("embedding xla", 1500, "heavy", "Embedding(40_000"),
        ("subclassed xla loop", 1000, "heavy", "hidden = self.widen"),
        ("recurrent xla", 12_000, "heavy", "SimpleRNN"),
    ] {
        let batches = refused(fit(model, batch), batch, layer, code).json()["batch"].clone();
        let fitted = fit(model, number(&batches["largest_that_fits"])).run();
        fitted.assert_no_finding();
        assert_categories_match_the_variables(&fitted);
        fit(model, number(&batches["largest_with_pool"])).env("GPUMEM_POOL", "on").run();
    }
}

#[test]
#[ignore = "TensorFlow waits for 10 s at each failure"]
fn without_xla_a_failure_names_the_layer_and_promises_no_batch() {
    for (version, model, batch, code) in [
        ("2.22", "attention", 600, "MultiHeadAttention"),
        ("2.22", "whole", 2000, "wide = self.widen"),
        ("2.22", "dense mirrored", 2000, "Dense(6000"),
        ("2.11", "dense", 1000, "Dense(6000"),
        ("2.15", "embedding", 1500, "Embedding(40_000"),
        ("2.11", "weightless", 1000, "UpSampling1D"),
    ] {
        let outcome = refused(fit_with(version, model, batch), batch, "heavy", code);
        assert!(outcome.json()["batch"]["largest_that_fits"].is_null());
        assert!(outcome.stderr.contains("gpumem fit -- "), "{}", outcome.stderr);
        assert_eq!(outcome.findings()[0]["cure"], "smaller-batch");
    }
}

#[test]
#[ignore = "runs each model before and after its cure"]
fn a_cure_saves_about_what_was_said() {
    for (model, batch, cure, word) in [
        ("dense", 200, "mixed-precision", "mixed"),
        ("convolutional xla", 64, "mixed-precision", "mixed"),
        ("embedding xla", 32, "lighter-optimizer", "sgd"),
        ("deep", 100, "recompute", "recompute"),
    ] {
        let [before, after] = [model, &format!("{model} {word}")].map(|own| fit(own, batch).run());
        let peak = |own: &Outcome| number(&own.space("device")["peak_live_bytes"]) as f64;
        let (said, saved) =
            (number(&saving(&before, cure)["bytes"]) as f64, peak(&before) - peak(&after));
        println!(
            "{model}, {cure}: said {:.0} MiB, saved {:.0}",
            said / MIB as f64,
            saved / MIB as f64
        );
        assert!(saved > 0.8 * said, "{}\n{}", before.stderr, after.stderr);
    }
}

#[test]
#[ignore = "autotuning compiles dozens of kernels"]
fn autotuning_is_no_spike_and_changes_no_prediction() {
    let [plain, autotuned] = [fit("dense xla", 64), fit("dense xla", 64).autotuned()].map(Job::run);
    autotuned.assert_no_finding();
    assert_categories_match_the_variables(&autotuned);
    assert_eq!(autotuned.json()["batch"], plain.json()["batch"]);
    refused(fit("dense xla", 450).autotuned(), 450, "heavy", "Dense(6000");
}
