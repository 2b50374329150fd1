//! Jobs of many ranks that share a folder.

use std::fs;

use gpumem_record::store;
use serde_json::json;

use crate::support::{
    Job, MIB, Outcome, assert_at, built, compile, gpumem, number, python_with, source,
};

/// `$1 $2 N` runs a program that keeps N MiB.
fn launch(script: &str) -> Outcome {
    let job = Job::new("bash").args(["-ec", script]).env("GPUMEM_REPORT", "none");
    job.args([built("gpumem"), python_with("tf-2.22"), source("tests/programs/regression.py")])
        .run()
}

fn text_of(outcome: &Outcome) -> String {
    fs::read_to_string(outcome.export("text")).unwrap()
}

#[test]
fn the_worker_that_leaks_is_pointed_out() {
    let job = Job::tensorflow("2.22", "tests/programs/workers.py").without_preload();
    let outcome = job.arg("launch").arg(built("libgpumem.so")).run();
    assert_eq!(outcome.numbers(), [6; 3]);
    let (report, text) = (outcome.json(), text_of(&outcome));
    assert_eq!(
        (&report["verdict"], &report["odd_ranks"]),
        (&json!("growing"), &json!([1])),
        "{text}"
    );
    assert_at(&report["findings"][0]["location"], "kept.append");
    assert_eq!(report["findings"][0]["ranks"], json!([1]));
    assert!(text.contains("Of 3 ranks, rank 1 (worker 1) on "), "{text}");
}

#[test]
fn a_launchers_workers_are_ranks_and_a_leak_in_all_is_not_added_up() {
    let script = r#"$1 -c "import os, subprocess as s, sys
for rank in '012': s.run(sys.argv[1:], env={**os.environ, 'RANK': rank, 'WORLD_SIZE': '4'})" $1 $2 300"#;
    let outcome = launch(script);
    let (report, text) = (outcome.json(), text_of(&outcome));
    let top = &report["findings"][0];
    assert_eq!((&top["ranks"], &report["odd_ranks"]), (&json!([0, 1, 2]), &json!([])), "{text}");
    assert!(number(&top["bytes"]) < 310 * MIB);
    assert!(
        text.contains("The 3 ranks are alike.") && text.contains("No record was found for 1 rank.")
    );
}

#[test]
fn only_the_newest_job_is_merged_and_no_rank_is_pruned() {
    let outcome = launch(
        "export SLURM_NTASKS=3 GPUMEM_KEEP=1
        for rank in 0 1 2; do SLURM_JOB_ID=7 SLURM_PROCID=$rank $1 $2 $((rank == 2 ? 300 : 0)); done
        for rank in 0 1 2; do SLURM_JOB_ID=8 SLURM_PROCID=$rank $1 $2 0; done
        $0 check; ls -dtr gpumem-runs/*-rank0-*",
    );
    assert_eq!(store::list(&outcome.path("gpumem-runs")).len(), 6);
    let older = outcome.path(outcome.stdout.lines().nth(1).unwrap());
    gpumem().arg("check").arg(&older).run();
    let alone = launch("SLURM_NTASKS=3 SLURM_PROCID=0 $1 $2 0; $0 check || echo $?");
    assert!(alone.stdout == "2\n" && alone.stderr.contains("ranks left no record"));
    let merged = gpumem().args(["check", "--job"]).arg(&older).run_to_status(1).stdout;
    assert!(merged.contains("Of 3 ranks, rank 2 on "), "{merged}");
}

#[test]
fn a_thousand_ranks_are_merged_without_their_binary() {
    let script = "export OMPI_COMM_WORLD_SIZE=1000
        OMPI_COMM_WORLD_RANK=0 ./program 0; OMPI_COMM_WORLD_RANK=617 ./program 3; rm program";
    let job = Job::new("sh").args(["-ec", script]);
    compile("rank.c", job.folder(), "program", &[]);
    let outcome = job.run();
    let runs = outcome.path("gpumem-runs");
    let mut records =
        store::list(&runs).into_iter().flat_map(|run| store::load_folder(run).records);
    let mut healthy = records.find(|record| record.process.rank_index() == Some(0)).unwrap();
    for index in (1..1000).filter(|&index| index != 617) {
        healthy.process.rank.as_mut().unwrap().index = index;
        healthy.process.host = Some(format!("node{}", index / 8));
        store::save(&runs.join(format!("copy-{index}")), &healthy).unwrap();
    }
    let (report, text) = (outcome.json(), text_of(&outcome));
    assert_eq!(
        (report["ranks"].as_array().unwrap().len(), &report["odd_ranks"]),
        (1000, &json!([617]))
    );
    assert_eq!(
        (&report["verdict"], &report["findings"][0]["function"]),
        (&json!("leaked"), &json!("forget"))
    );
    assert!(text.contains("median of 999") && text.contains("only the totals"), "{text}");
}
