//! Calls of host functions in expressions.

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{finish, run_to};
use crate::host_values::launch;
use crate::library_types::assert_values;

const CALLS: &str = "../host/callees.cpp";
const BUILDS: [&str; 3] = ["callees", "callees_clang", "callees_optimised"];

fn output_alone(program: &str) -> String {
    let output = std::process::Command::new(paths::program(program)).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

fn stopped(program: &str) -> Client {
    run_to(launch(program), CALLS, "calls")
}

#[test]
fn a_call_gives_what_the_program_computes() {
    for program in BUILDS {
        let (output, mut client) = (output_alone(program), stopped(program));
        let cases: Vec<_> = output.lines().filter_map(|line| line.split_once('\t')).collect();
        assert!(cases.len() > 10);
        let cases =
            cases.iter().map(|(text, value)| (format!("(double)({text})"), value.parse::<f64>().unwrap().to_string()));
        let cases: Vec<_> = cases.collect();
        assert_values(&mut client, 0, program, &cases.iter().map(|(a, b)| (&**a, &**b)).collect::<Vec<_>>());
    }
}

#[test]
fn a_call_has_results_of_each_kind_and_changes_nothing() {
    for program in BUILDS {
        let mut client = stopped(program);
        let cases = [
            ("&a(1, 1) - cells", "4"),
            ("mix(2)", "{weight = 0.5, count = 2}"),
            ("repeat(3)", "\"aaa\""),
            ("repeat(20)", "\"aaaaaaaaaaaaaaaaaaaa\""),
            ("zeros(4)", "{0, 0, 0, 5}"),
            ("shape->diagonal() == 3 * sqrt(2)", "true"),
            ("sizeof(fill(1 / 0))", "40"),
            // The program has not yet bound this function of libm.
            ("decay(0.5) == expm1(-0.5)", "true"),
            ("next() + next() + counter + *shared", "124"),
            ("guarded()", "30"),
            ("ring.refresh()", "{7, 7, 7}"),
            ("nested", "{nullopt}"),
        ];
        assert_values(&mut client, 0, program, &cases);
        finish(&mut client, CALLS, &output_alone(program));
    }
}

#[test]
fn lambdas_and_static_functions_are_called_unless_the_optimiser_knows_their_callers() {
    let cases = [("step(1) + leap(1)", "13"), ("hidden(2)", "6"), ("convert(1)", "22")];
    for program in &BUILDS[..2] {
        assert_values(&mut stopped(program), 0, program, &cases);
    }
    assert_values(&mut stopped(BUILDS[2]), 0, BUILDS[2], &[("hidden(2)", "! The optimiser may have fitted `hidden`")]);
}

#[test]
fn a_call_is_refused_where_it_would_run_another_overload_or_pass_a_struct_wrongly() {
    for program in BUILDS {
        let cases = [
            ("round_up(1)", "! it was inlined everywhere"),
            ("level_of(reserved)", "! how a `Reserved` is passed"),
            ("depth_of(spaced)", "! how a `Spaced` is passed"),
        ];
        assert_values(&mut stopped(program), 0, program, &cases);
    }
}

#[test]
fn a_call_that_cannot_give_a_result_says_why() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let erase = format!("erase(\"{}\")", file.path().display());
    let mut client = stopped("callees");
    let cases = [
        ("reset()", "! returns nothing, and a call never changes the program"),
        ("fresh()", "! that is discarded"),
        ("length(name)", "! copy constructor"),
        ("spin(1)", "! `spin` has not ended after 1 s"),
        ("dive(1)", "! more than 8 MiB of stack"),
        ("sieve(100000000)", "! more than 256 MiB of memory"),
        ("load((int *)16)", "! accesses memory that is not available"),
        ("divide(1, 0)", "! crashes with SIGFPE"),
        ("shout()", "! writes output"),
        ("fail(1)", "! uncaught exception"),
        ("wait_for_lock()", "! waits for a lock"),
        (&erase, "! makes a system call"),
        ("unused(1)", "! `unused` was never compiled"),
        ("square.id()", "! `Square::id` was never compiled"),
        ("getpid()", "! has no debug information"),
        ("pick(1L)", "! This can be"),
        ("defaults(1)", "! This can be"),
        ("heir.put(1)", "! This can be"),
        ("opened(1)", "! This can be"),
        ("size_of(square)", "! No `size_of` that takes (Square)"),
        ("len(\"abc\")", "! No `len` that takes"),
        ("unnamed.peek()", "! was never compiled"),
        ("counted.use_count()", "! ::use_count` was never compiled"),
        ("harmonic(1)", "! No `harmonic` that takes (int)"),
    ];
    assert_values(&mut client, 0, "callees", &cases);
    assert!(file.path().exists());
    finish(&mut client, CALLS, &output_alone("callees"));
}

#[test]
fn a_call_passes_over_breakpoints_and_can_be_a_condition_or_be_assigned_to() {
    let mut client = run_to(launch("callees"), CALLS, "method");
    assert_values(&mut client, 0, "a method", &[("corner() + kind() + (*this)[0]", "8")]);
    let breakpoint = json!({"line": paths::line(CALLS, "loop"), "condition": "a[i] > harmonic(4, 4)"});
    client.request("setBreakpoints", json!({"source": {"path": paths::source(CALLS)}, "breakpoints": [breakpoint]}));
    client.go("continue");
    client.stopped("breakpoint");
    assert_eq!(client.value(0, "i"), "4");
    client.console("a(1, 2) = 9");
    assert_eq!(client.value(0, "cells[5]"), "9");
}
