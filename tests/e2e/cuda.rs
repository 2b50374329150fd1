//! CUDA clients other than TensorFlow, on the simulator.

use crate::support::{Job, MIB, built, compile, number};

#[test]
fn each_driver_allocator_is_seen_once_by_each_route() {
    for route in [
        "export",
        "default",
        "dlsym",
        "dlsym-ptsz",
        "proc-v1",
        "proc-v1-ptsz",
        "proc-v2",
        "proc-v2-ptsz",
    ] {
        let outcome = Job::cuda("driver_routes.c").env("CUDA_SIM_DEVICES", "2").arg(route).run();
        outcome.assert_agrees_with_simulator();
        outcome.assert_findings(&[
            ("plain", "device 0", 1001),
            ("managed", "managed 0", 1002),
            ("pitched", "device 0", 3 * 1024),
            ("host", "pinned", 1003),
            ("host_with_flags", "pinned", 1004),
            ("async", "device 0", 1005),
            ("from_pool", "device 1", 1006),
            ("registered", "pinned", 1007),
            ("array", "device 0", 8000),
            ("array_3d", "device 0", 4096),
            ("mipmapped", "device 0", 4096 + 512),
            ("physical", "device 1", 2 * MIB),
        ]);
    }
}

#[test]
fn a_runtime_call_and_its_driver_call_are_one_entry() {
    let outcome = Job::cuda("runtime_routes.c").env("CUDA_SIM_DEVICES", "2").run();
    outcome.assert_agrees_with_simulator();
    outcome.assert_blames("leaked", "ROUTE(pitched");
    outcome.assert_findings(&[
        ("plain", "device 1", 1001),
        ("managed", "managed 1", 1002),
        ("pitched", "device 1", 3 * 1024),
        ("host", "pinned", 1003),
        ("host_with_flags", "pinned", 1004),
        ("async", "device 1", 1005),
        ("from_pool", "device 1", 1006),
        ("async_per_thread", "device 1", 1007),
        ("from_pool_per_thread", "device 1", 1008),
    ]);
}

#[test]
fn handles_mappings_and_contexts_decide_what_lives() {
    let outcome = Job::cuda("cuda_lifetimes.c").run();
    outcome.assert_agrees_with_simulator();
    outcome.assert_findings(&[
        ("kept_by_its_mapping", "device 0", 2 * MIB),
        ("kept_by_a_retained_handle", "device 0", 4 * MIB),
        ("kept_by_a_failed_unmap", "device 0", 6 * MIB),
        ("outliving_contexts", "device 0", 1001),
        ("in_another_context", "device 0", 1002),
        ("main", "device 0", 1 << 40),
    ]);
    assert!(
        number(&outcome.space("host")["peak_live_bytes"]) < MIB,
        "the driver's mappings were counted"
    );
}

#[test]
fn graph_memory_that_the_driver_will_not_describe_is_noted() {
    let job = Job::cuda("cuda_lifetimes.c").env("CUDA_SIM_FAIL", "cuDeviceGetGraphMemAttribute");
    let said = job.run().stderr;
    assert!(said.contains("graph memory is not itemised: 1 allocation "), "{said}");
}

#[test]
fn a_pools_idle_memory_is_reserved_and_not_live() {
    let outcome = Job::cuda("pool_reserve.c").env("CUDA_SIM_CONTEXT_MIB", "300").run();
    let device = outcome.space("device");
    assert_eq!(outcome.stdout, "300\n");
    let figures =
        ["live_bytes", "reserved_bytes", "peak_reserved_bytes"].map(|key| number(&device[key]));
    assert_eq!(figures, [0, 32 * MIB, 160 * MIB]);
}

#[test]
fn cuda_does_not_appear_where_there_is_none() {
    let driver = built("cuda-sim/libcuda.so.1");
    Job::c("dlsym_manners.c", &[]).arg(&driver).without_preload().run();
    assert_eq!(Job::c("dlsym_manners.c", &[]).arg(&driver).run().stderr, "");
}

#[test]
fn cudarc_is_seen() {
    let outcome = Job::new(built("cudarc-client")).on_simulator().run();
    outcome.assert_agrees_with_simulator();
    outcome.assert_findings(&[("cudarc_client::keep_buffers", "device 0", 3 * MIB)]);
}

#[test]
fn cuda_bindings_is_seen() {
    for per_thread in ["0", "1"] {
        let job = Job::tensorflow("2.22", "tests/programs/cuda_bindings.py").on_simulator();
        let outcome = job.env("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", per_thread).run();
        outcome.assert_agrees_with_simulator();
        outcome.assert_blames("leaked", "cuMemAlloc(3000)");
        assert_eq!(outcome.findings().len(), 3);
    }
}

#[test]
fn nvidias_runtime_gets_the_same_answers_and_every_form_it_asks_for_is_watched() {
    let job = || Job::tensorflow("2.22", "tests/programs/real_runtime.py").on_simulator();
    let outcome = job().run();
    assert_eq!(outcome.stdout, job().without_preload().run().stdout);
    assert_eq!(outcome.records()[0].coverage.gaps, [""; 0]);
}

#[test]
fn loading_and_compiling_kernels_is_not_growth() {
    let job = Job::cuda("driver_heap.c");
    let compiler = compile("sampling.c", job.folder(), "ptxas", &[]);
    let outcome = job.arg(compiler).run();
    outcome.assert_verdict("steady");
    assert!(number(&outcome.space("host")["peak_live_bytes"]) > 16 * MIB, "{}", outcome.stderr);
    assert!(outcome.stderr.contains("Left out: 1 compiler process"), "{}", outcome.stderr);
}

#[test]
fn a_device_calls_stack_goes_on_through_a_signal_frame() {
    let record = Job::cuda("odd_frames.c").run().json().to_string();
    assert!(record.contains("outside_the_handler"), "{record}");
}
