//! Triton's variables on a GPU. debugger/src/breakpoints/triton_tests.rs has the tests that need none.

use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{Platform, at, scenarios, walk};

const KERNELS: &str = "triton_kernels.py";

scenarios! {
    both: ;
    gpu: a_nan_in_a_tile_stops_its_program;
    long: conditions_keep_the_results_to_the_bit;
}

/// Runs the fixture with a condition at each of these marks.
fn launch(arguments: &[&str], conditions: &[(&str, &str)]) -> Client {
    let (mut client, path) = (Client::start(), paths::source(KERNELS));
    client.request("launch", json!({"program": path, "args": arguments}));
    let wanted = conditions.iter().map(|(mark, text)| json!({"line": paths::line(KERNELS, mark), "condition": text}));
    client.request("setBreakpoints", json!({"source": {"path": path}, "breakpoints": Vec::from_iter(wanted)}));
    client.configured();
    client
}

fn a_nan_in_a_tile_stops_its_program(_: Platform) {
    let conditions = [("softmax_divide", "isnan(y)"), ("scopes_call", "tl.program_id(0) == 1")];
    let mut client = launch(&["softmax", "scopes", "--nan"], &conditions);
    client.stopped("breakpoint");
    let locals = client.locals();
    assert_eq!(["row", "n", "BLOCK"].map(|name| locals.value(name)), ["3000", "200", "256"]);
    assert_eq!(locals.get("y")["type"], "float32[256]");
    assert_eq!(client.value(0, "isnan(y)"), "true for 1 of 256, the first at [5]");
    assert_eq!(client.value(0, "x[5] + x_ptr[row * n + 5]"), "200");

    client.break_at(KERNELS, &["scopes_call"]);
    client.go("continue");
    client.stopped("breakpoint");
    walk(&mut client, KERNELS, &[("stepIn", "clipped_low"), ("next", "clipped_inside")]);
    assert_eq!(client.stack(), [at(KERNELS, "clipped", "clipped_inside"), at(KERNELS, "scopes", "scopes_call")]);
    assert_eq!(client.value(0, "low"), "-1000");
    client.break_at(KERNELS, &[]);
    client.go("continue");
    assert_eq!((client.ended().0, client.output(&["important"])), (0, String::new()));
}

fn conditions_keep_the_results_to_the_bit(_: Platform) {
    let kernels = ["softmax", "scopes", "rounding", "layer_norm", "matmul", "attention"];
    let conditions = [
        ("softmax_store", "isnan(y)"),
        ("scopes_store", "isnan(result)"),
        ("rounding_store", "a > 1e30"),
        ("norm_store", "isnan(y)"),
        ("matmul_store", "isinf(c)"),
        ("attend_total", "isnan(p)"),
    ];
    let alone = Command::new("python3").arg(paths::source(KERNELS)).args(kernels).output().unwrap().stdout;
    let (alone, mut client) = (String::from_utf8(alone).unwrap(), launch(&kernels, &conditions));
    assert_eq!(alone.lines().count(), kernels.len());
    // A kernel that could not be lowered again would have a warning.
    assert_eq!((client.ended(), client.output(&["important"])), ((0, alone), String::new()));
}
