//! The heap and mappings of C and C++ programs.

use std::ffi::OsString;

use crate::support::{Job, built, number, page_bytes, text};

const ROUTES: &[(&str, &str, u64)] = &[
    ("by_malloc", "host", 1001),
    ("by_calloc", "host", 1002),
    ("by_realloc", "host", 1003),
    ("by_reallocarray", "host", 1004),
    ("by_posix_memalign", "host", 1005),
    ("by_aligned_alloc", "host", 1024),
    ("by_memalign", "host", 1006),
    ("by_valloc", "host", 1007),
    ("by_pvalloc", "host", 65536),
    ("by_strdup", "host", 12),
    ("by_failed_realloc", "host", 1008),
];

#[test]
fn each_heap_function_gives_exact_bytes_and_the_right_function() {
    for flags in [&[][..], &["-O0"], &["-g0"], &["-no-pie", "-fno-pie"]] {
        let outcome = Job::c("heap_routes.c", flags).exact().run();
        outcome.assert_verdict("leaked");
        outcome.assert_findings(ROUTES);
        assert_eq!(outcome.stdout, "done\n");
        assert!(!outcome.stderr.contains("not seen"), "{}", outcome.stderr);
    }
}

#[test]
fn the_hooks_chain_to_jemalloc_and_tcmalloc() {
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let ours = built("libgpumem.so").into_os_string();
        let beneath = OsString::from_iter([ours.clone(), ":".into(), allocator.into()]);
        let outcome = Job::c("heap_routes.c", &[]).exact().env("LD_PRELOAD", beneath).run();
        assert!(
            !outcome.stderr.contains("cannot be preloaded"),
            "install {allocator}: see docs/testing.md"
        );
        outcome.assert_findings(ROUTES);
        assert!(outcome.stderr.contains("C++ new was not seen"), "{}", outcome.stderr);

        // libstdc++'s own `new` calls `malloc`, and the other allocator still serves that.
        let cured =
            OsString::from_iter([ours.clone(), ":libstdc++.so.6:".into(), allocator.into()]);
        let outcome = Job::c("cpp_names.cpp", &[]).exact().env("LD_PRELOAD", cured).run();
        assert!(
            !outcome.stderr.contains("not seen") && !outcome.findings().is_empty(),
            "{}",
            outcome.stderr
        );

        let above = OsString::from_iter([allocator.into(), ":".into(), ours]);
        let outcome = Job::c("heap_routes.c", &[]).exact().env("LD_PRELOAD", above).run();
        assert!(outcome.stderr.contains("Put gpumem first"), "{}", outcome.stderr);
    }
}

#[test]
fn anonymous_mappings_are_counted_by_the_page() {
    let pages = [
        ("rounded_up", 2),
        ("by_mmap64", 3),
        ("with_a_hole", 4),
        ("by_mremap", 500),
        ("after_failed_calls", 6),
        ("partly_replaced", 7),
    ];
    let expected = pages.map(|(function, count)| (function, "host", count * page_bytes()));
    Job::c("mappings.c", &[]).exact().run().assert_findings(&expected);
}

#[test]
fn cpp_functions_are_demangled_and_placed() {
    for flags in [&[][..], &["-O0"], &["-gz"]] {
        let outcome = Job::c("cpp_names.cpp", flags).exact().run();
        outcome.assert_findings(&[("store::Cache::add(int)", "host", 4024)]);
        outcome.assert_blames("leaked", "new std::vector<int>(count)");
    }
    let without_debug_info = Job::c("cpp_names.cpp", &["-O0", "-g0"]).exact().run();
    without_debug_info.assert_findings(&[("store::Cache::add(int)", "host", 4024)]);
    assert!(without_debug_info.findings()[0]["location"].is_null());

    let stripped = Job::c("cpp_names.cpp", &["-s"]).exact().run();
    assert!(text(&stripped.findings()[0]["function"]).starts_with("program+0x"));
}

#[test]
fn what_libc_keeps_for_itself_is_no_leak() {
    Job::c("tidy.c", &[]).exact().run().assert_verdict("steady");
}

#[test]
fn stacks_match_those_of_the_system_unwinder() {
    for flags in [&[][..], &["-O0"], &["-fno-omit-frame-pointer"], &["-no-pie"]] {
        let outcome = Job::c("unwind_oracle.c", flags).exact().run();
        let expected: Vec<u64> = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect();
        let record = outcome.records().remove(0);
        let site = record.callsites.iter().find(|site| site.totals.live_bytes == 4321).unwrap();
        let found: Vec<_> = site.stack.native[1..].iter().map(|frame| frame.address()).collect();
        assert!(expected.len() > 10);
        assert_eq!(found, expected, "{flags:?}");
    }
}

#[test]
fn sampled_estimates_agree_with_exact_mode_within_their_stated_error() {
    let exact = Job::c("sampling.c", &[]).exact().run();
    exact.assert_verdict("growing");
    let truth = [
        ("tiny", 400_000 * 48),
        ("small", 12_500 * 4096),
        ("medium", 782 * 100_000),
        ("large", 100 << 20),
    ];
    exact.assert_findings(&truth.map(|(function, bytes)| (function, "host", bytes)));

    // The stated error is three standard deviations, so one estimate in 370 falls outside it.
    let (runs, mut outside, mut ratios) = (10, 0, 0.0);
    for _ in 0..runs {
        let findings = Job::c("sampling.c", &[]).run().findings();
        for (function, bytes) in truth {
            let finding =
                findings.iter().find(|finding| finding["function"] == function).expect(function);
            let (estimate, error) = (number(&finding["bytes"]), number(&finding["error_bytes"]));
            assert_eq!(finding["estimated"], function != "large");
            assert!(error < bytes / 2);
            outside += u32::from(estimate.abs_diff(bytes) > error);
            ratios += estimate as f64 / bytes as f64;
        }
    }
    assert!(outside <= 3, "{outside} estimates were outside their error");
    let mean = ratios / (runs * truth.len()) as f64;
    assert!((mean - 1.0).abs() < 0.04, "the estimates average {mean} of the truth");
}
