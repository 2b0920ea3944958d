//! The check for barriers and masks, on fixtures/checks/sync.cu.

use std::ops::Range;

use crate::harness::{BUILDS, Outcome, Report, Run, line};

fn run(build: &str, checks: &str, case: &str, seed: u64) -> Outcome {
    Run::new("sync", build).argument(case).checks(checks).seed(seed).finish()
}

/// The one report of an outcome, which must be from one of these threads of block 1.
#[track_caller]
fn only(outcome: &Outcome, threads: Range<u32>) -> &Report {
    let [report] = &outcome.reports[..] else { panic!("{outcome:#?}") };
    assert!(report.block == [1, 0, 0] && threads.contains(&report.thread[0]), "{report:#?}");
    report
}

#[test]
fn a_divergent_barrier_is_found_with_both_lines() {
    let cases = [
        ("one_warp_short", 0..64),
        ("one_lane", 37..38),
        ("uneven_loop", 0..32),
        ("group_sync", 32..96),
        ("partial_reduction", 0..64),
    ];
    for (seed, build) in (0..).zip(BUILDS) {
        for (case, threads) in cases.clone() {
            let outcome = run(build, "sync", case, seed).succeeded();
            let lines = only(&outcome, threads).violation.split("line: ").skip(1);
            let lines = Vec::from_iter(lines.map(|rest| rest.split(' ').next().unwrap().parse::<u32>().unwrap()));
            assert_eq!(lines, [line("sync", case), line("sync", &format!("{case}_other"))], "{build} {case}");
        }
    }
}

#[test]
fn a_wrong_mask_is_found_before_it_can_hang() {
    let cases = [
        ("lacks_own_lane", 48..49, "\"__syncwarp\", mask: 65535, fault: LacksOwnLane"),
        ("disagreeing_masks", 32..36, "\"__ballot_sync\", mask: 15, fault: Disagrees(4)"),
        ("lanes_at_barrier", 32..48, "\"__shfl_xor_sync\", mask: 4294967295, fault: AtBarrier(4294901760)"),
    ];
    for build in BUILDS {
        for (case, threads, expected) in cases.clone() {
            let outcome = run(build, "sync", case, 0);
            let report = only(&outcome, threads);
            assert!(report.violation.contains(expected) && report.line == line("sync", case), "{build}: {report:#?}");
        }
    }
}

#[test]
fn sound_kernels_have_no_report_and_the_same_results() {
    for build in BUILDS {
        let alone = run(build, "", "sound", 0).succeeded();
        assert_eq!(alone.output.lines().count(), 6);
        for seed in 0..2 {
            let Outcome { reports, output, unchecked, .. } = run(build, "sync", "sound", seed).succeeded();
            assert_eq!((reports, &output), (vec![], &alone.output), "{build}");
            let [(kernel, what)] = &unchecked[..] else { panic!("{unchecked:#?}") };
            assert!(kernel.contains("counted_barrier") && what.contains("a count of threads"), "{what}");
        }
    }
}
