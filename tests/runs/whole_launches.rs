//! Log points and hit counts that need no stop, `{@launch}`, and `cuda trace`.

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{Platform, scenarios};
use crate::kernel_variants::{FILE, alone};
use crate::live_conditions::{set, start, stops};

scenarios! {
    both: ;
    gpu: every_hit_of_a_million_threads_is_counted_with_no_stop, a_hit_count_stops_only_where_it_is_met,
        each_replay_of_a_graph_has_its_line, a_trace_has_the_values_of_the_gpu_and_of_the_debugger;
    replay: a_trace_is_the_same_with_no_probe, a_saved_trace_is_what_numpy_loads;
    long: a_trace_is_the_same_with_no_probe, a_message_can_be_added_and_edited_between_launches,
        a_launch_keeps_its_hits_through_a_stop_and_steps, twenty_million_threads_are_summarised;
}

const GRID: &str = "wide_grid.cu";
const DONE: &str = "cudaSuccess, 0 wrong\n";

/// The console's answer when no frame is selected.
#[track_caller]
fn console(client: &mut Client, line: &str) -> String {
    client.request("evaluate", json!({"expression": line, "context": "repl"}))["result"].as_str().unwrap().into()
}

#[track_caller]
fn assert_refused(client: &mut Client, line: &str, cause: &str) {
    let message = client.request_error("evaluate", json!({"expression": line, "context": "repl"}));
    assert!(message.contains(cause), "{line}: {message}");
}

#[track_caller]
fn assert_info(client: &mut Client, parts: &[&str]) {
    let info = console(client, "info breakpoints");
    assert!(parts.iter().all(|part| info.contains(part)), "{info}");
}

/// Its records fill the ring eight times.
fn every_hit_of_a_million_threads_is_counted_with_no_stop(platform: Platform) {
    let mut client = start(platform, "wide_grid 4096", GRID, "loop", json!({"logMessage": "{scaled + k * 0}"}));
    assert_eq!(client.ended(), (0, DONE.into()));
    let all = client.output(&["console", "stdout"]);
    let lines: Vec<_> = all.lines().collect();
    assert_eq!((lines.len(), lines[1000]), (1002, DONE.trim()), "{all:.500}");
    assert!(lines[1001].contains("left out 16,776,216 more lines"), "{}", lines[1001]);
    for line in &lines[..1000] {
        let numbers: Vec<u32> = line.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect();
        let (block, thread) = (numbers[0], numbers[3]);
        let i = 256 * block + thread;
        assert_eq!(*line, format!("block ({block},0,0) thread ({thread},0,0): {}", i % 1000 * (1 + i % 4)));
    }
    assert_info(&mut client, &["Hits are logged on the GPU.", "tested 0 hits", "recorded 16,777,216 hits"]);
}

fn a_hit_count_stops_only_where_it_is_met(platform: Platform) {
    let rule = json!({"condition": "i == 33 || i == 34 && k > 8", "hitCondition": "%6"});
    let mut client = start(platform, "wide_grid", GRID, "loop", rule);
    assert_eq!(stops(&mut client, "100 * i + k"), ["3305", "3311", "3414"].map(|value| (value.to_owned(), 1)));
    assert_info(&mut client, &["Hits are counted on the GPU.", "tested 96 hits"]);
}

fn each_replay_of_a_graph_has_its_line(platform: Platform) {
    let rule = json!({"condition": "i >= 100", "logMessage": "{@launch i == 5000 ? -1 : i + step}"});
    let mut client = start(platform, "replaced graph", FILE, "add", rule);
    assert_eq!(client.ended(), (0, alone("replaced graph")));
    let line = |launch: u32| {
        let (step, odd) = (10 * launch, "block (39,0,0) thread (8,0,0) = -1");
        let rule = format!("128*blockIdx.x + threadIdx.x + {step}, except {odd}");
        format!("launch {launch}: {rule}; min -1, max {}; 8,092 of 8,192 threads\n", 8191 + step)
    };
    assert_eq!(client.console_output(), (1..=4).map(line).collect::<String>());
    assert_info(&mut client, &["tested 0 hits"]);
}

/// One thread divides by zero, and so its warp is left to the debugger.
fn check_trace(mut client: Client) -> Client {
    let set = console(
        &mut client,
        &format!("cuda trace {GRID}:{} in[i], 0 / (i - 40) if i < 64", paths::line(GRID, "store")),
    );
    assert!(set.starts_with("Trace 1 at wide_grid.cu"), "{set}");
    client.configured();
    assert_eq!(client.ended(), (0, DONE.into()));
    let (all, missing) = ("64 of 1,024 threads", "<Division by zero> in block (0,0,0) thread (40,0,0)");
    let first = format!("in[i] = threadIdx.x; min 0, max 63; {all}");
    assert_eq!(client.console_output(), format!("launch 1: {first} | 0 / (i - 40) = 0; {missing}; {all}\n"));

    let table = console(&mut client, "cuda trace show 1 from 40");
    assert_eq!(table.lines().nth(2), Some("40   (0,0,0)  (40,0,0)  40     <Division by zero>"), "{table}");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.csv");
    let saved = console(&mut client, &format!("cuda trace save {}", path.display()));
    assert!(saved.starts_with("Saved 64 rows from 1 launch in"), "{saved}");
    let text = std::fs::read_to_string(path).unwrap();
    assert_eq!(
        text.lines().skip(41).step_by(23).collect::<Vec<_>>(),
        ["1,0,0,0,40,0,0,40.0,", "1,0,0,0,63,0,0,63.0,0"]
    );
    client
}

fn a_trace_has_the_values_of_the_gpu_and_of_the_debugger(platform: Platform) {
    assert_info(&mut check_trace(platform.launch("wide_grid")), &["Hits are logged on the GPU.", "GPU has recorded"]);
}

fn a_trace_is_the_same_with_no_probe(platform: Platform) {
    let mut client = check_trace(platform.launch_with_keys("wide_grid", json!({"deviceConditions": false})));
    assert_info(&mut client, &["since `deviceConditions` is false"]);
}

fn a_saved_trace_is_what_numpy_loads(platform: Platform) {
    let mut client = check_trace(platform.launch_with_keys("wide_grid", json!({"deviceConditions": false})));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all values.npy");
    console(&mut client, &format!("cuda trace save 1 '{}'", path.display()));
    let script = "import numpy, sys\na = numpy.load(sys.argv[1]); print(a.shape, a['in[i]'].sum(), a[40].tolist())";
    let mut python = std::process::Command::new(paths::tools().join("host/bin/python"));
    let loaded = python.env("PYTHONPATH", paths::tools().join("pip")).args(["-c", script]).arg(path).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&loaded.stdout),
        "(64,) 2016.0 (1, 0, 0, 0, 40, 0, 0, 40.0, nan)\n",
        "{loaded:?}"
    );
}

fn a_message_can_be_added_and_edited_between_launches(platform: Platform) {
    let mut client = platform.run_to("replaced direct", FILE, "round");
    for message in ["{round + 1}", "{round + 2}", "{@launch round}"] {
        let points = json!([
            {"line": paths::line(FILE, "round")},
            {"line": paths::line(FILE, "add"), "condition": "i == 3", "logMessage": message},
        ]);
        client.request("setBreakpoints", json!({"source": {"path": paths::source(FILE)}, "breakpoints": points}));
        client.go("continue");
        client.stopped("breakpoint");
    }
    let who = "block (0,0,0) thread (3,0,0)";
    assert_eq!(client.console_output(), format!("{who}: 2\n{who}: 4\nlaunch 1: 3; 1 of 8,192 threads\n"));
    let picture = client.request("cudap/array", json!({"expression": "@launch round"}));
    assert_eq!((&picture["shape"], picture["numbers"][3].as_f64()), (&json!([64, 128]), Some(3.0)));
    set(&mut client, FILE, "add", json!({"logMessage": "{data}", "condition": "i == 3"}));
    client.go("continue");
    assert_eq!(client.ended(), (0, alone("replaced direct")));
    assert_info(&mut client, &["logged by the debugger, since the GPU's test does not cover printing a pointer"]);
}

fn a_launch_keeps_its_hits_through_a_stop_and_steps(platform: Platform) {
    let mut client = platform.launch("wide_grid");
    let points = json!([
        {"line": paths::line(GRID, "call"), "condition": "i == 700", "logMessage": "{value}"},
        {"line": paths::line(GRID, "loop"), "condition": "i == 700 && k == 15"},
        {"line": paths::line(GRID, "store"), "logMessage": "{@launch n}"},
    ]);
    client.request("setBreakpoints", json!({"source": {"path": paths::source(GRID)}, "breakpoints": points}));
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.console_output(), "block (2,0,0) thread (188,0,0): 700\n");
    while client.frames()[0]["line"] != paths::line(GRID, "store") + 1 {
        client.step("next");
    }
    client.go("next");
    assert_eq!(client.ended(), (0, DONE.into()));
    let log = client.console_output();
    assert!(log.contains("\nlaunch 1: 1024; 1,024 of 1,024 threads\n"), "{log}");
}

fn twenty_million_threads_are_summarised(platform: Platform) {
    let mut client = start(platform, "wide_grid 80000", GRID, "store", json!({"logMessage": "{@launch value}"}));
    assert_eq!(client.ended(), (0, DONE.into()));
    let rule = "(256*blockIdx.x + threadIdx.x) % 1000; min 0, max 999";
    assert_eq!(client.console_output(), format!("launch 1: {rule}; 20,480,000 of 20,480,000 threads\n"));
}

#[test]
fn a_trace_that_cannot_be_set_or_shown_says_why() {
    let mut client = Platform::Gpu.launch("wide_grid");
    let place = format!("{GRID}:{}", paths::line(GRID, "store"));
    assert_refused(&mut client, &format!("cuda trace {place}"), "Write a location and some values");
    assert_refused(&mut client, &format!("cuda trace {place} smu"), "There is no `smu`");
    assert_refused(&mut client, "cuda trace show", "No such values have been kept");
    assert_refused(&mut client, "cuda trace save all.txt", "FILE.csv");
    let trace = console(&mut client, &format!("cuda trace {place} min(i, 3), sum if i > 2"));
    assert!(trace.starts_with("Trace ") && trace.contains(&place), "{trace}");
    let mixed = set(&mut client, GRID, "call", json!({"logMessage": "{i} {@launch i}"}));
    assert!(mixed["verified"] == false && mixed["message"].as_str().unwrap().contains("or for each launch"), "{mixed}");
}
