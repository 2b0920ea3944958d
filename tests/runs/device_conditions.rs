//! Conditions that probes evaluate on the GPU, compared with host-side evaluation.

use cudap_test_support::{Client, Random, paths};
use serde_json::{Value, json};

use crate::against_compiler::generate::Generator;
use crate::harness::{Platform, finish, next_to_each, scenarios};
use crate::live_conditions::{set, start, stops};

const GRID: &str = "wide_grid.cu";
const DONE: &str = "cudaSuccess, 0 wrong\n";
pub const ON_GPU: &str = "The condition is tested on the GPU.";

scenarios! {
    both: ;
    gpu: probes_and_host_side_evaluation_select_the_same_threads, a_condition_is_added_and_edited_on_a_full_gpu,
        a_condition_is_edited_while_the_kernel_runs, a_bad_pointer_in_a_condition_does_not_affect_the_program, freed_memory_is_not_read,
        a_full_block_runs_with_a_probe, every_load_path_gets_probes, a_probe_is_visible_only_in_the_disassembly,
        host_side_evaluation_reports_its_reason;
    long: each_condition_alone_selects_the_same_threads, random_expressions_have_the_debuggers_values,
        every_load_path_gets_probes, each_hit_is_logged_once, the_last_of_twenty_million_threads_is_logged,
        a_bad_pointer_in_a_condition_does_not_affect_the_program, probes_and_host_side_evaluation_select_the_same_threads;
}

/// A program, a file, a mark, and conditions there.
type Cases = (&'static str, &'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const TABLE: &[Cases] = &[
    ("wide_grid", GRID, "call", &[
        "i == 777", "i > n - 3", "value >= 998.5f || i % 500 == 1", "@blockIdx(2,0,0) && @threadIdx(5,0,0)",
        "in[i] * 2 == 84", "(i >> 4 ^ 7) == 0 && $lane != 17", "isnan(0.0f / (value - 300))",
    ]),
    ("wide_grid", GRID, "loop", &["k == 15 && sum > 4.17e5", "(int)(scaled / 7) == 100 && !k", "k == 3 && max(i, 1020) != 1020"]),
    ("wide_grid", GRID, "weigh", &["weight == 4 && index < 9"]),
    ("wide_grid_lineinfo", GRID, "store", &["blockIdx.x * blockDim.x + threadIdx.x == 900", "blockIdx.x == gridDim.x - 1 && threadIdx.x < 2"]),
    ("values", "values.cu", "barrier", &[
        "isinf(ratio)", "half == 20.5f", "brain > 252", "mine.position.x == 77 && mine.mass > 19", "ring.items[id % 3] == 3500",
        "mine.phase == Phase::Gas && mine.charge == 5 && id == 3", "tile[3][7] == 63 && local == 0",
        "scratch[local] == 7 && id > 120", "kWeights[local & 3] * factor == 3 && id < 4", "launches * 10 == id",
        "mine.label[id % 5] == 'g' && id < 5", "picked == 490 || &particles[id] - particles == 64",
    ]),
    ("values", "values.cu", "inlined", &["shifted == 8 && ring.items[1] == 390"]),
    ("values", "values.cu", "trap", &["items[0] == 99 && slot == 1"]),
    ("search", "search.cuh", "turn", &["cell.key == 130 && turn == 2", "cell.next->next->history[1] == -9", "sum == 21", "cells[id].weight == 3.5"]),
    ("search", "search.cuh", "clamp", &["value > limit + 58 ? id : false"]),
    ("search", "search_other.cu", "walk", &["at->key == 64 && left == 2 && steps == 1"]),
    ("search", "search.cu", "touch", &["pinned[threadIdx.x] == 30", "managed[threadIdx.x] == 93", "in_shared[in_local[1]] == 8"]),
];

/// The output of `info breakpoints`, and how many hits of the last breakpoint were evaluated on the host.
pub fn breakpoint_info(client: &mut Client) -> (String, u64) {
    let text =
        client.request("evaluate", json!({"expression": "info breakpoints"}))["result"].as_str().unwrap().to_string();
    let tested =
        text.rsplit("has tested ").next().unwrap().split(' ').next().unwrap().replace(',', "").parse().expect(&text);
    (text, tested)
}

/// A file, a mark and a condition there.
type Point = (&'static str, &'static str, &'static str);

fn points(&(_, file, mark, conditions): &Cases) -> Vec<Point> {
    conditions.iter().map(|condition| (file, mark, *condition)).collect()
}

/// Runs a program to its end with one log point per condition, whose message is the condition's text.
fn run_with_log_points(client: &mut Client, points: &[Point]) -> (String, Vec<String>) {
    for same in points.chunk_by(|one, other| one.0 == other.0) {
        let point = |(file, mark, condition): &Point| json!({"line": paths::line(file, mark), "condition": condition, "logMessage": condition});
        let wanted: Vec<_> = same.iter().map(point).collect();
        client.request("setBreakpoints", json!({"source": {"path": paths::source(same[0].0)}, "breakpoints": wanted}));
    }
    client.configured();
    let (code, output) = client.ended();
    let mut lines: Vec<_> = client.console_output().lines().map(String::from).collect();
    lines.sort();
    (format!("{code} {output}"), lines)
}

/// Evaluates all the conditions on the host in one run, and then with probes, `at_once` per run. Returns the
/// differences.
fn compare_evaluation_modes(platform: Platform, program: &str, points: &[Point], at_once: usize) -> Vec<String> {
    let mut slow = platform.launch_with_keys(program, json!({"deviceConditions": false}));
    let (result, all) = run_with_log_points(&mut slow, points);
    let message = breakpoint_info(&mut slow).0;
    assert!(message.contains("since `deviceConditions` is false") && result.starts_with("0 "), "{message} {result}");
    drop(slow);
    let is_of = |line: &String, point: &Point| line.ends_with(&format!(": {}", point.2));
    assert!(points.iter().all(|point| all.iter().any(|line| is_of(line, point))), "a condition never holds: {all:?}");
    let differs = |points: &[Point]| {
        let expected: Vec<_> =
            all.iter().filter(|line| points.iter().any(|point| is_of(line, point))).cloned().collect();
        let mut fast = platform.launch(program);
        let found = run_with_log_points(&mut fast, points);
        let (message, tested) = breakpoint_info(&mut fast);
        // The debugger sees only the warps in which a lane matches.
        let is_narrowed = message.matches(ON_GPU).count() == points.len() && tested <= 32 * expected.len() as u64;
        (found != (result.clone(), expected.clone()) || !is_narrowed)
            .then(|| format!("{message}\n  found: {found:?}\n  expected: {expected:?}"))
    };
    points.chunks(at_once).filter_map(differs).collect()
}

fn probes_and_host_side_evaluation_select_the_same_threads(platform: Platform) {
    assert!(TABLE.iter().map(|cases| cases.3.len()).sum::<usize>() >= 30);
    let wrong = platform.cases(3, TABLE.chunk_by(|one, other| one.0 == other.0)).flat_map(|rows| {
        let points: Vec<_> = rows.iter().flat_map(points).collect();
        compare_evaluation_modes(platform, rows[0].0, &points, points.len())
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

/// With several conditions in one run, one that stops a warp can hide a false negative of another.
fn each_condition_alone_selects_the_same_threads(platform: Platform) {
    let wrong = TABLE.iter().flat_map(|cases| compare_evaluation_modes(platform, cases.0, &points(cases), 1));
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

/// Each expression runs in the interpreter of a dormant probe, which must compute the same value as the debugger.
fn random_expressions_have_the_debuggers_values(platform: Platform) {
    const TYPES: &str = "types.cu";
    let mut client = platform.launch("types_again 100000");
    client.break_at(TYPES, &["ready", "meet"]);
    client.configured();
    client.stopped("breakpoint");
    client.console("cuda thread 37");
    let (mut generator, frame) = (Generator(Random(2)), client.frames()[0]["id"].clone());
    let equations: Vec<_> = std::iter::repeat_with(|| generator.any().text)
        .filter(|text| !text.contains("tally"))
        .filter_map(|text| {
            let seq = client.send("evaluate", json!({"expression": text, "frameId": frame, "context": "watch"}));
            let body = client.response(seq)["body"].take();
            let (ty, value) = (body["type"].as_str()?, body["result"].as_str()?.split(' ').next()?);
            Some(match (ty, value) {
                (_, "nan" | "-nan" | "NaN") => format!("isnan({text})"),
                _ if ty.ends_with("float") && value.contains("inf") || ty.contains("128") => return None,
                _ if ty.ends_with("float") => format!("({text}) == {:e}f", value.parse::<f32>().unwrap()),
                _ if value.parse::<u64>().is_ok() && !ty.ends_with("double") => format!("({text}) == {value}ul"),
                _ => format!("({text}) == {value}"),
            })
        })
        .take(platform.size(30, 250))
        .collect();

    let (mut missed, mut on_gpu) = (Vec::new(), 0);
    for (number, equation) in equations.iter().enumerate() {
        let points = [
            json!({"line": paths::line(TYPES, "ready"), "condition": format!("t == 37 && ({equation})"), "logMessage": format!("#{number}.")}),
            json!({"line": paths::line(TYPES, "meet"), "condition": "t == 0"}),
        ];
        let set =
            client.request("setBreakpoints", json!({"source": {"path": paths::source(TYPES)}, "breakpoints": points}));
        on_gpu += usize::from(set["breakpoints"][0]["message"] == ON_GPU);
        // Thread 37 has passed the first line once thread 0 has reached the second line twice.
        for _ in 0..2 {
            if !client.console_output().contains(&format!("#{number}.")) || number == 0 {
                client.go("continue");
                client.stopped("breakpoint");
            }
        }
        missed.extend((!client.console_output().contains(&format!("#{number}."))).then_some(equation));
    }
    assert!(missed.is_empty(), "{missed:#?}");
    assert!(on_gpu > equations.len() / 2, "only {on_gpu} ran on the GPU");
    println!("{on_gpu} of {} ran on the GPU", equations.len());
}

/// Some of these hits are in blocks that start while the driver moves the previous hit past the breakpoint. The GPU does
/// not evaluate the comma operator, so each hit has to stop.
fn each_hit_is_logged_once(platform: Platform) {
    let rule = json!({"condition": "i % 200000 == 7", "logMessage": "{(0, i)}"});
    let mut client = start(platform, "wide_grid 80000", GRID, "call", rule);
    assert_eq!(client.ended(), (0, DONE.into()));
    let mut run_with_log_points: Vec<u32> =
        client.console_output().lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    run_with_log_points.sort();
    assert_eq!(run_with_log_points, (7..20_480_000).step_by(200_000).collect::<Vec<_>>());
}

fn the_last_of_twenty_million_threads_is_logged(platform: Platform) {
    let rule = json!({"condition": "in[i] == 999 && i / 1000 % 10240 == 10239", "logMessage": "{i}"});
    let mut client = start(platform, "wide_grid 80000", GRID, "call", rule);
    assert_eq!(client.ended(), (0, DONE.into()));
    assert_eq!(
        client.console_output(),
        "block (39999,0,0) thread (255,0,0): 10239999\nblock (79999,0,0) thread (255,0,0): 20479999\n"
    );
    // The first warps all trap, until the debugger has marked `in` as readable for the probe.
    assert!(breakpoint_info(&mut client).1 < 100_000);

    let mut client =
        start(platform, "wide_grid 80000", GRID, "loop", json!({"condition": "i == 20479999", "hitCondition": "%7"}));
    assert_eq!(stops(&mut client, "k"), [("6".into(), 1), ("13".into(), 1)]);
}

fn a_condition_is_added_and_edited_on_a_full_gpu(platform: Platform) {
    let mut client = platform.run_to("wide_grid 80000", GRID, "call");
    // The first condition matches a thread that is already stopped at the breakpoint.
    let here = client.locals().number("i") as u64 + 64;
    for (condition, i) in [
        (format!("i == {here}"), here),
        ("i == 5000000".into(), 5000000),
        ("value == 1 && blockIdx.x == 40000".into(), 10240001),
        ("i >= n - 1".into(), 20479999),
    ] {
        // This tells a hit that is lost from a block that has run before its condition was set.
        eprintln!("Block {} is next, and the last resident ones are {:?}", i / 256, client.table("blocks").last());
        assert_eq!(set(&mut client, GRID, "call", json!({"condition": condition}))["message"], ON_GPU);
        client.go("continue");
        client.stopped("breakpoint");
        assert_eq!(client.locals().value("i"), i.to_string());
        assert!(breakpoint_info(&mut client).1 < 5000, "{condition}");
    }
    finish(&mut client, GRID, DONE);
}

fn a_condition_is_edited_while_the_kernel_runs(platform: Platform) {
    let mut client = start(platform, "faults hang", "faults.cu", "barrier", json!({"condition": "threadIdx.x == 500"}));
    client.event_where(|event| event["body"]["breakpoint"]["message"] == ON_GPU);
    set(&mut client, "faults.cu", "barrier", json!({"condition": "threadIdx.x == 70"}));
    // Thread 70 of block 2 spins until it is released, and others may not have reached the line yet.
    set(&mut client, "faults.cu", "barrier", json!({"condition": "threadIdx.x == 70 && blockIdx.x == 2"}));
    std::thread::sleep(std::time::Duration::from_millis(300));
    client.go("pause");
    while client.event("stopped")["reason"] != "pause" {
        client.go("continue");
        client.go("pause");
    }
    client.thread = 1.into();
    client.console("*flag = 1");
    client.go("continue");
    assert_eq!(stops(&mut client, "blockIdx.x * 1000 + threadIdx.x"), [("2070".into(), 1)]);
}

fn a_bad_pointer_in_a_condition_does_not_affect_the_program(platform: Platform) {
    let mut client = platform.launch_with_keys("search", json!({"noDebug": true}));
    client.configured();
    let result = client.ended();
    let wild = [
        "*(int *)0",
        "out[1l << 36]",
        "*(int *)((char *)out + 1) != 1",
        "in_shared[20000]",
        "in_local[-3000] != 1",
        "in_local[100000]",
        "own[threadIdx.x]",
        "*unreachable == 0",
        "pinned[1 << 28]",
    ];
    for batch in platform.cases(1, wild.chunks(3)) {
        let mut client = platform.launch("search");
        let points: Vec<_> =
            batch.iter().map(|text| json!({"line": paths::line("search.cu", "touch"), "condition": text})).collect();
        client
            .request("setBreakpoints", json!({"source": {"path": paths::source("search.cu")}, "breakpoints": points}));
        client.configured();
        assert!(!stops(&mut client, "round").is_empty());
        assert!(client.console_output().contains("could not be tested"), "{batch:?}");
        assert_eq!((0, client.output(&["stdout"])), result, "{batch:?}");
        assert_eq!(breakpoint_info(&mut client).0.matches(ON_GPU).count(), batch.len());
    }
}

fn freed_memory_is_not_read(platform: Platform) {
    for mode in ["search stale", "search pooled"] {
        let mut client = start(platform, mode, "search.cu", "touch", json!({"condition": "unreachable[8 << 20] == 1"}));
        assert_eq!(stops(&mut client, "round"), [("2".into(), 32)], "{mode}");
        assert!(
            client.console_output().contains("cannot read memory") && breakpoint_info(&mut client).1 == 32,
            "{}",
            client.console_output()
        );
    }
}

fn a_full_block_runs_with_a_probe(platform: Platform) {
    let mut client =
        start(platform, "search crowded", "search.cu", "crowded", json!({"condition": "(a0 + f7) / 9.0 > 1023"}));
    assert_eq!(stops(&mut client, "t"), [("1023".into(), 1)]);
    assert_eq!((client.output(&["stdout"]), breakpoint_info(&mut client).1), ("cudaSuccess, 75522048\n".into(), 32));
}

/// The command line of the `loaders` fixture that loads `file` by the method `how` and launches `kernels`.
pub fn loader(how: &str, file: &str, kernels: &str) -> String {
    let file = if how == "nvrtc" { paths::source(file) } else { paths::program(file) };
    format!("loaders {how} {} {kernels}", file.display())
}

pub const LOAD_PATHS: [(&str, &str); 7] = [
    ("cuModuleLoad", "jit.fatbin"),
    ("cuModuleLoadData", "jit.fatbin"),
    ("cuModuleLoadDataEx", "jit.ptx"),
    ("cuModuleLoadFatBinary", "jit.fatbin"),
    ("cuLibraryLoadData", "jit.ptx"),
    ("cuLibraryLoadFromFile", "jit.fatbin"),
    ("nvrtc", "jit.cu"),
];

fn every_load_path_gets_probes(platform: Platform) {
    for (how, file) in LOAD_PATHS.into_iter().step_by(platform.size(3, 1)) {
        let mut client = platform.launch(&loader(how, file, "warm warm twice"));
        set(&mut client, "jit.cu", "twice", json!({"condition": "doubled + in[i] == 2001"}));
        client.configured();
        assert_eq!(stops(&mut client, "i"), [("1000".into(), 1)], "{how}");
        let (message, tested) = breakpoint_info(&mut client);
        assert!(message.contains(ON_GPU) && tested == 32, "{how}: {message}");
        assert_eq!(client.output(&["stdout"]), "warm, alone\nwarm, alone\ntwice, alone\n2047\n", "{how}");
    }
}

fn a_probe_is_visible_only_in_the_disassembly(platform: Platform) {
    let mut client = platform.launch("wide_grid");
    let points = [("call", "i == 300"), ("loop", "k > 99"), ("weigh", "index / 3 < 0")]
        .map(|(mark, condition)| json!({"line": paths::line(GRID, mark), "condition": condition}));
    client.request("setBreakpoints", json!({"source": {"path": paths::source(GRID)}, "breakpoints": points}));
    client.configured();
    client.stopped("breakpoint");
    let locals = client.locals();
    assert_eq!([locals.value("value"), locals.value("scaled")], ["300", "<not yet assigned>"]);
    let is_marked = |client: &mut Client| {
        let arguments =
            json!({"memoryReference": client.frames()[0]["instructionPointerReference"], "instructionCount": 1});
        client.request("disassemble", arguments)["instructions"][0]["instruction"]
            .as_str()
            .unwrap()
            .ends_with("cudap's probe")
    };
    assert!(is_marked(&mut client));
    client.request("stepIn", json!({"threadId": 1, "granularity": "instruction"}));
    client.stopped("step");
    assert!(!is_marked(&mut client));
    let lines: Vec<_> = ["stepIn", "stepIn", "stepIn", "next", "next", "next"].map(|step| client.step(step).1).into();
    let [weigh, call, turn] = ["weigh", "call", "loop"].map(|mark| paths::line(GRID, mark));
    assert_eq!(lines, [weigh - 1, weigh, call + 1, turn - 1, turn, turn - 1]);
    next_to_each(&mut client, GRID, &["loop"]);
    assert_eq!((client.locals().value("k"), client.stack().len()), ("1", 1));
    finish(&mut client, GRID, DONE);
}

fn host_side_evaluation_reports_its_reason(platform: Platform) {
    let assert_message_has = |breakpoint: Value, parts: &[&str]| {
        assert!(parts.iter().all(|part| breakpoint["message"].as_str().unwrap().contains(part)), "{breakpoint}")
    };
    let mut client = platform.run_to("wide_grid", GRID, "first");
    assert_message_has(
        set(&mut client, GRID, "first", json!({"condition": "n == 1 && @at(0; 0) n"})),
        &["tests part of", "other threads"],
    );
    assert_message_has(set(&mut client, GRID, "store", json!({"condition": "i == 9"})), &["slow", "next launch"]);
    client.go("continue");
    client.stopped("breakpoint");
    client.request("restart", json!({}));
    assert_eq!(stops(&mut client, "i"), [("9".into(), 1)]);
    assert!(breakpoint_info(&mut client).0.contains(ON_GPU));
}
