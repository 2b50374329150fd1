//! Sizes that come and go fast are sampled less often, and the verdicts stay right.

use gpumem_record::{Kind, Record};

use crate::support::{Job, number};

const BLOCK_BYTES: u64 = 128 << 10;

/// The allocations of a kind that were recorded, and the number that they stand for.
fn samples(record: &Record, kind: Kind) -> (u64, u64) {
    let sites = record.callsites.iter().filter(|site| site.stack.tags.kind == kind);
    let points = sites.clone().flat_map(|site| &site.history);
    let blocks: f64 = sites.map(|site| site.totals.total_blocks).sum();
    (points.map(|point| u64::from(point.events)).sum(), blocks as u64)
}

#[test]
fn churn_is_thinned_without_bias_unless_a_rate_is_set() {
    let thinned = Job::c("churn.c", &[]).arg("leave-little").run();
    thinned.assert_verdict("steady");
    let ([passed, _], record) = (thinned.numbers(), thinned.records().remove(0));
    let (taken, estimate) = samples(&record, Kind::Block);
    let work: u64 = record.periods.iter().map(|period| period.events).sum();
    assert!(taken < passed / 2, "{taken} samples of {passed}");
    assert!(estimate.abs_diff(passed).max(work.abs_diff(passed)) < passed / 6, "{estimate} {work}");

    let fixed = Job::c("churn.c", &[]).arg("leave-little").env("GPUMEM_SAMPLE", "128KiB").run();
    assert!(samples(&fixed.records()[0], Kind::Block).0 >= passed);
}

#[test]
fn a_cache_that_fills_and_then_churns_has_levelled_off() {
    Job::c("churn.c", &[]).arg("cache").run().assert_verdict("steady");
}

#[test]
fn after_a_rest_or_a_refusal_every_block_is_recorded_again() {
    for way in ["rest", "refusal"] {
        let record = Job::c("churn.c", &[]).arg(way).run().records().remove(0);
        let peaks = record.callsites.iter().map(|site| site.totals.peak_bytes);
        assert_eq!(peaks.filter(|&bytes| bytes == 10 * BLOCK_BYTES).count(), 1, "{way}");
    }
}

#[test]
fn a_leak_that_starts_amid_churn_is_blamed() {
    let outcome = Job::c("churn.c", &[]).arg("leak").run();
    let (finding, [_, kept]) = (outcome.assert_blames("growing", "hold(void)"), outcome.numbers());
    let miss = number(&finding["bytes"]).abs_diff(kept * BLOCK_BYTES);
    assert!(miss <= 2 * number(&finding["error_bytes"]) + kept * BLOCK_BYTES / 10, "{finding}");
}

#[test]
fn so_is_one_of_tensors_in_a_host_slab() {
    let job = Job::tensorflow("2.22", "tests/programs/late_leak.py");
    let outcome = job.env("TF_ENABLE_ONEDNN_OPTS", "1").run();
    let (finding, [kept]) = (outcome.assert_blames("growing", "kept.append"), outcome.numbers());
    assert!(number(&finding["bytes"]).abs_diff(kept) < kept / 4, "{finding}");
    outcome.assert_parts_are_measured();
    let (taken, estimate) = samples(&outcome.records()[0], Kind::Carved);
    assert!(taken < estimate && estimate.abs_diff(31_000) < 4000, "{taken} for {estimate}");
}
