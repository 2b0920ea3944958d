//! Values across threads that come from the copies which probes make, compared with those from the threads' registers.

use std::time::{Duration, Instant};

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{Platform, finish, scenarios};
use crate::live_conditions::start;

const GRID: &str = "wide_grid.cu";
const VALUES: &str = "values.cu";
/// The registers of a full GPU take several times as long.
const QUICK: Duration = Duration::from_millis(2500);

scenarios! {
    both: ;
    gpu: captures_agree_with_registers_after_writes_and_steps, warps_that_wait_for_a_conditional_stop_are_read_quickly;
    long: a_full_gpu_at_a_plain_breakpoint_is_read_quickly;
}

fn across_warp(client: &mut Client, expressions: &[&str]) -> Vec<String> {
    expressions.iter().map(|it| format!("{it}: {}", client.value(0, &format!("@warp {it}")))).collect()
}

/// What one warp of `values` shows at two stops, with writes and a step between.
fn tour(platform: Platform, has_probes: bool) -> Vec<String> {
    let mut client = platform.launch_with_keys("values", json!({"deviceConditions": has_probes}));
    let breakpoints = ["diverge", "trap"]
        .map(|mark| json!({"line": paths::line(VALUES, mark), "condition": "blockIdx.x == 1 && blockIdx.y == 1"}));
    client.request("setBreakpoints", json!({"source": {"path": paths::source(VALUES)}, "breakpoints": breakpoints}));
    client.configured();
    client.stopped("breakpoint");
    let in_kernel = ["id", "ratio", "half", "brain", "mine.mass", "mine.phase", "mine.charge", "ring", "id - local"];
    let mut seen = across_warp(&mut client, &in_kernel);
    let summary = client.watch(0, "@warp ring.items[1] + id");
    let listed = client.open(&summary);
    seen.extend(["thread (0,0,0)", "thread (7,3,0)"].map(|name| listed.value(name).to_owned()));
    for assignment in ["ratio = 7", "mine.mass = -1"] {
        client.console(assignment);
        seen.extend(across_warp(&mut client, &in_kernel));
    }
    client.go("continue");
    client.stopped("breakpoint");
    let in_callee = ["index", "slot", "trap", "items[slot]", "id"];
    seen.extend(across_warp(&mut client, &in_callee));
    client.step("next");
    seen.extend(across_warp(&mut client, &["slot", "items[slot]"]));
    seen
}

fn captures_agree_with_registers_after_writes_and_steps(platform: Platform) {
    let [captured, from_registers] = [true, false].map(|has_probes| tour(platform, has_probes));
    assert_eq!(captured, from_registers);
    assert!(captured[0].starts_with("id: 8*threadIdx.y + threadIdx.x + 96;"), "{captured:#?}");
    assert!(captured.iter().any(|it| it.starts_with("mine.mass") && it.contains("= -1")), "{captured:#?}");
}

#[track_caller]
fn assert_holds_quickly(client: &mut Client, condition: &str) {
    let began = Instant::now();
    let summary = client.value(0, &format!("@grid {condition}"));
    assert!(summary.starts_with("true") && began.elapsed() < QUICK, "{summary} after {:?}", began.elapsed());
}

fn warps_that_wait_for_a_conditional_stop_are_read_quickly(platform: Platform) {
    let mut client = start(platform, "wide_grid 4000", GRID, "loop", json!({"condition": "i == 1000 && k >= 14"}));
    client.stopped("breakpoint");
    assert_holds_quickly(&mut client, "sum == i % 1000 * (1 + i % 4) * (k * (k - 1) / 2)");
    assert_eq!(client.value(0, "@warp k"), "14; 32 of 32 threads");
    client.go("continue");
    client.stopped("breakpoint");
    assert_eq!(client.value(0, "@warp k"), "15; 32 of 32 threads");
    finish(&mut client, GRID, "cudaSuccess, 0 wrong\n");
}

fn a_full_gpu_at_a_plain_breakpoint_is_read_quickly(platform: Platform) {
    let mut client = platform.run_to("wide_grid 4000", GRID, "call");
    assert_holds_quickly(&mut client, "i == blockIdx.x * 256 + threadIdx.x && value == i % 1000");
    assert!(client.console("cuda find i == 777 && value == 777").starts_with("1 thread matches"));
    finish(&mut client, GRID, "cudaSuccess, 0 wrong\n");
}
