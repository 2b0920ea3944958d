//! The time to reach a breakpoint after many launches, and what one launch costs.

use std::process::Command;

use cudap_test_support::paths;
use serde_json::json;

use crate::measure::{median, milliseconds, row, settle};
use crate::tools::{Gdb, cudap, line_in};

const LAUNCHES: &str = "200000";

fn cudap_finish() -> f64 {
    settle();
    let reach = || {
        let mut client = cudap();
        client.request("launch", json!({"program": paths::program("pipeline"), "args": [LAUNCHES]}));
        client.break_at("pipeline.cu", &["finish"]);
        client.configured();
        client.stopped("breakpoint");
        assert_eq!(client.stack()[0].1, paths::line("pipeline.cu", "finish"));
        client
    };
    let (mut client, time) = milliseconds(reach);
    assert_eq!(client.value(0, "seen"), LAUNCHES);
    time
}

fn gdb_finish(gdb: &str) -> f64 {
    settle();
    let reach = || {
        let (program, line) = (paths::program("pipeline"), paths::line("pipeline.cu", "finish"));
        let mut gdb = Gdb::start(gdb, &[program.to_str().unwrap(), LAUNCHES]);
        gdb.ask(&format!("-break-insert -f pipeline.cu:{line}"), "^done");
        assert_eq!(line_in(&gdb.ask("-exec-run", "*stopped")), line);
        gdb
    };
    milliseconds(reach).1
}

pub fn many(gdb: &str, rounds: usize) {
    let finish: Vec<_> = (0..rounds).map(|_| (cudap_finish(), gdb_finish(gdb))).collect();
    row("Start to `finish`, after 200,000 launches", "ms", finish.into_iter());
    let native = milliseconds(|| Command::new(paths::program("pipeline")).arg(LAUNCHES).output().unwrap()).1;
    println!("200,000 launches with no debugger: {native:.0} ms.");
}

/// Microseconds for each launch, from what `pipeline` has printed.
fn per_launch(output: &str) -> f64 {
    let seconds: f64 = output.split(' ').nth(3).and_then(|word| word.parse().ok()).expect(output);
    seconds * 1e6 / LAUNCHES.parse::<f64>().unwrap()
}

fn wrapped(wrapper: &[&str]) -> f64 {
    settle();
    let mut command = if wrapper.is_empty() { Command::new("env") } else { Command::new(paths::built("cudap")) };
    let output = command.args(wrapper).arg(paths::program("pipeline")).arg(LAUNCHES).output().unwrap();
    per_launch(&String::from_utf8(output.stdout).unwrap())
}

/// With a breakpoint in the kernel that is launched, whose condition never holds.
fn with_condition() -> f64 {
    settle();
    let mut client = cudap();
    client.request("launch", json!({"program": paths::program("pipeline"), "args": [LAUNCHES]}));
    client.request(
        "setFunctionBreakpoints",
        json!({"breakpoints": [{"name": "stage", "condition": "blockIdx.x == 64"}]}),
    );
    client.configured();
    per_launch(&client.ended().1)
}

pub fn cost(_: &str, rounds: usize) {
    let ways: [(&str, &dyn Fn() -> f64); 4] = [
        ("Alone", &|| wrapped(&[])),
        ("Under `cudap triage`", &|| wrapped(&["triage", "--"])),
        ("Under `cudap check`", &|| wrapped(&["check", "--"])),
        ("With a conditional breakpoint in its kernel", &with_condition),
    ];
    println!("\n| A launch | Time |\n|---|---|");
    ways.into_iter().for_each(|(way, time)| println!("| {way} | {:.2} µs |", median((0..rounds).map(|_| time()))));
}
