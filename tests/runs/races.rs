//! The race check through the real binary. tests/emulator has its cases with no GPU.

use cudap_test_support::paths;
use cudap_test_support::planted::RACE_FREE;
use serde_json::{Value, json};

use crate::all_checks::one_for_each;
use crate::findings::assert_has;
use crate::harness::{Platform, scenarios};
use crate::memcheck_host::check;
use crate::memcheck_kernels::assert_clean;

const FILE: &str = "../checks/races.cu";
const PROGRAMS: [&str; 2] = ["checks_races_debug", "checks_races_optimised"];
const RACE: [&str; 2] = ["--checks", "race"];
const PLANTED: [&str; 20] = [
    "neighbour",
    "reuse",
    "lanes",
    "blocks",
    "readers",
    "counter",
    "narrow_atomic",
    "no_fence",
    "narrow_fence",
    "locked",
    "in_flight",
    "whole_grid",
    "named",
    "bytes",
    "vectors",
    "same_value",
    "in_place",
    "compaction",
    "volatile_array",
    "specialised",
];

scenarios! {
    both: ;
    gpu: each_planted_race_is_one_finding, sound_programs_have_no_race, a_race_stops_on_its_thread;
}

fn lines(finding: &Value) -> Vec<u64> {
    let own = finding["stack"].as_array().unwrap().iter().find(|frame| frame["library"].is_null()).unwrap();
    [&own["line"], &finding["other"]["line"]].map(|line| line.as_u64().unwrap()).into()
}

fn each_planted_race_is_one_finding(platform: Platform) {
    // The two fences have the same lines, and so would be one finding.
    let runs = PROGRAMS.into_iter().flat_map(|program| [(program, &PLANTED[..8]), (program, &PLANTED[8..])]);
    let findings = |(program, cases)| one_for_each(platform, &RACE, "race", program, cases).into_iter().zip(cases);
    for (finding, &case) in runs.flat_map(findings) {
        let finding = &finding;
        let mark = [("no_fence", "consume"), ("narrow_fence", "consume")].into_iter().find(|it| it.0 == case);
        assert!(lines(finding).contains(&paths::line(FILE, mark.map_or(case, |it| it.1))), "{finding:#}");
        match case {
            "neighbour" => assert_has(finding, &json!({"space": "shared", "variable": {"name": "tile", "size": 256}})),
            "blocks" => assert_has(finding, &json!({"space": "global", "allocation": {"size": 2048}})),
            _ => {}
        }
    }
}

fn sound_programs_have_no_race(platform: Platform) {
    let cases = [&PLANTED[..], &RACE_FREE].concat().join(",");
    assert_clean(platform, &RACE, PROGRAMS.into_iter().map(|program| format!("{program} {cases}")));
    let others = [
        "sound graphs streams grid cluster heap",
        "sound_lineinfo graphs streams grid",
        "libraries_lineinfo cub thrust",
    ];
    assert_clean(platform, &RACE, others.map(String::from).into_iter());
    let (status, _, text) = check(platform, &RACE, "checks_races_optimised in_step");
    assert!(status == 0 && text.contains("running in step"), "{text}");
}

fn a_race_stops_on_its_thread(platform: Platform) {
    let mut client = platform.launch_with_keys("checks_races_debug no_fence wrong", json!({"memcheck": ["race"]}));
    client.configured();
    client.stopped("exception");
    assert_eq!((client.stack()[0].1, client.value(0, "data[0]")), (paths::line(FILE, "consume"), "42".into()));
    assert_eq!(client.value(0, "gridDim.x"), "3", "that of a cooperative launch");
    assert!(client.console("cuda why").contains("`__threadfence()`"));
    client.go("continue");
    assert_eq!(client.ended().0, 0);
}
