//! A condition over a tile of a Triton kernel. cuda-gdb shows no variables there, so the peer is Triton's interpreter.

use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::measure::{median, milliseconds, settle};
use crate::tools::cudap;

const KERNELS: &str = "triton_kernels.py";
/// The kernels that are timed, each with the mark and the condition of its breakpoint.
const CONDITIONS: [(&str, &str, &str); 3] = [
    ("softmax", "softmax_divide", "isnan(y)"),
    ("matmul", "matmul_store", "isinf(c)"),
    ("attention", "attend_total", "isnan(p)"),
];

/// What the fixture prints, and how long it takes.
fn alone(arguments: &[&str], interprets: bool) -> (String, f64) {
    settle();
    let mut python = Command::new("python3");
    python.arg(paths::source(KERNELS)).args(arguments).envs(interprets.then_some(("TRITON_INTERPRET", "1")));
    let (output, time) = milliseconds(|| python.output().unwrap());
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), time)
}

fn with_conditions(arguments: &[&str]) -> Client {
    let (mut client, path) = (cudap(), paths::source(KERNELS));
    client.request("launch", json!({"program": path, "args": arguments}));
    let wanted = CONDITIONS.map(|(_, mark, text)| json!({"line": paths::line(KERNELS, mark), "condition": text}));
    client.request("setBreakpoints", json!({"source": {"path": path}, "breakpoints": wanted}));
    client.configured();
    client
}

pub fn first_nan(_: &str, rounds: usize) {
    let arguments = ["softmax", "--nan"];
    let stop = || {
        settle();
        let reach = || {
            let mut client = with_conditions(&arguments);
            client.stopped("breakpoint");
            assert_eq!(client.value(0, "row + x[5]"), "3100");
            client
        };
        milliseconds(reach).1
    };
    // The first run fills Triton's cache.
    alone(&arguments, false);
    let (ours, native): (Vec<_>, Vec<_>) = (0..rounds).map(|_| (stop(), alone(&arguments, false).1)).unzip();
    println!("Triton, start to the stop on `isnan(y)` in launch 4 of 5: {:.0} ms.", median(ours));
    println!("The whole program with no debugger: {:.0} ms.", median(native));
    println!("The whole program with TRITON_INTERPRET=1: {:.0} ms.", alone(&arguments, true).1);
}

pub fn launch_cost(_: &str, rounds: usize) {
    let arguments = Vec::from_iter(CONDITIONS.map(|it| it.0).into_iter().chain(["--time"]));
    let round = |_| {
        let native = alone(&arguments, false).0;
        settle();
        let mut client = with_conditions(&arguments);
        let (status, ours) = client.ended();
        assert_eq!((status, client.output(&["important"])), (0, String::new()));
        // Each kernel has a line with the digest of its results, and one with its time.
        assert!(ours.lines().step_by(2).eq(native.lines().step_by(2)), "{ours}{native}");
        [ours, native]
    };
    let runs: Vec<_> = (0..rounds).map(round).collect();
    for (index, (kernel, _, condition)) in CONDITIONS.into_iter().enumerate() {
        let time = |text: &str| text.lines().nth(2 * index + 1)?.split(' ').next()?.parse().ok();
        let [ours, native] = [0, 1].map(|side| median(runs.iter().map(|run| time(&run[side]).unwrap())));
        println!("A launch of Triton's {kernel} with `{condition}`: {ours:.1} µs. With no debugger: {native:.1} µs.");
    }
}
