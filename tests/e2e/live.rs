//! Looking at a job while it runs.

use std::fs;

use crate::support::{Job, Outcome, built, python_with, source};

/// Runs a script beside a growing job, once that shows growth. `$0` is the command, and `$job` the
/// job's id.
fn beside_job(script: &str) -> Outcome {
    let start = "$0 run --host-limit 20G $1 $2 & job=$!
        until $0 report 2>&1 | grep -q GROWING; do sleep 0.2; done";
    let job = Job::new("bash").without_preload().args(["-ec", &format!("{start}\n{script}")]);
    job.args([built("gpumem"), python_with("tf-2.22"), source("tests/programs/until_told.py")])
        .run()
}

#[test]
fn top_and_report_find_a_running_job_by_its_id() {
    let script = "export GPUMEM_DIR=elsewhere; $0 top $job > top; $0 report $job
        sleep 9 & $0 top $! || true; touch stop; wait $job";
    let outcome = beside_job(script);
    assert!(outcome.stdout.contains("until_told.py:8") && outcome.stdout.contains("has not ended"));
    assert!(outcome.stderr.contains("is not under gpumem"), "{}", outcome.stderr);
    let screen = fs::read_to_string(outcome.path("top")).unwrap();
    for words in ["GROWING", "is running", "host      live ", "█"] {
        assert!(screen.contains(words), "{screen}");
    }
    let first = screen.lines().skip_while(|line| !line.contains("allocated at")).nth(1).unwrap();
    assert!(first.contains("until_told.py:8 in <module>  kept.append("), "{screen}");
}

#[test]
fn top_follows_a_job_to_its_end_in_a_terminal_and_quits() {
    let script = r#"tmux() { command tmux -S socket "$@"; }; trap 'tmux kill-server' EXIT
        shows() { until tmux capture-pane -p | grep -q "$1"; do sleep 0.1; done; }
        tmux new-session -d -x 100 -y 24 "$0 top; echo status \$?; $0 report --format html 2>&-; sleep 300"
        shows 'is running'; tmux resize-window -x 9 -y 3; sleep 0.3; tmux resize-window -x 120 -y 40
        touch stop; shows 'has ended'; tmux send-keys q; shows status
        until [ -e gpumem-report.html ]; do sleep 0.1; done; tmux capture-pane -p"#;
    assert_eq!(beside_job(script).stdout.trim(), "status 0");
}

#[test]
fn watch_refreshes_metrics_until_the_job_ends() {
    let script = "mkdir metrics; $0 report --format prometheus --watch=0.2 -o metrics/job.prom &
        until grep -qs '^gpumem_time_left_seconds' metrics/job.prom; do sleep 0.1; done
        grep ^gpumem_running metrics/job.prom; touch stop; wait $! $job
        grep ^gpumem_running metrics/job.prom; ls -A metrics";
    let running = r#"gpumem_running{program="until_told"}"#;
    assert_eq!(beside_job(script).stdout, format!("{running} 1\n{running} 0\njob.prom\n"));
}

#[test]
fn growth_toward_a_limit_gets_one_early_warning() {
    let job = Job::new(python_with("tf-2.22")).arg(source("tests/programs/until_told.py"));
    let outcome = job.env("GPUMEM_HOST_LIMIT", "300M").run_to_status(1);
    let warning = outcome.stderr.lines().next().unwrap();
    for words in ["gpumem: warning: the host gains", "limit full in about", "until_told.py:8"] {
        assert!(warning.contains(words), "{}", outcome.stderr);
    }
    assert_eq!(outcome.stderr.matches("warning").count(), 1);

    let job = Job::new(python_with("tf-2.22")).arg(source("tests/programs/regression.py"));
    let far_from_it = job.arg("300").env("GPUMEM_HOST_LIMIT", "2G").run();
    assert!(far_from_it.stderr.starts_with("gpumem: GROWING"), "{}", far_from_it.stderr);
}

#[test]
fn on_the_gpu_a_leak_gets_a_warning_and_a_deep_pass_does_not() {
    let job = || {
        let job = Job::tensorflow("2.22", "tests/programs/deep_pass.py").on_simulator();
        job.env("GPUMEM_DEVICE_LIMIT", "1500M")
    };
    let (healthy, leaky) = (job().run(), job().arg("leak").run());
    assert!(!healthy.stderr.contains("gpumem: warning"), "{}", healthy.stderr);
    let warning =
        leaky.stderr.lines().find(|line| line.starts_with("gpumem: warning: GPU 0 gains"));
    assert!(warning.is_some_and(|line| line.contains("deep_pass.py:15")), "{}", leaky.stderr);
}
