//! Steps and epochs, however the loop is written.

use serde_json::json;

use crate::support::{Job, MIB, Outcome, number};

fn run(way: &str) -> Outcome {
    Job::tensorflow("2.22", "tests/programs/units.py").arg(way).run()
}

#[test]
fn sessions_reentered_tapes_and_replicas_count_their_steps() {
    for (way, unit) in [
        ("session", "function-call"),
        ("reentered", "gradient-tape"),
        ("replicas", "gradient-tape"),
    ] {
        let process = &run(way).json()["processes"][0];
        assert_eq!(json!([way, process["steps"], process["step_unit"]]), json!([way, 12, unit]));
    }
}

#[test]
fn a_leak_at_each_epoch_is_given_by_the_epoch() {
    let outcome = run("epochs");
    let top = outcome.assert_blames("growing", "kept.append");
    assert_eq!(top["repeat_unit"], "epoch", "{}", outcome.stderr);
    assert!(number(&top["bytes_per_repeat"]).abs_diff(32 * MIB) < MIB, "{}", outcome.stderr);
    assert!(outcome.stderr.contains("MiB an epoch; ") && !outcome.stderr.contains("a minute"));
}
