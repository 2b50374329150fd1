//! Steps that XLA compiled: the layer that makes the peak, its categories, and the batch that fits.

use crate::support::{Job, Outcome, assert_at, number};

fn fit(model: &str, batch: u64) -> Job {
    let job = Job::tensorflow("2.22", "tests/programs/planned.py").on_simulator();
    job.arg(model).arg(batch.to_string())
}

/// TensorFlow aborts at exit after XLA is refused, with or without gpumem.
fn refused(model: &str, batch: u64, code: &str) -> Outcome {
    let outcome = fit(model, batch).run_to_any_end();
    assert_eq!(outcome.assert_blames("out-of-memory", code)["layer"], "heavy", "{model}");
    assert_at(&outcome.findings()[0]["failure"]["request"]["location"], "model.fit");
    assert_eq!(outcome.json()["batch"]["size"], batch);
    assert_categories_match_the_variables(&outcome);
    outcome
}

/// Counters and the seeds of random numbers are variables too, and may be on either side.
fn assert_categories_match_the_variables(outcome: &Outcome) {
    let categories = &outcome.space("device")["peak_by_category"];
    let [weights, optimizer] = outcome.numbers();
    assert!(number(&categories["weights"]).abs_diff(weights) < 1024, "{categories}");
    assert!(number(&categories["optimizer"]).abs_diff(optimizer) < 1024, "{categories}");
}

#[test]
fn a_step_that_does_not_fit_is_blamed_on_its_layer() {
    let outcome = refused("dense", 800, "Dense(6000");
    let top = &outcome.space("device")["peak_by_layer"][0];
    assert_eq!(top["shape"], serde_json::json!([800 * 128, 6000]));
    // Each example has the layer's result and its gradient, and the slab has 2,560 MiB.
    let most = (2560 << 20) / (2 * 128 * 6000 * 4);
    let largest = number(&outcome.json()["batch"]["largest_that_fits"]);
    assert!((most * 9 / 10..most).contains(&largest), "{largest}");
    outcome.assert_advises(&format!("batch of {largest} or less"));
}

#[test]
#[ignore = "compiles each model three times"]
fn the_predicted_batch_fits_with_and_without_the_pool() {
    for (model, batch, code) in [
        ("dense", 800, "Dense(6000"),
        ("attention", 600, "MultiHeadAttention"),
        ("convolutional", 256, "Conv2D(320"),
        ("nested", 1024, "Dense(5000"),
        ("embedding", 1500, "Embedding(40_000"),
        ("subclassed", 1000, "Block()(rows)"),
    ] {
        let batches = refused(model, batch, code).json()["batch"].clone();
        let fitted = fit(model, number(&batches["largest_that_fits"])).run();
        fitted.assert_no_finding();
        assert_categories_match_the_variables(&fitted);
        fit(model, number(&batches["largest_with_pool"])).env("GPUMEM_POOL", "on").run();
    }
}
