//! The check for the first NaN and the first infinity, on fixtures/checks/nan.cu.

use crate::harness::{BUILDS, Outcome, Report, Run, line};

const NAN: &str = "nan";
const BOTH: &str = "nan,infinity";

fn run(build: &str, checks: &str, case: &str) -> Outcome {
    Run::new("nan", build).argument(case).checks(checks).seed(1).finish().succeeded()
}

/// The one report of a case, which must be of a value that the line `mark` has made, with `making` in its text.
#[track_caller]
fn made(build: &str, checks: &str, case: &str, mark: &str, making: &str) -> Report {
    let Outcome { reports, unchecked, .. } = run(build, checks, case);
    let ([report], []) = (&reports[..], &unchecked[..]) else { panic!("{build} {case}: {reports:#?} {unchecked:#?}") };
    let place = format!("nan.cu\", line: {} ", line("nan", mark));
    assert!(report.violation.contains(&place) && report.violation.contains(making), "{build} {case}: {report:#?}");
    report.clone()
}

fn making(operation: &str, format: &str, operands: &str) -> String {
    format!("operation: {operation:?}, format: {format}, operands: [{operands}], lane: 5")
}

/// Each case, which makes its NaN on the line of its own name in thread 37 of block 1.
fn assert_nans(builds: &[&str], cases: &[(&str, &str, &str, &str)]) {
    for (build, (case, operation, format, operands)) in
        builds.iter().flat_map(|it| cases.iter().map(move |case| (it, case)))
    {
        let report = made(build, NAN, case, case, &making(operation, format, operands));
        assert!(report.violation.contains("is_nan: true"), "{report:#?}");
        assert_eq!((report.block, report.thread), ([1, 0, 0], [37, 0, 0]), "{build} {case}");
    }
}

#[test]
fn a_nan_has_its_thread_line_and_operands_in_each_format() {
    let cases = [
        ("quotient", "div", "F32", "0.0, -0.0"),
        ("product", "mul", "F32", "0.0, inf"),
        ("fused", "fma", "F64", "inf, 1.2345678, -inf"),
        ("root", "sqrt", "F64", "-0.1"),
        ("half_difference", "sub", "F16", "inf, inf"),
        ("pair_product", "mul", "Bf16", "-inf, 0.0"),
    ];
    assert_nans(&BUILDS, &cases);
}

#[test]
fn it_is_followed_through_bits_atomics_calls_and_local_memory() {
    let cases =
        ["packed", "accumulated", "spilled", "copied", "among_discarded"].map(|case| (case, "div", "F32", "0.0, 0.0"));
    assert_nans(&BUILDS, &cases);
    assert_nans(&BUILDS, &[("called", "div", "F64", "0.0, 0.0")]);
}

#[test]
fn the_thread_stops_where_it_first_stores_it() {
    for (build, case) in BUILDS.into_iter().flat_map(|build| ["quotient", "staged"].map(|case| (build, case))) {
        assert_eq!(made(build, NAN, case, case, "div").line, line("nan", &format!("{case}_stored")));
    }
}

#[test]
fn a_shuffle_takes_it_to_another_lane() {
    for build in BUILDS {
        let report = made(build, NAN, "shuffled", "shuffled", &making("div", "F64", "0.0, 0.0"));
        assert_eq!((report.block, report.thread), ([1, 0, 0], [32, 0, 0]));
        made(build, NAN, "masked_row", "masked_row", "operation: \"sub\", format: F32, operands: [-inf, -inf]");
    }
}

#[test]
fn a_math_function_is_one_operation_on_the_users_line() {
    let both = [
        ("log_float", "logf", "F32", "-2.5"),
        ("log_double", "log", "F64", "-0.1"),
        ("pow_float", "powf", "F32", "-2.0, 0.5"),
        ("pow_double", "pow", "F64", "-8.0, 0.25"),
        ("asin_double", "asin", "F64", "1.5"),
    ];
    assert_nans(&BUILDS, &both);
    let called = [
        ("pow_constant", "powf", "F32", "-2.0, 1.5"),
        ("fmod_float", "fmodf", "F32", "-5.0, 0.0"),
        ("acos_float", "acosf", "F32", "2.0"),
        ("gamma_float", "tgammaf", "F32", "-1.0"),
    ];
    assert_nans(&["debug"], &called);
    let inlined = [
        ("pow_constant", "powf", "F32", "-2.0"),
        ("pow_negated", "powf", "F32", ""),
        ("fmod_float", "rem", "F32", "-5.0, 0.0"),
        ("acos_float", "rsqrt", "F32", "-0.5"),
    ];
    assert_nans(&["optimised"], &inlined);
}

#[test]
fn a_constant_that_may_be_an_inlined_functions_is_listed() {
    let Outcome { reports, unchecked, .. } = run("optimised", NAN, "gamma_float");
    assert!(reports.is_empty() && unchecked.len() == 1 && unchecked[0].1.contains("a NaN constant"), "{unchecked:#?}");
}

#[test]
fn an_infinity_is_found_only_on_request() {
    for build in BUILDS {
        for (case, mark, expected) in [
            ("by_zero", "quotient", making("div", "F32", "3.0, 0.0")),
            ("narrowed", "narrowed", making("cvt", "F16", "70000.0")),
            ("log_zero", "log_float", making("logf", "F32", "0.0")),
            ("exp_double", "exp_double", making("exp", "F64", "800.0")),
        ] {
            assert!(made(build, BOTH, case, mark, &expected).violation.contains("is_nan: false"));
        }
        assert_eq!(run(build, NAN, "by_zero").reports, []);
        // The infinity comes first, and a NaN is then made from it.
        made(build, BOTH, "overflow", "overflow", "is_nan: false");
        made(build, NAN, "overflow", "overflow_nan", &making("sub", "F32", "inf, inf"));
    }
}

#[test]
fn sound_kernels_have_no_report_and_the_same_results() {
    for build in BUILDS {
        let alone = run(build, "", "sound");
        assert_eq!(alone.output.lines().count(), 7);
        for checks in [NAN, BOTH] {
            let Outcome { reports, output, .. } = run(build, checks, "sound");
            assert_eq!((reports, &output), (vec![], &alone.output), "{build} {checks}");
        }
        assert_eq!(run(build, NAN, "among_discarded").output, run(build, "", "among_discarded").output);
    }
}

#[test]
fn it_is_found_beside_the_other_checks() {
    for (build, case) in BUILDS.into_iter().zip(["called", "shuffled"]) {
        made(build, "race,init,sync,nan", case, case, &making("div", "F64", "0.0, 0.0"));
    }
}
