//! Programs with nothing wrong get no finding.

use crate::support::Job;

/// `steps` is how many the report must count, if the program has a set number.
fn check(name: &str, steps: Option<u64>, on_simulator: bool) {
    let job = Job::tensorflow("2.22", &format!("tests/programs/healthy/{name}.py"));
    let outcome = if on_simulator { job.on_simulator() } else { job }.run();
    outcome.assert_verdict("steady");
    outcome.assert_parts_are_measured();
    if let Some(steps) = steps {
        assert_eq!(outcome.json()["processes"][0]["steps"], steps);
    }
}

macro_rules! healthy {
    ($($(#[$attribute:meta])* $name:ident: $steps:expr, $places:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $places.into_iter().for_each(|place| check(stringify!($name), $steps, place));
        }
    )*};
}

const CPU: [bool; 1] = [false];
const CPU_AND_GPU: [bool; 2] = [false, true];

healthy! {
    steady_fit: Some(960), CPU_AND_GPU;
    short_fit: Some(20), CPU;
    #[ignore = "make test-matrix runs it"]
    periodic_evaluation: None, CPU_AND_GPU;
    #[ignore = "make test-matrix runs it"]
    checkpoints: Some(240), CPU_AND_GPU;
    epoch_sawtooth: Some(840), CPU_AND_GPU;
    slow_warm_up: Some(3000), CPU;
    bounded_cache: None, CPU;
    loaded_data: None, CPU;
}

#[test]
fn starting_tensorflow_is_no_growth() {
    let job =
        Job::tensorflow("2.22", "tests/programs/pooled_tensors.py").on_simulator().arg("forks");
    job.env("GPUMEM_POOL", "on").run().assert_no_finding();
}
