//! Reaching a breakpoint in `wide_grid`, stepping from there, and conditions.

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::measure::{median, milliseconds, peak_memory, row, settle};
use crate::tools::{Gdb, cudap, line_in};

const STEPS: usize = 15;
/// The threads in a block of wide_grid.
const BLOCK: usize = 256;

/// What one tool took for one run, in milliseconds, and the memory that it held at its first stop, in MB.
struct Live {
    first_stop: f64,
    steps: Vec<f64>,
    lines: Vec<u64>,
    memory: f64,
    /// Listing the threads.
    threads: f64,
    /// One variable in each thread of a block. cuda-gdb is asked only on the small grid.
    block: f64,
    /// The same with each value listed, as cuda-gdb always has them.
    listed_block: f64,
}

fn gdb_at_call(gdb: &str, blocks: &str, condition: Option<&str>) -> Gdb {
    let (program, line) = (paths::program("wide_grid"), paths::line("wide_grid.cu", "call"));
    let mut gdb = Gdb::start(gdb, &[program.to_str().unwrap(), blocks]);
    let condition = condition.map(|condition| format!("-c \"{condition}\"")).unwrap_or_default();
    gdb.ask(&format!("-break-insert -f {condition} wide_grid.cu:{line}"), "^done");
    assert_eq!(line_in(&gdb.ask("-exec-run", "*stopped")), line);
    gdb
}

fn gdb_live(gdb: &str, blocks: &str) -> Live {
    settle();
    let (mut gdb, first_stop) = milliseconds(|| gdb_at_call(gdb, blocks, None));
    let threads = milliseconds(|| gdb.ask("-interpreter-exec console \"info cuda threads\"", "^done")).1;
    gdb.ask("-stack-list-variables --all-values", "^done");
    let memory = peak_memory(&gdb.0);
    gdb.ask("-break-delete", "^done");
    let (lines, steps) = (0..STEPS).map(|_| milliseconds(|| line_in(&gdb.ask("-exec-next", "*stopped")))).unzip();
    let block = if blocks == "4" { milliseconds(|| gdb.across_block(BLOCK)).1 } else { f64::NAN };
    Live { first_stop, steps, lines, memory, threads, block, listed_block: block }
}

pub fn cudap_at_call(blocks: &str, condition: Option<&str>) -> Client {
    cudap_at_call_with(blocks, condition, true)
}

fn cudap_at_call_with(blocks: &str, condition: Option<&str>, on_gpu: bool) -> Client {
    let (mut client, line) = (cudap(), paths::line("wide_grid.cu", "call"));
    client.request(
        "launch",
        json!({"program": paths::program("wide_grid"), "args": [blocks], "deviceConditions": on_gpu}),
    );
    let breakpoint = json!({"line": line, "condition": condition});
    client.request(
        "setBreakpoints",
        json!({"source": {"path": paths::source("wide_grid.cu")}, "breakpoints": [breakpoint]}),
    );
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.stack()[0].1, line);
    client
}

fn cudap_live(blocks: &str) -> Live {
    settle();
    let (mut client, first_stop) = milliseconds(|| cudap_at_call(blocks, None));
    let threads = milliseconds(|| client.threads()).1;
    client.locals();
    let memory = peak_memory(&client.server);
    let watch = json!({"expression": "@block i", "frameId": client.frames()[0]["id"], "context": "watch"});
    let (summary, block) = milliseconds(|| client.request("evaluate", watch));
    let (values, opening) = milliseconds(|| client.open(&summary));
    assert_eq!(values.0.len(), BLOCK);
    client.break_at("wide_grid.cu", &[]);
    let (lines, steps) = (0..STEPS).map(|_| milliseconds(|| client.step("next").1)).unzip();
    Live { first_stop, steps, lines, memory, threads, block, listed_block: block + opening }
}

/// What a condition that only the last thread of 64 blocks meets adds to the time to the first stop.
fn added_by_condition<T>(reach: impl Fn(Option<&str>) -> T, read_i: impl Fn(&mut T) -> String) -> f64 {
    let [plain, conditional] = [None, Some("i == 16383")].map(|condition| {
        settle();
        let (mut tool, time) = milliseconds(|| reach(condition));
        assert!(condition.is_none() || read_i(&mut tool).contains("16383"));
        time
    });
    conditional - plain
}

const LAST: &str = "i == 20479999";

/// The time to the last thread of 80,000 blocks: from the start, and from the first stop if the condition is added there.
fn last_thread() -> (f64, f64) {
    settle();
    let (mut client, from_start) = milliseconds(|| cudap_at_call("80000", Some(LAST)));
    assert_eq!(client.value(0, "i"), "20479999");
    drop(client);
    settle();
    let mut client = cudap_at_call("80000", None);
    let ((), added) = milliseconds(|| {
        let breakpoint = json!({"line": paths::line("wide_grid.cu", "call"), "condition": LAST});
        client.request(
            "setBreakpoints",
            json!({"source": {"path": paths::source("wide_grid.cu")}, "breakpoints": [breakpoint]}),
        );
        client.go("continue");
        client.stopped("breakpoint");
    });
    assert_eq!(client.value(0, "i"), "20479999");
    (from_start, added)
}

pub fn plain(gdb: &str, rounds: usize) {
    let mut first_stop = 0.0;
    for (blocks, name) in [("4", "4 blocks"), ("80000", "80,000 blocks")] {
        let runs: Vec<_> = (0..rounds).map(|_| (cudap_live(blocks), gdb_live(gdb, blocks))).collect();
        runs.iter().for_each(|(ours, theirs)| {
            assert_eq!(ours.lines, theirs.lines, "the tools stepped through different lines")
        });
        let each = |measure: fn(&Live) -> f64| runs.iter().map(move |(ours, theirs)| (measure(ours), measure(theirs)));
        first_stop = median(runs.iter().map(|(ours, _)| ours.first_stop));
        row(&format!("Start to first stop, {name}"), "ms", each(|run| run.first_stop));
        row(&format!("`next`, median of {STEPS}, {name}"), "ms", each(|run| median(run.steps.clone())));
        row(
            &format!("`next`, slowest of {STEPS}, {name}"),
            "ms",
            each(|run| run.steps.iter().copied().fold(0.0, f64::max)),
        );
        row(&format!("Peak memory at the first stop, {name}"), "MB", each(|run| run.memory));
        match blocks {
            "4" => {
                row(&format!("One variable in {BLOCK} threads, as a summary"), "ms", each(|run| run.block));
                row(&format!("One variable in {BLOCK} threads, each listed"), "ms", each(|run| run.listed_block));
            }
            _ => row(&format!("`threads` and `info cuda threads`, {name}"), "ms", each(|run| run.threads)),
        }
    }
    let (from_start, added): (Vec<_>, Vec<_>) = (0..rounds).map(|_| last_thread()).unzip();
    let (from_start, added) = (median(from_start), median(added));
    println!(
        "Start to `{LAST}` at 80,000 blocks: {from_start:.0} ms, {:.2}x the time to a plain stop.",
        from_start / first_stop
    );
    println!("The same from the first stop, with the condition added there: {added:.0} ms.");
}

pub fn host_side_evaluation(gdb: &str, rounds: usize) {
    let ours =
        || added_by_condition(|condition| cudap_at_call_with("64", condition, false), |client| client.value(0, "i"));
    let theirs = || {
        added_by_condition(
            |condition| gdb_at_call(gdb, "64", condition),
            |gdb| gdb.ask("-data-evaluate-expression i", "^done"),
        )
    };
    row("Overhead of a condition with host-side evaluation, 64 blocks", "ms", (0..rounds).map(|_| (ours(), theirs())));
}
