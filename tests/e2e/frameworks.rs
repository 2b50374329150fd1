//! Several frameworks in one process, and releases that gpumem does not know.

use serde_json::json;

use crate::support::{Job, compile};

fn check_reserved_first(environment: &str, name: &str, other: &str, advice: &str) {
    let outcome = Job::torch_and_jax(environment, "torch_jobs.py").arg(name).run_to_status(1);
    let failure = &outcome.assert_blames("out-of-memory", "torch.empty")["failure"];
    assert_eq!(
        json!([
            failure["cause"],
            failure["slabs"][0]["framework"],
            failure["request"]["framework"]
        ]),
        json!(["other-framework", other.to_lowercase(), "pytorch"])
    );
    assert!(outcome.stderr.contains(&format!("{other} reserved it before PyTorch asked")));
    outcome.assert_advises(advice);
}

#[test]
fn a_card_that_jax_reserved_is_the_cause_of_pytorchs_failure() {
    check_reserved_first("torch-jax", "after_jax", "JAX", "XLA_PYTHON_CLIENT_PREALLOCATE=false");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_card_that_tensorflow_reserved_is_too() {
    check_reserved_first("tf-2.22", "after_tensorflow", "TensorFlow", "TF_FORCE_GPU_ALLOW_GROWTH");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn keras_gets_the_same_line_and_holder_on_each_back_end() {
    for (back_end, framework) in
        [("tensorflow", "tensorflow"), ("torch", "pytorch"), ("jax", "jax")]
    {
        let job = Job::torch_and_jax("tf-2.22", "keras_back_end.py").with_xla_of("2.22");
        let top = job.env("KERAS_BACKEND", back_end).run().assert_blames("growing", "model(rows)");
        assert_eq!(
            json!([top["framework"], top["held_by"][0]["path"]]),
            json!([framework, "outputs"])
        );
    }
}

#[test]
fn an_unknown_allocators_slab_is_never_called_steady() {
    for (file, name) in [("libc10_cuda.so", "PyTorch"), ("xla_cuda_plugin.so", "JAX")] {
        let job = Job::c("unknown_allocator.c", &[]).on_simulator();
        let flags = ["-shared", "-fPIC", "-DLIBRARY", "-lcudart"];
        let library = compile("unknown_allocator.c", job.folder(), file, &flags);
        let outcome = job.arg(library).run();
        outcome.assert_verdict("inconclusive");
        assert_eq!(outcome.json()["doubt"]["reason"], "unrecognised");
        assert!(outcome.stderr.contains(&format!("This {name}'s allocator is unknown")));
    }
}
