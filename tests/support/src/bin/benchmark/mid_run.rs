//! The time from adding a condition in the middle of a run to its stop, and of a first check.

use std::process::{Command, Stdio};

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::measure::{median, milliseconds, settle};
use crate::tools::cudap;

fn set_condition(client: &mut Client, file: &str, mark: &str, condition: &str) {
    let wanted = json!([{"line": paths::line(file, mark), "condition": condition}]);
    client.request("setBreakpoints", json!({"source": {"path": paths::source(file)}, "breakpoints": wanted}));
}

/// From a stop on the host in iteration 5 of the solver, on a square grid with this `side`.
fn solver(program: &str, side: &str) -> f64 {
    settle();
    let mut client = cudap();
    client.request("launch", json!({"program": paths::program(program), "args": ["clean", "7", side]}));
    set_condition(&mut client, "solver/main.cu", "iterate", "it == 5");
    client.configured();
    client.stopped("breakpoint");
    let ((), time) = milliseconds(|| {
        set_condition(&mut client, "solver/kernels.cu", "store", "i == 1000 && j == 1000");
        client.go("continue");
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "i + j"), "2000");
    time
}

/// From a wait in iteration 5 of a stencil in Python, on the `framework` CuPy or Numba.
fn in_python(framework: &str) -> f64 {
    let (mut client, folder) = (cudap(), tempfile::tempdir().unwrap());
    let gate = folder.path().join("gate");
    client.request("launch", json!({"program": paths::source("stencil.py"), "args": [framework, gate]}));
    client.configured();
    while !gate.exists() {
        settle();
    }
    let ((), time) = milliseconds(|| {
        set_condition(&mut client, "stencil.py", framework, "i == 1000 && j == 1000");
        std::fs::remove_file(&gate).unwrap();
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "i + j"), "2000");
    time
}

/// All of a run of the solver, whose module has Thrust, with nothing cached.
fn first_check(wrapper: &[&str]) -> f64 {
    settle();
    let mut command = if wrapper.is_empty() { Command::new("env") } else { Command::new(paths::built("cudap")) };
    command.args(wrapper).arg(paths::program("solver")).args(["clean", "2"]).env("XDG_CACHE_HOME", "/dev/null");
    let (status, time) = milliseconds(|| command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap());
    assert!(status.success());
    time
}

pub fn conditions(_: &str, rounds: usize) {
    println!("\n| A condition added in iteration 5 of the solver | To the stop |\n|---|---|");
    for (program, side) in [("solver", "1024"), ("solver", "4480"), ("solver_rdc", "1024"), ("solver_native", "1024")] {
        println!("| `{program}`, {side} x {side} | {:.0} ms |", median((0..rounds).map(|_| solver(program, side))));
    }
    for framework in ["cupy", "numba"] {
        println!(
            "| A stencil in {framework}, 1024 x 1024 | {:.0} ms |",
            median((0..rounds).map(|_| in_python(framework)))
        );
    }
    let [alone, checked] = [&[][..], &["check", "--"]].map(|wrapper| median((0..rounds).map(|_| first_check(wrapper))));
    println!("\nThe first check of the solver: {checked:.0} ms, and {alone:.0} ms alone.");
}
