//! Hits that come one by one on a full GPU, so that some are in blocks which start just as it resumes.

use serde_json::{Value, json};

use crate::live_conditions::{set, stops};
use crate::stage::{Stage, run_to, scenarios};
use crate::watching::watch;

const RARE: &str = "rare.cu";

scenarios! {
    both: ;
    gpu: each_is_logged_once_at_a_probe, each_is_logged_once_with_no_probe, each_stops_once_at_a_data_breakpoint;
}

#[track_caller]
fn assert_logged_once(stage: Stage, program: &str, keys: Value) {
    let mut client = stage.launch_with_keys(program, keys);
    set(&mut client, RARE, "rare", json!({"logMessage": "here"}));
    client.configured();
    assert_eq!(client.ended(), (0, "cudaSuccess\n".into()));
    let line = |i| format!("block ({},0,0) thread ({},0,0): here", i / 256, i % 256);
    let mut expected: Vec<_> = (7..20_480_000).step_by(200_000).map(line).collect();
    let mut logged: Vec<_> = client.remarks().lines().map(String::from).collect();
    expected.sort();
    logged.sort();
    assert_eq!(logged, expected, "{program}");
}

fn each_is_logged_once_at_a_probe(stage: Stage) {
    assert_logged_once(stage, "rare", json!({}));
    assert_logged_once(stage, "rare_lineinfo", json!({}));
}

fn each_is_logged_once_with_no_probe(stage: Stage) {
    assert_logged_once(stage, "rare", json!({"deviceConditions": false}));
}

fn each_stops_once_at_a_data_breakpoint(stage: Stage) {
    let mut client = run_to(stage.launch_with_keys("rare", json!({"dataBreakpoints": true})), RARE, "prepare");
    client.break_at(RARE, &[]);
    assert_eq!(watch(&mut client, &[("*last", "write", None)])[0]["verified"], true);
    client.go("continue");
    let threads: u64 =
        stops(&mut client, "blockDim.x").iter().filter(|(size, _)| size == "256").map(|stop| stop.1).sum();
    assert_eq!(threads, 103);
}
