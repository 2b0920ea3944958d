//! The race check, on the cases of fixtures/checks/races.cu.

use cudap_agent::shadow_header::OUT_OF_PAGES;
use cudap_emulator::settings;
use cudap_test_support::planted::RACE_FREE;

use crate::harness::{BUILDS, Outcome, Report, Run, line};

const SEEDS: std::ops::Range<u64> = 0..3;
/// Each case that has a bug to plant, with the marks of its two lines and the causes that a schedule may show.
const PLANTED: [(&str, [&str; 2], &[&str]); 20] = [
    ("neighbour", ["fill", "neighbour"], &["Unordered"]),
    ("reuse", ["refill", "reuse"], &["Unordered"]),
    ("lanes", ["lane_fill", "lanes"], &["Unordered"]),
    ("blocks", ["own", "blocks"], &["Unordered"]),
    ("readers", ["read", "readers"], &["Unordered"]),
    ("counter", ["count", "counter"], &["Unordered"]),
    ("narrow_atomic", ["narrow_atomic"; 2], &["NarrowAtomic"]),
    ("no_fence", ["publish", "consume"], &["NotReleased"]),
    ("narrow_fence", ["publish", "consume"], &["NarrowFence"]),
    ("locked", ["locked"; 2], &["NoFenceAfterLock"]),
    ("in_flight", ["copy", "in_flight"], &["CopyInFlight"]),
    ("whole_grid", ["phase", "whole_grid"], &["Unordered", "NotAcquired", "NotReleased"]),
    ("named", ["produce", "named"], &["Unordered"]),
    ("bytes", ["bytes"; 2], &["Unordered"]),
    ("vectors", ["vector", "vectors"], &["Unordered"]),
    ("compaction", ["take", "compaction"], &["Unordered"]),
    ("volatile_array", ["volatile_fill", "volatile_array"], &["Unordered"]),
    ("specialised", ["late", "specialised"], &["Unordered"]),
    ("in_place", ["in_place"; 2], &["Unordered"]),
    ("same_value", ["same_value"; 2], &["Unordered"]),
];

fn checked(case: &str, build: &str, seed: u64) -> Run {
    Run::new("races", build).argument(case).checks("race").seed(seed)
}

/// What follows `name: ` in a report's text, up to the next field.
fn field<'a>(report: &'a Report, name: &str) -> &'a str {
    let (_, rest) = report.violation.rsplit_once(&format!(" {name}: ")).unwrap_or_else(|| panic!("{report:?}"));
    rest.split([',', ' ']).next().unwrap()
}

fn number(report: &Report, name: &str) -> u32 {
    field(report, name).parse().unwrap()
}

#[test]
fn each_planted_race_is_found_with_both_lines_and_its_cause() {
    for (build, seed) in BUILDS.into_iter().flat_map(|build| SEEDS.map(move |seed| (build, seed))) {
        for (case, marks, causes) in PLANTED {
            let reports = checked(case, build, seed).argument("wrong").finish().succeeded().reports;
            let lines = marks.map(|mark| line("races", mark));
            let is_planted = |it: &Report| {
                let found = [it.line, number(it, "line")];
                (found == lines || found == [lines[1], lines[0]]) && causes.contains(&field(it, "cause"))
            };
            assert!(!reports.is_empty() && reports.iter().all(is_planted), "{case} {build} {seed}: {reports:#?}");
        }
    }
}

#[test]
fn sound_code_has_no_race_and_its_own_results() {
    for build in BUILDS {
        for case in PLANTED.map(|(case, ..)| case).into_iter().chain(RACE_FREE) {
            let alone = Run::new("races", build).argument(case).finish().succeeded();
            SEEDS.for_each(|seed| assert_eq!(checked(case, build, seed).finish(), alone, "{case} {build} {seed}"));
        }
    }
}

#[test]
fn a_race_names_both_threads() {
    for (case, threads) in
        [("blocks", [(0, 63), (1, 0)]), ("readers", [(0, 0), (2, 7)]), ("vectors", [(0, 7), (1, 36)])]
    {
        for seed in SEEDS {
            let report = &checked(case, "optimised", seed).argument("wrong").finish().reports[0];
            let mut found = [(report.block[0], report.thread[0]), (number(report, "block"), number(report, "thread"))];
            found.sort();
            assert_eq!(found, threads, "{case} {seed}");
        }
    }
}

#[test]
fn a_race_names_its_shared_variable() {
    for build in BUILDS {
        let report = &checked("neighbour", build, 0).argument("wrong").finish().reports[0];
        assert_eq!(field(report, "symbol"), r#""_ZZ9neighbourPibE4tile""#);
    }
}

#[test]
fn triton_races_between_programs_and_in_reading_a_store_back() {
    let reports = Run::triton().checks("race,init,sync,nan").seed(1).finish().succeeded().reports;
    let mut kernels = Vec::from_iter(reports.iter().map(|it| (&*it.kernel, number(it, "block") == it.block[0])));
    kernels.dedup();
    assert_eq!(kernels, [("shared_total", false), ("read_back", true)], "{reports:#?}");
}

#[test]
fn volatile_code_that_relies_on_a_warp_in_step_is_told_apart() {
    for build in BUILDS {
        let reports = checked("in_step", build, 0).finish().succeeded().reports;
        assert!(
            !reports.is_empty() && reports.iter().all(|it| field(it, "cause") == "WarpSynchronous"),
            "{reports:#?}"
        );
    }
}

#[test]
fn the_replays_of_a_graph_are_separate_launches() {
    let replayed = |run: Run| run.set(settings::REPEAT_GRID_ID, 1).finish().succeeded();
    assert_eq!(replayed(checked("relaunched", "optimised", 1)).reports, []);
    assert_ne!(replayed(checked("blocks", "optimised", 1).argument("wrong")).reports, []);
}

/// With no arena to speak of, an access that needs a page of its own says so.
#[test]
fn reads_of_a_buffer_that_the_launch_does_not_write_need_no_shadow() {
    for build in BUILDS {
        assert_eq!(checked("in_place", build, 0).set(settings::RACE_PAGES, 1).finish().succeeded().shortfalls, 0);
    }
}

#[test]
fn what_cannot_be_modelled_is_listed() {
    for build in BUILDS {
        let Outcome { reports, unchecked, .. } =
            Run::new("indirect", build).checks("race").seed(1).finish().succeeded();
        assert!(
            reports.is_empty() && unchecked.iter().any(|(_, what)| what.contains("all of a kernel")),
            "{unchecked:?}"
        );
    }
}

#[test]
fn an_arena_that_is_too_small_checks_less_and_says_so() {
    let outcome = checked("two_pages", "optimised", 1).set(settings::RACE_PAGES, 1).finish().succeeded();
    assert_eq!((outcome.reports, outcome.shortfalls), (Vec::new(), OUT_OF_PAGES));
}
