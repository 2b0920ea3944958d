//! The check for uninitialised reads through the real binary. tests/emulator has its cases with no GPU.

use cudap_test_support::paths;
use serde_json::json;

use crate::findings::assert_has;
use crate::harness::{Platform, scenarios};
use crate::memcheck_host::{each, report};
use crate::memcheck_kernels::assert_clean;

const FILE: &str = "../checks/unwritten.cu";
const PROGRAMS: [&str; 2] = ["checks_unwritten_debug", "checks_unwritten_optimised"];
const INIT: [&str; 2] = ["--checks", "init"];
/// Each case that has a bug to plant, with the mark of the line that its finding has, and its memory.
const PLANTED: [(&str, &str, &str); 18] = [
    ("result", "result", "global"),
    ("branch", "branch_read", "global"),
    ("address", "address_read", "global"),
    ("atomic", "atomic", "global"),
    ("vector", "vector_read", "global"),
    ("byte", "byte", "global"),
    ("tile", "tile", "shared"),
    ("dynamic", "dynamic", "shared"),
    ("stack", "stack_read", "local"),
    ("called", "called_read", "global"),
    ("reduced", "reduced_read", "global"),
    ("staged", "staged_read", "global"),
    ("bulk", "bulk_read", "global"),
    ("library", "functor", "global"),
    ("kernel_copy", "result", "global"),
    ("host_copy", "result", "global"),
    ("late_copy", "result", "global"),
    ("reused", "result", "global"),
];

scenarios! {
    both: ;
    gpu: ;
    long: each_planted_read_is_one_finding, sound_programs_read_nothing_unwritten, the_solvers_unfilled_vector_is_found,
        a_read_stops_where_its_value_is_used;
}

fn each_planted_read_is_one_finding(platform: Platform) {
    for (program, (case, mark, space)) in PROGRAMS.into_iter().flat_map(|program| PLANTED.map(|it| (program, it))) {
        let (status, found, text) = report(platform, &INIT, &format!("{program} {case} wrong"));
        assert_eq!((status, each(&found, "kind")), (1, vec![json!("uninitialized-read")]), "{program} {case}: {text}");
        let expected =
            json!({"line": paths::line(FILE, mark), "space": space, "block": [1, 0, 0], "thread": [5, 0, 0]});
        assert_has(&found["findings"][0], &expected);
    }
}

fn sound_programs_read_nothing_unwritten(platform: Platform) {
    let sound = ["copy", "padding", "bit_fields", "discarded", "recursion", "pinned", "managed", "rows"];
    let cases = PLANTED.map(|(case, ..)| case.into()).into_iter().chain(sound.map(|case| format!("{case} wrong")));
    assert_clean(platform, &INIT, cases.flat_map(|case| PROGRAMS.map(|program| format!("{program} {case}"))));
    let others = [
        "sound graphs streams grid cluster heap",
        "sound_lineinfo graphs streams grid",
        "libraries_lineinfo cub thrust",
    ];
    assert_clean(platform, &INIT, others.map(String::from).into_iter());
}

fn the_solvers_unfilled_vector_is_found(platform: Platform) {
    let (status, found, text) = report(platform, &INIT, "solver uninit 2 64");
    assert_eq!((status, each(&found, "line")), (1, vec![json!(paths::line("solver/main.cu", "thrust"))]), "{text}");
    assert_has(&found["findings"][0], &json!({"allocation": {"size": 8 * 64 * 64}}));
}

fn a_read_stops_where_its_value_is_used(platform: Platform) {
    let mut client = platform.launch_with_keys("checks_unwritten_debug branch wrong", json!({"memcheck": ["init"]}));
    client.configured();
    client.stopped("exception");
    assert_eq!((client.stack()[0].1, client.value(0, "threadIdx.x")), (paths::line(FILE, "branch"), "5".into()));
    assert!(client.console("cuda why").contains("byte 148 of the 256 bytes allocated"));
    client.go("continue");
    assert_eq!(client.ended().0, 0);
}
