//! Work on a full GPU: reading every thread, and running past the rest of a launch.

use std::process::{Command, Stdio};

use cudap_test_support::paths;
use serde_json::json;

use crate::measure::{median, milliseconds, peak_memory, settle};
use crate::stops::cudap_at_call;
use crate::tools::cudap;

/// The milliseconds that `@grid i` takes on a full GPU, and how many threads stand at the breakpoint and elsewhere.
fn cudap_grid(condition: Option<&str>) -> [f64; 3] {
    settle();
    let mut client = cudap_at_call("80000", condition);
    let (summary, time) = milliseconds(|| client.value(0, "@grid i"));
    eprintln!("@grid i took {time:.0} ms, with a peak of {:.0} MB: {summary}", peak_memory(&client.server));
    eprintln!("The same again took {:.0} ms", milliseconds(|| client.value(0, "@grid i")).1);
    let count = |text: &str| text.split(' ').next().unwrap().replace(',', "").parse::<f64>().unwrap();
    let group = format!("wide_grid.cu:{} ×", paths::line("wide_grid.cu", "call"));
    let there: f64 =
        client.threads().iter().filter_map(|(_, name)| name.split_once(&group)).map(|it| count(it.1)).sum();
    [time, there, count(summary.rsplit("; ").next().unwrap()) - there]
}

/// Microseconds for each call of the driver that reads one thread's register, at the same stop.
fn bare_reads() -> f64 {
    settle();
    let mut command = Command::new(paths::built("bare_reads"));
    command.arg(paths::source("wide_grid.cu")).arg(paths::line("wide_grid.cu", "call").to_string());
    let output = command.arg(paths::program("wide_grid")).arg("80000").stderr(Stdio::inherit()).output().unwrap();
    let numbers: Vec<f64> =
        String::from_utf8(output.stdout).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    eprintln!("{} bare reads took {:.0} ms", numbers[0], numbers[1]);
    numbers[1] * 1000.0 / numbers[0]
}

/// From `cuda continue launch` to the stop in the kernel's next launch.
fn past_launch(mode: &str) -> f64 {
    settle();
    let mut client = cudap();
    client.request("launch", json!({"program": paths::program("launches"), "args": [mode, "20000"]}));
    client.break_at("launches.cu", &["round"]);
    client.configured();
    client.stopped("breakpoint");
    let ((), time) = milliseconds(|| {
        client.console("cuda continue launch");
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "round"), "2");
    time
}

pub fn full_gpu(_: &str, rounds: usize) {
    println!();
    for (name, condition) in [("a plain breakpoint", None), ("a conditional one", Some("i == 10000000"))] {
        let runs: Vec<_> = (0..rounds).map(|_| cudap_grid(condition)).collect();
        let [time, there, elsewhere] = [0, 1, 2].map(|field| median(runs.iter().map(|run| run[field])));
        println!(
            "`@grid i` on a full GPU at {name}: {time:.0} ms, with {there} threads there and {elsewhere} elsewhere."
        );
    }
    println!("A bare read of one thread's registers: {:.1} µs.", median((0..rounds).map(|_| bare_reads())));
    for mode in ["awaited", "queued"] {
        println!("Past a launch of 20,000 blocks, the next one {mode}: {:.0} ms.", past_launch(mode));
    }
}
