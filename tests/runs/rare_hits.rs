//! Hits that come a few at a time on a full GPU, where the driver's resume is not exact.

use cudap_test_support::Client;
use serde_json::{Value, json};

use crate::live_conditions::{set, stops};
use crate::stage::{Stage, run_to, scenarios};
use crate::watching::watch;

const RARE: &str = "rare.cu";

scenarios! {
    both: ;
    gpu: each_is_logged_once_at_a_probe, each_is_logged_once_with_no_probe, each_turn_is_logged_with_no_probe,
        each_stops_once_at_a_plain_breakpoint, each_stops_once_at_a_data_breakpoint,
        a_breakpoint_on_the_next_instruction_is_hit_too;
}

/// The fixture's arguments.
struct Launch {
    blocks: usize,
    period: usize,
    turns: usize,
}

const LONG: Launch = Launch { blocks: 80_000, period: 200_000, turns: 1000 };
/// Blocks come and go all the time.
const BRIEF: Launch = Launch { blocks: 4_000_000, period: 10_000_000, turns: 16 };

impl Launch {
    fn start(&self, stage: Stage, program: &str, keys: Value) -> Client {
        stage.launch_with_keys(&format!("{program} {} {} {}", self.blocks, self.period, self.turns), keys)
    }

    /// How the log names every `step`th thread from `first` on.
    fn threads(&self, first: usize, step: usize) -> impl Iterator<Item = String> {
        (first..self.blocks * 256).step_by(step).map(|i| format!("block ({},0,0) thread ({},0,0)", i / 256, i % 256))
    }
}

#[track_caller]
fn assert_logs(mut client: Client, mark: &str, message: &str, mut expected: Vec<String>) {
    set(&mut client, RARE, mark, json!({"logMessage": message}));
    client.configured();
    assert_eq!(client.ended(), (0, "cudaSuccess\n".into()));
    let mut logged: Vec<_> = client.remarks().lines().map(String::from).collect();
    expected.sort();
    logged.sort();
    let lost: Vec<_> = expected.iter().filter(|line| !logged.contains(line)).collect();
    assert!(logged == expected, "{} lines for {}, and these are lost: {lost:?}", logged.len(), expected.len());
}

#[track_caller]
fn assert_logged_once(stage: Stage, program: &str, launch: Launch, keys: Value) {
    let expected = launch.threads(7, launch.period).map(|thread| format!("{thread}: here")).collect();
    assert_logs(launch.start(stage, program, keys), "rare", "here", expected);
}

/// Continues to the end, and counts the threads that have stopped in `sift`.
fn threads_stopped(mut client: Client) -> u64 {
    stops(&mut client, "blockDim.x").iter().filter(|(size, _)| size == "256").map(|stop| stop.1).sum()
}

fn each_is_logged_once_at_a_probe(stage: Stage) {
    assert_logged_once(stage, "rare", BRIEF, json!({}));
    assert_logged_once(stage, "rare_lineinfo", LONG, json!({}));
}

fn each_is_logged_once_with_no_probe(stage: Stage) {
    assert_logged_once(stage, "rare", BRIEF, json!({"deviceConditions": false}));
    assert_logged_once(stage, "rare", LONG, json!({"deviceConditions": false}));
}

fn each_turn_is_logged_with_no_probe(stage: Stage) {
    let visits = |thread| [0, 1, 2].map(|visit| format!("{thread}: {visit}"));
    let expected = BRIEF.threads(9, 5 * BRIEF.period).flat_map(visits).collect();
    assert_logs(BRIEF.start(stage, "rare", json!({"deviceConditions": false})), "thrice", "{visit}", expected);
}

fn each_stops_once_at_a_plain_breakpoint(stage: Stage) {
    let mut client = BRIEF.start(stage, "rare", json!({}));
    client.break_at(RARE, &["rare"]);
    client.configured();
    assert_eq!(threads_stopped(client), 103);
}

fn each_stops_once_at_a_data_breakpoint(stage: Stage) {
    let mut client = run_to(LONG.start(stage, "rare", json!({"dataBreakpoints": true})), RARE, "prepare");
    client.break_at(RARE, &[]);
    assert_eq!(watch(&mut client, &[("*last", "write", None)])[0]["verified"], true);
    client.go("continue");
    assert_eq!(threads_stopped(client), 103);
}

fn a_breakpoint_on_the_next_instruction_is_hit_too(stage: Stage) {
    let one = Launch { period: 30_000_000, ..LONG };
    let mut client = run_to(one.start(stage, "rare", json!({"deviceConditions": false})), RARE, "rare");
    let next = json!({"instructionReference": client.frames()[0]["instructionPointerReference"], "offset": 16});
    client.request("setInstructionBreakpoints", json!({"breakpoints": [next]}));
    client.go("continue");
    assert_eq!(stops(&mut client, "i"), [("7".into(), 1)]);
}
