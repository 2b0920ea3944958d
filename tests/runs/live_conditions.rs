//! Conditions, hit counts and log points.

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::harness::{Platform, finish, launch_with, replaying, scenarios};

const GRID: &str = "wide_grid.cu";
const CONTROL: &str = "control.cu";
const DONE: &str = "cudaSuccess, 0 wrong\n";

scenarios! {
    both: each_thread_counts_its_own_hits, a_step_respects_conditions_and_log_points,
        steps_between_stops_lose_no_hit_and_count_none_twice;
    gpu: a_condition_reaches_a_later_wave, a_hit_count_on_a_kernel_counts_launches,
        a_stop_in_a_branch_keeps_cooperative_group_barriers_working;
    replay: a_condition_is_evaluated_in_the_innermost_frame, a_log_point_prints_and_is_capped,
        a_condition_that_fails_to_evaluate_stops_with_the_error, a_condition_added_at_a_stop_applies_to_threads_already_there,
        a_condition_selects_matching_threads;
    long: a_condition_selects_matching_threads, each_thread_counts_its_own_hits, a_condition_is_evaluated_in_the_innermost_frame,
        a_log_point_prints_and_is_capped, a_condition_that_fails_to_evaluate_stops_with_the_error,
        a_condition_added_at_a_stop_applies_to_threads_already_there, host_side_evaluation_can_be_paused_without_losing_hits;
}

/// Makes one marked line with `extras` the only breakpoint of a file.
pub fn set(client: &mut Client, file: &str, mark: &str, mut extras: Value) -> Value {
    extras["line"] = paths::line(file, mark).into();
    client.request("setBreakpoints", json!({"source": {"path": paths::source(file)}, "breakpoints": [extras]}))["breakpoints"][0].take()
}

pub fn start(platform: Platform, command: &str, file: &str, mark: &str, extras: Value) -> Client {
    let mut client = platform.launch(command);
    let breakpoint = set(&mut client, file, mark, extras);
    assert_eq!(breakpoint["verified"], true, "{breakpoint}");
    client.configured();
    client
}

/// Continues from each stop until the program ends. Returns, for each stop, the value of `expression` and how many
/// threads matched.
pub fn stops(client: &mut Client, expression: &str) -> Vec<(String, u64)> {
    let mut seen = Vec::new();
    loop {
        let event = client.event_where(|event| event["event"] == "stopped" || event["event"] == "exited");
        let Some(description) = event["description"].as_str() else {
            assert_eq!(event["exitCode"], 0);
            return seen;
        };
        client.thread = event["threadId"].clone();
        let others = description
            .split(", and ")
            .nth(1)
            .map_or(0, |rest| rest.split(' ').next().unwrap().replace(',', "").parse().unwrap());
        seen.push((client.value(0, expression), others + 1));
        client.go("continue");
    }
}

fn a_condition_selects_matching_threads(platform: Platform) {
    let cases = [
        ("call", "value > 36.5f && value < 40 && blockIdx.x == 0", "37", 3),
        // `i` is a variable of the caller.
        ("weigh", "weight == 4 && i < 4", "3", 1),
        ("call", "i == 41", "41", 1),
        ("call", "@blockIdx(0,0,0) && @threadIdx(5,0,0)", "5", 1),
        ("call", "in[i + 1] == 8 && i < n - 100", "7", 1),
        ("store", "isnan(0.0f / (float)(i - 63)) && (size_t)out", "63", 1),
        ("loop", "i == 2 && k == 15 && sum == 630", "2", 1),
    ];
    for (mark, condition, first, count) in cases {
        let mut client = start(platform, "wide_grid", GRID, mark, json!({"condition": condition}));
        assert_eq!(stops(&mut client, "blockIdx.x * 256 + threadIdx.x"), [(first.into(), count)], "{condition}");
        assert_eq!(client.output(&["stdout"]), DONE);
    }
    assert_eq!(stops(&mut start(platform, "wide_grid", GRID, "call", json!({"condition": "i < 0"})), "i"), []);
}

fn a_condition_added_at_a_stop_applies_to_threads_already_there(platform: Platform) {
    let mut client = platform.run_to("wide_grid", GRID, "call");
    for i in ["9", "40", "3"] {
        set(&mut client, GRID, "call", json!({"condition": format!("i == {i}")}));
        client.go("continue");
        client.stopped("breakpoint");
        assert_eq!(client.locals().value("i"), i);
    }
    client.go("continue");
    assert_eq!(client.ended(), (0, DONE.into()));
}

fn each_thread_counts_its_own_hits(platform: Platform) {
    for (hits, turns) in platform.cases(1, [("%6", &[5, 11][..]), ("5", &[4]), (" >= 15", &[14, 15]), ("<2", &[0])]) {
        let mut client =
            start(platform, "wide_grid", GRID, "loop", json!({"condition": "i == 33", "hitCondition": hits}));
        assert_eq!(stops(&mut client, "k"), turns.iter().map(|k| (k.to_string(), 1)).collect::<Vec<_>>(), "{hits}");
    }
}

fn a_condition_is_evaluated_in_the_innermost_frame(platform: Platform) {
    let mut client =
        start(platform, "control calls", CONTROL, "base", json!({"condition": "n != 2 && threadIdx.x == 7"}));
    assert_eq!(stops(&mut client, "n"), [("3".into(), 1), ("1".into(), 1)]);
}

fn a_log_point_prints_and_is_capped(platform: Platform) {
    let message = "{{k}} is {k}, sum {sum}, i {i,x} {1 / k}";
    let mut client = start(
        platform,
        "wide_grid",
        GRID,
        "loop",
        json!({"condition": "i == 17 && k % 8 == 0", "logMessage": message}),
    );
    assert_eq!(client.ended(), (0, DONE.into()));
    let who = "block (0,0,0) thread (17,0,0)";
    assert_eq!(
        client.console_output(),
        format!("{who}: {{k}} is 0, sum 0, i 0x11 <Division by zero>\n{who}: {{k}} is 8, sum 952, i 0x11 0\n")
    );

    let mut client = start(platform, "wide_grid", GRID, "loop", json!({"condition": "i < 64", "logMessage": "{k}"}));
    assert_eq!(client.ended(), (0, DONE.into()));
    let remarks = client.console_output();
    assert!(remarks.lines().count() == 1001 && remarks.contains("left out 24 more lines"), "{remarks:.300}");
}

fn a_condition_that_fails_to_evaluate_stops_with_the_error(platform: Platform) {
    let mut client = start(platform, "wide_grid", GRID, "call", json!({"condition": "100 / (i - 12) > 1000"}));
    assert!(client.stopped("breakpoint")["text"].as_str().unwrap().ends_with("could not be tested. Division by zero."));
    assert_eq!(client.locals().value("i"), "12");
    // The coordinates are tested first, so the other threads never read memory.
    set(&mut client, GRID, "store", json!({"condition": "*(int *)8 && threadIdx.x == 999"}));
    client.go("continue");
    assert_eq!(client.ended(), (0, DONE.into()));

    let mut client = platform.launch("wide_grid");
    assert_eq!(set(&mut client, GRID, "call", json!({"condition": "i < 0 && vlaue"}))["verified"], false);
    client.configured();
    assert!(client.stopped("breakpoint")["text"].as_str().unwrap().contains("There is no `vlaue`"));
}

fn a_step_respects_conditions_and_log_points(platform: Platform) {
    let mut client = platform.run_to("wide_grid", GRID, "call");
    let own = client.locals().number("i");
    set(&mut client, GRID, "weigh", json!({"condition": format!("index == {}", own + 1.0)}));
    assert_eq!(client.step("next").0, "scale");
    assert!(client.console_output().contains("Other threads ran through the breakpoint"));
    set(&mut client, GRID, "loop", json!({"condition": format!("i == {own}"), "logMessage": "k is {k}"}));
    (0..4).for_each(|_| _ = client.step("next"));
    assert_eq!(client.console_output().matches(": k is ").count(), 2);
    finish(&mut client, GRID, DONE);
}

fn steps_between_stops_lose_no_hit_and_count_none_twice(platform: Platform) {
    let two_steps = |client: &mut Client| (0..2).for_each(|_| _ = client.step("next"));
    // A log point that is set at a stop prints for the threads already stopped there, including the focused one.
    let mut client = platform.run_to("wide_grid", GRID, "loop");
    client.console("cuda block 0 thread 0");
    set(&mut client, GRID, "loop", json!({"condition": "i == 0 && k < 3", "logMessage": "{k}"}));
    two_steps(&mut client);
    client.go("continue");
    assert_eq!(client.ended().0, 0);
    assert_eq!(
        client.console_output().lines().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>(),
        ["0", "1", "2"]
    );

    // A second breakpoint on the line must still stop in the warps that the step did not move.
    let mut client = platform.launch("wide_grid");
    let both = ["i == 0", "i >= 5 && i < 64"]
        .map(|condition| json!({"line": paths::line(GRID, "call"), "condition": condition}));
    client.request("setBreakpoints", json!({"source": {"path": paths::source(GRID)}, "breakpoints": both}));
    client.configured();
    client.stopped("breakpoint");
    client.step("next");
    assert!(client.console_output().contains("Other threads ran through"));
    client.go("continue");
    assert_eq!(stops(&mut client, "i"), [("32".into(), 32)]);

    // A thread that a step has moved to its breakpoint still stops there.
    let mut client = platform.run_to("wide_grid", GRID, "first");
    client.console("cuda step block");
    set(&mut client, GRID, "call", json!({"condition": "i == 40"}));
    while client.step("next").1 != paths::line(GRID, "call") {}
    client.go("continue");
    assert_eq!((stops(&mut client, "i"), client.console_output()), (vec![("40".into(), 1)], "".into()));
}

#[test]
fn an_invalid_condition_hit_count_or_log_message_is_reported() {
    let mut client = Client::start();
    assert_eq!(set(&mut client, GRID, "call", json!({"condition": "i =="}))["reason"], "failed");
    assert_eq!(set(&mut client, GRID, "call", json!({"condition": "(Unknown *)p != 0"}))["reason"], "pending");

    let mut client = Platform::Replay.launch("wide_grid");
    for (extras, verified, message) in [
        (json!({"condition": "i == (1"}), false, "ends where `)` should be. (column 8)"),
        (
            json!({"condition": "vlaue > 1"}),
            false,
            "There is no `vlaue` at this place in `scale`. Did you mean `value`?",
        ),
        (json!({"condition": "k == 1"}), false, "There is no `k`"),
        (json!({"condition": "i = 1"}), false, "write `==`"),
        (json!({"condition": "@block i"}), false, "each thread by itself"),
        (json!({"condition": "(".repeat(10_000)}), false, "limit of 256"),
        (json!({"hitCondition": "often"}), false, "Write `5`, `>=5` or `%10`"),
        (json!({"hitCondition": "%0"}), false, "not a hit count that can be met"),
        (json!({"logMessage": "i is {i"}), false, "never closed"),
        (json!({"logMessage": "{j}"}), false, "There is no `j`"),
        (json!({"hitCondition": "1,000"}), true, "counts each thread's own hits"),
        (json!({"condition": "i == 5;"}), true, "will be compiled into the kernel"),
    ] {
        let breakpoint = set(&mut client, GRID, "call", extras);
        assert!(
            breakpoint["verified"] == verified && breakpoint["message"].as_str().unwrap().contains(message),
            "{breakpoint}"
        );
    }
    assert_eq!(set(&mut client, GRID, "call", json!({"condition": " ", "hitCondition": ""}))["message"], Value::Null);
    let optimised = set(&mut Platform::Gpu.launch("wide_grid_lineinfo"), GRID, "store", json!({"condition": "i == 1"}));
    assert!(optimised["message"].as_str().unwrap().contains("Variables need nvcc -G"));
}

/// The value of `expression` at each launch in which a function breakpoint with a hit count stops.
fn launches(mut client: Client, kernel: &str, hits: &str, expression: impl Fn(&mut Client) -> String) -> Vec<String> {
    let set =
        client.request("setFunctionBreakpoints", json!({"breakpoints": [{"name": kernel, "hitCondition": hits}]}));
    assert!(set["breakpoints"][0]["message"].as_str().unwrap().contains("counts launches"));
    client.configured();
    let mut seen = Vec::new();
    while client.event_where(|event| event["event"] == "stopped" || event["event"] == "exited")["threadId"] == 1 {
        client.thread = 1.into();
        seen.push(expression(&mut client));
        client.go("continue");
    }
    seen
}

#[test]
fn a_hit_count_on_a_replayed_kernel_counts_launches() {
    let mut command = replaying("wide_grid");
    command.env("STAND_IN_LAUNCHES", "5");
    let grid = |client: &mut Client| client.scope(0, "GPU").value("grid").into();
    assert_eq!(launches(launch_with(command, "wide_grid"), "scale", "%2", grid), ["2", "4"]);
    let mut command = replaying("wide_grid");
    command.env("STAND_IN_LAUNCHES", "5").env("STAND_IN_SAME_GRID", "1");
    assert_eq!(launches(launch_with(command, "wide_grid"), "scale", "%2", grid), ["1", "1"]);
}

fn a_hit_count_on_a_kernel_counts_launches(platform: Platform) {
    assert_eq!(
        launches(platform.launch("launches replayed"), "round_of", "3", |client| client.value(0, "*total")),
        ["16"]
    );
    assert_eq!(
        launches(platform.launch("launches queued 64"), "round_of", ">=2", |client| client.value(0, "round")),
        ["2", "3"]
    );
}

fn a_condition_reaches_a_later_wave(platform: Platform) {
    let condition = "value == 999 && blockIdx.x == 1499";
    let mut client = start(platform, "wide_grid 1500", GRID, "call", json!({"condition": condition}));
    assert_eq!(stops(&mut client, "i"), [("383999".into(), 1)]);
    let mut client = start(
        platform,
        "wide_grid_lineinfo 64",
        GRID,
        "store",
        json!({"condition": "@blockIdx(63) && @threadIdx(255)"}),
    );
    assert_eq!(stops(&mut client, "threadIdx.x"), [("255".into(), 1)]);
}

fn host_side_evaluation_can_be_paused_without_losing_hits(platform: Platform) {
    let mut client = platform.launch_with_keys("wide_grid 256", json!({"deviceConditions": false}));
    set(&mut client, GRID, "call", json!({"condition": "i == 65535"}));
    client.configured();
    let bar = client.event_where(|event| event["body"]["title"] == "Testing breakpoints in the debugger");
    client.request("cancel", json!({"progressId": bar["progressId"]}));
    client.stopped("pause");
    client.go("continue");
    assert_eq!(stops(&mut client, "i"), [("65535".into(), 1)]);
}

fn a_stop_in_a_branch_keeps_cooperative_group_barriers_working(platform: Platform) {
    for on_gpu in [true, false] {
        let mut client = platform.launch_with_keys("groups", json!({"deviceConditions": on_gpu}));
        set(&mut client, "groups.cu", "set", json!({"condition": "blockIdx.x == 5"}));
        client.configured();
        client.stopped("breakpoint");
        assert_eq!(client.step("next").1, paths::line("groups.cu", "add"));
        finish(&mut client, "groups.cu", "0 wrong\n");
    }
}
