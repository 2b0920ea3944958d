//! Probes and checks in programs that were built with no PTX, or with -rdc.

use std::process::Command;

use cudap_test_support::paths;
use serde_json::json;

use crate::harness::{Platform, scenarios};
use crate::live_conditions::start;
use crate::memcheck_host::{each, report};
use crate::memcheck_kernels::assert_clean;

const KERNELS: &str = "solver/kernels.cu";
const ACCESSES: [&str; 2] = ["--checks", "global,shared,local"];

scenarios! {
    both: ;
    gpu: conditions_are_tested_on_the_gpu;
    long: conditions_are_tested_on_the_gpu, results_are_the_same_to_the_bit, stray_accesses_are_found;
}

fn conditions_are_tested_on_the_gpu(platform: Platform) {
    for (line, file, mark, condition, (expression, value)) in platform.cases(
        3,
        [
            ("solver_native clean 1", KERNELS, "store", "i == 1000 && j == 1000", ("i + j", "2000")),
            ("solver_rdc clean 1", KERNELS, "store", "i == 1000 && j == 1000", ("i + j", "2000")),
            ("linked", "linked.cu", "pick", "table[index] == 20", ("bonus", "7")),
            ("solver_rdc nan 1", "solver/coeff.cu", "harmonic", "isnan(mean)", ("sum", "0")),
            ("search_rdc", "search.cuh", "turn", "id == 200 && turn == 4", ("id", "200")),
            ("units", "units_other.cu", "wave", "x == count + own", ("x", "8")),
            ("units_lineinfo", "units_other.cu", "product", "threadIdx.x == 9", ("threadIdx.x", "9")),
        ],
    ) {
        let mut client = start(platform, line, file, mark, json!({"condition": condition}));
        client.stopped("breakpoint");
        assert_eq!(client.value(0, expression), value, "{line}");
        let text = client.console("info breakpoints");
        assert!(text.contains("The condition is tested on the GPU."), "{line}: {text}");
        // The solver's sums are atomic, and their order changes their last digits.
        if !line.starts_with("solver") {
            let alone = String::from_utf8(Command::new(paths::program(line)).output().unwrap().stdout).unwrap();
            crate::harness::finish(&mut client, file, &alone);
        }
    }
}

fn results_are_the_same_to_the_bit(platform: Platform) {
    assert_clean(
        platform,
        &ACCESSES,
        ["units", "units_lineinfo", "search_rdc", "linked_lineinfo"].map(String::from).into_iter(),
    );
}

fn stray_accesses_are_found(platform: Platform) {
    let (status, found, errors) = report(platform, &ACCESSES, "strays_no_ptx write");
    let expected = (1, vec![json!(paths::line("strays.cu", "write"))], vec![json!([27, 0, 0])]);
    assert_eq!((status, each(&found, "line"), each(&found, "thread")), expected, "{found:#}{errors}");

    let lines = |program| {
        let (status, found, errors) = report(platform, &ACCESSES, &format!("{program} overrun 1"));
        assert_eq!(status, 1, "{program}: {found:#}{errors}");
        each(&found, "line")
    };
    assert_eq!([lines("solver_native"), lines("solver_rdc")], [lines("solver"), lines("solver")]);
}
