//! The check for the first NaN through the real binary. tests/emulator has its cases with no GPU.

use cudap_test_support::paths;
use serde_json::json;

use crate::all_checks::one_for_each;
use crate::findings::assert_has;
use crate::harness::{Platform, scenarios};
use crate::memcheck_kernels::assert_clean;

const FILE: &str = "../checks/nan.cu";
const PROGRAMS: [&str; 2] = ["checks_nan_debug", "checks_nan_optimised"];
const NAN: [&str; 2] = ["--checks", "nan"];
const BOTH: [&str; 2] = ["--checks", "nan,inf"];

scenarios! {
    both: ;
    gpu: each_planted_nan_is_one_finding, sound_programs_have_no_nan, a_nan_stops_where_it_is_stored;
}

fn each_planted_nan_is_one_finding(platform: Platform) {
    let zeros = || json!(["0", "0"]);
    let cases = [
        (NAN, "quotient", 37, json!(["0", "-0"])),
        (NAN, "fused", 37, json!(["inf", "1.2345678", "-inf"])),
        (NAN, "root", 37, json!(["-0.1"])),
        (NAN, "log_float", 37, json!(["-2.5"])),
        (NAN, "pow_double", 37, json!(["-8", "0.25"])),
        (NAN, "half_difference", 37, json!(["inf", "inf"])),
        (NAN, "pair_product", 37, json!(["-inf", "0"])),
        (NAN, "packed", 37, zeros()),
        (NAN, "accumulated", 37, zeros()),
        (NAN, "staged", 37, zeros()),
        (NAN, "called", 37, zeros()),
        (NAN, "spilled", 37, zeros()),
        (NAN, "copied", 37, zeros()),
        (NAN, "among_discarded", 37, zeros()),
        (NAN, "shuffled", 32, zeros()),
        (NAN, "masked_row", 32, json!(["-inf", "-inf"])),
        (BOTH, "narrowed", 37, json!(["70000"])),
    ];
    for (program, checks) in PROGRAMS.into_iter().flat_map(|program| [(program, NAN), (program, BOTH)]) {
        let cases = Vec::from_iter(cases.iter().filter(|case| case.0 == checks));
        let findings = one_for_each(platform, &checks, "nan", program, &Vec::from_iter(cases.iter().map(|it| it.1)));
        for (finding, (_, case, thread, operands)) in findings.iter().zip(cases) {
            let line = paths::line(FILE, case);
            let expected = json!({"line": line, "block": [1, 0, 0], "thread": [thread, 0, 0], "operands": operands});
            assert_has(finding, &expected);
        }
    }
}

fn sound_programs_have_no_nan(platform: Platform) {
    for checks in [NAN, BOTH] {
        assert_clean(platform, &checks, PROGRAMS.into_iter().map(|program| format!("{program} sound")));
    }
    assert_clean(platform, &NAN, ["solver clean 2", "libraries_lineinfo cub thrust"].map(String::from).into_iter());
}

fn a_nan_stops_where_it_is_stored(platform: Platform) {
    let mut client = platform.launch_with_keys("checks_nan_debug quotient", json!({"memcheck": ["nan"]}));
    client.configured();
    client.stopped("exception");
    assert_eq!((client.stack()[0].1, client.value(0, "i")), (paths::line(FILE, "quotient_stored"), "101".into()));
    assert!(client.console("cuda why").contains("`0 / -0`"));
    client.go("continue");
    assert_eq!(client.ended().0, 0);
}
