//! Hits that come a few at a time on a full GPU, where the driver's resume is not exact. None may be lost or repeated.

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::data_breakpoints::watch;
use crate::disassembly::disassemble;
use crate::harness::{Platform, launch_with, replaying, run_to, scenarios};
use crate::live_conditions::{set, stops};

const RARE: &str = "rare.cu";

scenarios! {
    both: ;
    gpu: each_hit_is_logged_once_at_a_probe, each_iteration_is_logged_at_a_barrier,
        a_breakpoint_on_the_next_instruction_is_hit_too;
    long: each_hit_is_logged_once_with_no_probe, each_iteration_is_logged_with_no_probe, each_hit_stops_once_at_a_plain_breakpoint,
        each_hit_stops_once_at_a_data_breakpoint;
}

/// The fixture's arguments.
struct Launch {
    blocks: usize,
    period: usize,
    turns: usize,
}

const LONG: Launch = Launch { blocks: 8000, period: 200_000, turns: 1000 };
/// Hundreds of warps hit at once.
const DENSE: Launch = Launch { blocks: 2500, period: 800, turns: 1000 };
/// Blocks start and exit all the time.
const BRIEF: Launch = Launch { blocks: 400_000, period: 10_000_000, turns: 16 };

impl Launch {
    fn start(&self, platform: Platform, program: &str, keys: Value) -> Client {
        platform.launch_with_keys(&format!("{program} {} {} {}", self.blocks, self.period, self.turns), keys)
    }

    /// The names in the log of every `step`th thread from `first` on.
    fn threads(&self, first: usize, step: usize) -> impl Iterator<Item = String> {
        (first..self.blocks * 256).step_by(step).map(|i| format!("block ({},0,0) thread ({},0,0)", i / 256, i % 256))
    }
}

fn no_probes() -> Value {
    json!({"deviceConditions": false})
}

#[track_caller]
fn assert_logs(mut client: Client, mark: &str, rule: Value, mut expected: Vec<String>) {
    set(&mut client, RARE, mark, rule);
    client.configured();
    assert_eq!(client.ended(), (0, "cudaSuccess\n".into()));
    let mut logged: Vec<_> = client.console_output().lines().map(String::from).collect();
    expected.sort();
    logged.sort();
    let lost: Vec<_> = expected.iter().filter(|line| !logged.contains(line)).take(8).collect();
    assert!(
        logged == expected,
        "{} lines for {}, and these are among the lost: {lost:?}",
        logged.len(),
        expected.len()
    );
}

/// The GPU does not evaluate the comma operator, so each hit has to stop.
#[track_caller]
fn assert_logged_once(platform: Platform, program: &str, launch: Launch, keys: Value) {
    let expected = launch.threads(7, launch.period).map(|thread| format!("{thread}: 1")).collect();
    assert_logs(launch.start(platform, program, keys), "rare", json!({"logMessage": "{(0, 1)}"}), expected);
}

/// Continues to the end, and counts the threads that have stopped in `sift`.
fn threads_stopped(mut client: Client) -> u64 {
    stops(&mut client, "blockDim.x").iter().filter(|(size, _)| size == "256").map(|stop| stop.1).sum()
}

fn each_hit_is_logged_once_at_a_probe(platform: Platform) {
    assert_logged_once(platform, "rare", BRIEF, json!({}));
    assert_logged_once(platform, "rare_lineinfo", LONG, json!({}));
}

fn each_hit_is_logged_once_with_no_probe(platform: Platform) {
    assert_logged_once(platform, "rare", BRIEF, no_probes());
    assert_logged_once(platform, "rare", DENSE, no_probes());
}

fn each_iteration_is_logged_with_no_probe(platform: Platform) {
    for launch in [BRIEF, DENSE] {
        let visits = |thread| [0, 1, 2].map(|visit| format!("{thread}: {visit}"));
        let expected = launch.threads(9, 5 * launch.period).flat_map(visits).collect();
        assert_logs(launch.start(platform, "rare", no_probes()), "thrice", json!({"logMessage": "{visit}"}), expected);
    }
}

/// In optimised code the line is only the barrier instruction.
fn each_iteration_is_logged_at_a_barrier(platform: Platform) {
    let client = platform.launch_with_keys("rare_lineinfo 4000 100 20000 meet", no_probes());
    let warps = (7..4000).step_by(100).flat_map(|block| (0..256).step_by(32).map(move |thread| (block, thread)));
    let lines = warps.map(|(block, thread)| format!("block ({block},0,0) thread ({thread},0,0): here"));
    let rule = json!({"condition": "threadIdx.x % 32 == 0", "logMessage": "here"});
    assert_logs(client, "meet", rule, lines.flat_map(|line| [line.clone(), line]).collect());
}

fn each_hit_stops_once_at_a_plain_breakpoint(platform: Platform) {
    let (few, crowd) = (Launch { blocks: 200_000, ..BRIEF }, |period| Launch { blocks: 800, period, ..LONG });
    for (launch, mark, hits) in [(few, "rare", 6), (crowd(160), "rare", 1280), (crowd(32), "thrice", 3 * 1280)] {
        let mut client = launch.start(platform, "rare", json!({}));
        client.break_at(RARE, &[mark]);
        client.configured();
        assert_eq!(threads_stopped(client), hits, "{mark}");
    }
}

fn each_hit_stops_once_at_a_data_breakpoint(platform: Platform) {
    for launch in [LONG, DENSE] {
        let mut client = run_to(launch.start(platform, "rare", json!({"dataBreakpoints": true})), RARE, "prepare");
        client.break_at(RARE, &[]);
        assert_eq!(watch(&mut client, &[("*last", "write", None)])[0]["verified"], true);
        client.go("continue");
        assert_eq!(threads_stopped(client), launch.threads(7, launch.period).count() as u64);
    }
}

fn a_breakpoint_on_the_next_instruction_is_hit_too(platform: Platform) {
    let one = Launch { period: 30_000_000, ..LONG };
    let mut client = run_to(one.start(platform, "rare", no_probes()), RARE, "rare");
    let next = json!({"instructionReference": client.frames()[0]["instructionPointerReference"], "offset": 16});
    client.request("setInstructionBreakpoints", json!({"breakpoints": [next]}));
    client.go("continue");
    assert_eq!(stops(&mut client, "i"), [("7".into(), 1)]);
}

/// Replays a launch that claims to be large, in which every other resume leaves each warp on its breakpoint.
fn launch_with_stuck_warps(line: &str, settings: &[(&str, &str)]) -> Client {
    let mut command = replaying(&line.replace(' ', "-"));
    command.env("STAND_IN_STICKS", "1").envs(settings.iter().copied());
    launch_with(command, line)
}

#[test]
fn each_kind_of_instruction_is_hit_as_often_as_it_is_run() {
    let cases = [
        ("control barriers", "barriers", &["BAR", "CALL", "EXIT"][..]),
        ("control barriers", "block_sum", &["BAR", "RET"]),
        ("control calls", "calls", &["CALL", "EXIT", "BR"]),
        ("control calls", "factorial", &["CALL", "RET", ""]),
    ];
    for (line, function, names) in cases {
        let mut client = Platform::Replay.launch(line);
        client.break_in(&[function]);
        client.configured();
        client.stopped("function breakpoint");
        let code = disassemble(&mut client, 0, 0, 400);
        for name in names {
            let picked = code.iter().filter(|it| it["symbol"] == function);
            let picked = picked.filter(|it| it["instruction"].as_str().unwrap().contains(name));
            let points: Vec<_> = picked.map(|it| json!({"instructionReference": it["address"]})).collect();
            let hits = |mut client: Client| {
                client.request("setInstructionBreakpoints", json!({"breakpoints": points}));
                client.configured();
                stops(&mut client, "1").iter().map(|stop| stop.1).sum::<u64>()
            };
            let (run, twice) = (hits(Platform::Replay.launch(line)), ("STAND_IN_LAUNCHES", "2"));
            assert!(run > 0, "{name} in {function}");
            assert_eq!(hits(launch_with_stuck_warps(line, &[twice])), 2 * run, "{name} in {function}");
            assert_eq!(
                hits(launch_with_stuck_warps(line, &[twice, ("STAND_IN_SAME_GRID", "1")])),
                2 * run,
                "{name} in {function}"
            );
        }
    }
}

#[test]
fn a_step_that_runs_the_whole_gpu_leaves_its_breakpoint() {
    let client = launch_with_stuck_warps("wide_grid", &[("STAND_IN_FAIL", "resumeWarpsUntilPC60:41")]);
    let mut client = run_to(client, "wide_grid.cu", "call");
    assert_eq!(client.step("next").1, paths::line("wide_grid.cu", "call") + 1);
}

#[test]
fn a_breakpoint_that_cannot_be_reached_again_costs_no_extra_resume() {
    let resumes = |mark, is_large: bool| {
        let (log, mut command) = (tempfile::NamedTempFile::new().unwrap(), replaying("wide_grid"));
        command.env("STAND_IN_LOG", log.path()).envs(is_large.then_some(("STAND_IN_STICKS", "0")));
        let mut client = run_to(launch_with(command, "wide_grid"), "wide_grid.cu", mark);
        client.go("continue");
        client.ended();
        std::fs::read_to_string(&log).unwrap()
    };
    for mark in ["call", "weigh"] {
        assert_eq!(resumes(mark, true), resumes(mark, false), "{mark}");
    }
}
