//! What a log point adds to each launch of the solver's stencil.

use cudap_test_support::paths;
use serde_json::json;

use crate::measure::{median, milliseconds, settle};
use crate::tools::cudap;

const LAUNCHES: u32 = 10;

/// The time of one iteration on a square grid with this `side`, between two stops on the host.
fn iteration(side: &str, message: Option<&str>) -> f64 {
    settle();
    let (mut client, iterations) = (cudap(), (LAUNCHES + 2).to_string());
    client.request("launch", json!({"program": paths::program("solver"), "args": ["clean", iterations, side]}));
    let stop = json!({"line": paths::line("solver/main.cu", "iterate"), "condition": format!("it % {LAUNCHES} == 1")});
    let log = message.map(|message| json!({"line": paths::line("solver/kernels.cu", "store"), "logMessage": message}));
    for (file, points) in [("solver/main.cu", vec![stop]), ("solver/kernels.cu", Vec::from_iter(log))] {
        client.request("setBreakpoints", json!({"source": {"path": paths::source(file)}, "breakpoints": points}));
    }
    client.configured();
    client.stopped("breakpoint");
    let ((), time) = milliseconds(|| {
        client.go("continue");
        client.stopped("breakpoint");
    });
    let (log, threads) = (client.console_output(), side.parse::<u64>().unwrap().pow(2));
    let count = |text: String| log.replace(',', "").matches(&text).count();
    match message {
        Some(message) if message.contains("@launch") => {
            assert_eq!(count(format!("{threads} of {threads} threads")), 1 + LAUNCHES as usize, "{log}")
        }
        Some(_) => assert_eq!(count(format!("left out {} more", u64::from(LAUNCHES) * threads - 1000)), 1),
        None => {}
    }
    time / f64::from(LAUNCHES)
}

pub fn cost(_: &str, rounds: usize) {
    println!(
        "\n| A log point in the solver's stencil | An iteration without it | Added to each launch |\n|---|---|---|"
    );
    for side in ["1024", "4480"] {
        let time = |message| median((0..rounds).map(|_| iteration(side, message)));
        let without = time(None);
        for message in ["{v}", "{@launch v}"] {
            println!("| `{message}`, {side} x {side} | {without:.1} ms | {:.1} ms |", time(Some(message)) - without);
        }
    }
}
