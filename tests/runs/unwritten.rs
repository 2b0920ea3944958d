//! The check for uninitialised reads through the real binary. tests/emulator has its cases with no GPU.

use cudap_test_support::paths;
use serde_json::json;

use crate::all_checks::one_for_each;
use crate::findings::assert_has;
use crate::harness::{Platform, scenarios};
use crate::memcheck_host::{each, report};
use crate::memcheck_kernels::assert_clean;

const FILE: &str = "../checks/unwritten.cu";
const PROGRAMS: [&str; 2] = ["checks_unwritten_debug", "checks_unwritten_optimised"];
const INIT: [&str; 2] = ["--checks", "init"];
const KIND: &str = "uninitialized-read";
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
    gpu: each_planted_read_is_one_finding, sound_programs_read_nothing_unwritten, the_solvers_unfilled_vector_is_found,
        a_read_stops_where_its_value_is_used;
}

fn each_planted_read_is_one_finding(platform: Platform) {
    // The others have the kernel and the line of the first case, and so would be the same finding.
    let (together, apart) = PLANTED.split_at(14);
    let runs = [together].into_iter().chain(apart.chunks(1));
    for (cases, program) in runs.flat_map(|cases| PROGRAMS.map(|program| (cases, program))) {
        let names = Vec::from_iter(cases.iter().map(|it| it.0));
        for (finding, (_, mark, space)) in one_for_each(platform, &INIT, KIND, program, &names).iter().zip(cases) {
            let line = paths::line(FILE, mark);
            assert_has(finding, &json!({"line": line, "space": space, "block": [1, 0, 0], "thread": [5, 0, 0]}));
        }
    }
}

fn sound_programs_read_nothing_unwritten(platform: Platform) {
    let sound = "copy,discarded,recursion,pinned,managed,rows wrong";
    // What these print has bits that nothing has written.
    PROGRAMS.iter().for_each(|it| assert_eq!(report(platform, &INIT, &format!("{it} padding,bit_fields wrong")).0, 0));
    let cases = [&PLANTED.map(|(case, ..)| case).join(","), sound];
    assert_clean(platform, &INIT, cases.iter().flat_map(|it| PROGRAMS.map(|program| format!("{program} {it}"))));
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
