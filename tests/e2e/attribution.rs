//! Tensors, ops, stages and steps: what a finding in TensorFlow says besides its line.

use serde_json::{Value, json};

use crate::support::{Job, assert_at, compile, number};

fn check_graph_op(job: Job, space: &str) {
    let outcome = job.run();
    let top = outcome.assert_blames("growing", "predict(tokens)");
    let found =
        ["space", "op_type", "dtype", "shape", "tf_function", "inferred"].map(|key| &top[key]);
    let expected = json!([space, "MatMul", "float32", [512, 768], "predict", false]);
    assert_eq!(json!(found), expected, "{}", outcome.stderr);
    assert_at(&top["defined_at"], "rows @ projection");
    assert_eq!(outcome.json()["processes"][0]["steps"], 200);
    let per_step = number(&top["bytes_per_step"]) as f64 / f64::from(512 * 768 * 4);
    assert!((0.9..1.1).contains(&per_step), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("a step; ") && outcome.stderr.contains("full in about"));
    outcome.assert_advises("tensors are kept");
    outcome.assert_parts_are_measured();
}

fn check_pipeline(version: &str) {
    let outcome = Job::tensorflow(version, "examples/cached_dataset.py").run();
    let top = outcome.assert_blames("growing", "images.cache()");
    assert_eq!((&top["inferred"], &top["shape"]), (&true.into(), &json!([192, 192, 3])));
    assert_at(&top["stage"]["location"], "files.map(decode");
    assert_at(&top["defined_at"], "tf.fill");
    outcome.assert_advises("cache() keeps");
}

fn kept_tensors(version: &str) -> Job {
    Job::tensorflow(version, "examples/kept_tensors.py")
}

#[test]
fn a_graph_op_gets_its_call_its_definition_and_its_shape() {
    check_graph_op(kept_tensors("2.22").on_simulator(), "device");
    check_graph_op(
        kept_tensors("2.22").on_simulator().env("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
        "device",
    );
    for in_slabs in ["true", "false"] {
        let job = kept_tensors("2.22").env("TF_ENABLE_ONEDNN_OPTS", "0");
        check_graph_op(job.env("TF_CPU_ALLOCATOR_USE_BFC", in_slabs), "host");
    }
}

#[test]
fn a_pipelines_memory_is_put_down_to_the_stage_that_keeps_it() {
    check_pipeline("2.22");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn older_releases_are_attributed_too() {
    for version in ["2.10", "2.11", "2.15", "2.18"] {
        println!("TensorFlow {version}");
        check_graph_op(kept_tensors(version).on_simulator(), "device");
        check_graph_op(kept_tensors(version), "host");
        check_pipeline(version);
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_leak_on_tensorflows_own_threads_gets_its_native_frames() {
    let outcome = Job::tensorflow("2.11", "tests/programs/rpc_calls.py")
        .env("TF_ENABLE_ONEDNN_OPTS", "0")
        .run();
    let top = outcome.assert_blames("growing", "client.call");
    assert!(top["stack"].to_string().contains("Rpc"), "{}", top["stack"]);
    assert_eq!(top["inferred"], true);
    assert_eq!(outcome.findings()[1]["kind"], "retained", "{}", outcome.stderr);
}

#[test]
fn elements_that_no_buffer_keeps_go_to_the_line_that_takes_them() {
    let outcome = Job::tensorflow("2.22", "tests/programs/kept_batches.py").run();
    let top = outcome.assert_blames("growing", "for batch in data");
    assert_at(&top["stage"]["location"], "batch(8)");
    assert_eq!(top["kept_by"], Value::Null);
    assert_eq!(outcome.json()["processes"][0]["step_unit"], "dataset-element");
}

#[test]
fn xla_gets_its_function_and_its_caller() {
    let job = || Job::tensorflow("2.22", "tests/programs/compiled.py");
    for outcome in [job().run(), job().on_simulator().run()] {
        let top = outcome.assert_blames("growing", "scale(rows) for");
        assert_eq!((&top["xla"], &top["tf_function"]), (&true.into(), &"scale".into()));
    }
}

#[test]
fn unknown_versions_run_unharmed_and_the_report_says_what_is_off() {
    let job = Job::c("unknown_versions.cpp", &["-rdynamic"]);
    // The first library reaches its own function by a tail call, which hides the caller.
    let libraries = [("first", "-O2"), ("second", "-O0")].map(|(name, level)| {
        let (file, define) =
            (format!("libtensorflow_framework.{name}.so"), format!("-DNAME=\"{name}\""));
        compile("unknown_versions.cpp", job.folder(), &file, &["-shared", "-fPIC", level, &define])
    });
    let outcome = job.args(libraries).run();
    assert_eq!(outcome.stdout, "first\nsecond\n");
    for gap in ["Python 3.99.0 is not", "slabs are not itemised", "so they are not named"] {
        assert!(outcome.stderr.contains(gap), "{}", outcome.stderr);
    }
}

#[test]
fn a_generators_elements_go_to_the_cache_that_keeps_them() {
    let outcome = Job::tensorflow("2.22", "tests/programs/cached_generator.py").run();
    assert_at(
        &outcome.assert_blames("growing", "data.cache()")["stage"]["location"],
        "from_generator",
    );
}
