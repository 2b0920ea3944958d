//! Compares the checks with compute-sanitizer: what each costs, and which planted bugs each finds.

use std::process::Command;

use cudap_test_support::paths;
use cudap_test_support::planted::PLANTED;

use crate::measure::{median, milliseconds};

/// The options that enable all of compute-sanitizer's memory checks.
const THOROUGH: [&str; 4] = ["--leak-check", "full", "--track-stream-ordered-races", "all"];
/// How many runs of compute-sanitizer share the GPU, where time is not measured.
const PARALLEL_RUNS: usize = 10;

/// All that a tool and the fixture under it print.
fn printed(tool: &[&str], program: &str, mode: Option<&str>) -> String {
    let program = paths::program(program);
    let mut words = tool.iter().copied().chain(program.to_str()).chain(mode);
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

pub fn cost(_: &str, rounds: usize) {
    compare("memory", Some("memcheck"), rounds);
}

/// compute-sanitizer has nothing for NaNs.
pub fn other_costs(_: &str, rounds: usize) {
    for (check, tool) in
        [("init", Some("initcheck")), ("sync", Some("synccheck")), ("nan", None), ("race", Some("racecheck"))]
    {
        compare(check, tool, rounds);
    }
}

/// Times cudap with `checks` beside one of compute-sanitizer's tools, or else beside the program alone.
fn compare(checks: &str, tool: Option<&str>, rounds: usize) {
    let cudap = paths::built("cudap");
    let peer = Vec::from_iter(tool.into_iter().flat_map(|tool| ["compute-sanitizer", "--tool", tool]));
    let tool = tool.unwrap_or("Alone");
    println!("\n| Kernel | Build | Alone | cudap, `{checks}` | {tool} | Ratio |\n|---|---|---|---|---|---|");
    for (program, build) in [("timed_lineinfo", "`-O2 -lineinfo`"), ("timed", "`-G`")] {
        let cached = [cudap.to_str().unwrap(), "check", "--checks", checks, "--"];
        let uncached = [&["env", "XDG_CACHE_HOME=/dev/null"][..], &cached].concat();
        printed(&cached, program, None);
        let tools = [&[][..], &cached, &peer, &uncached];
        let runs =
            tools.map(|tool| (0..rounds).map(|_| milliseconds(|| printed(tool, program, None))).collect::<Vec<_>>());
        for kernel in ["memory", "compute", "arithmetic", "small"] {
            let time = |(text, _): &(String, f64)| {
                text.lines().find_map(|line| line.strip_prefix(kernel)?.trim().parse::<f64>().ok()).expect(text)
            };
            let [alone, ours, theirs, _] = runs.each_ref().map(|runs| median(runs.iter().map(time)));
            println!("| `{kernel}` | {build} | {alone:.2} ms | {ours:.2} ms | {theirs:.2} ms | {:.2} |", ours / theirs);
        }
        let [alone, again, theirs, first] = runs.each_ref().map(|runs| median(runs.iter().map(|(_, time)| *time)));
        for (run, ours) in [("The whole first run", first), ("A later run", again)] {
            println!("| {run} | {build} | {alone:.0} ms | {ours:.0} ms | {theirs:.0} ms | {:.2} |", ours / theirs);
        }
    }
}

/// compute-sanitizer's result for a planted bug.
fn verdict(options: &[&str], program: &str, mode: &str) -> &'static str {
    let text = printed(&[&["compute-sanitizer"], options].concat(), program, Some(mode));
    let said = |starts: &[&str]| {
        let mut lines = text.lines().filter_map(|line| line.strip_prefix("========= "));
        lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
    };
    assert!(said(&["ERROR SUMMARY"]), "{text}");
    match () {
        () if said(&["Invalid ", "Leaked ", "Use-after-free", "Use-before-alloc"]) => "found",
        () if said(&["Program hit "]) => "only as a failed call",
        () if said(&["ERROR SUMMARY: 0 errors"]) => "missed",
        () => panic!("no verdict in {text}"),
    }
}

/// Runs only compute-sanitizer. The GPU tests check cudap's findings for the same bugs.
pub fn planted(_: &str, _: usize) {
    let padded = [&THOROUGH[..], &["--padding", "1024"]].concat();
    println!("\n| Bug | compute-sanitizer | With `--padding 1024` |\n|---|---|---|");
    for some in PLANTED.chunks(PARALLEL_RUNS) {
        std::thread::scope(|scope| {
            let padded = &padded;
            let both = move |mode| [&THOROUGH[..], padded].map(|options| verdict(options, "strays", mode));
            let runs: Vec<_> = some.iter().map(|bug| (bug.mode, scope.spawn(move || both(bug.mode)))).collect();
            runs.into_iter().for_each(|(mode, run)| println!("| `{mode}` | {} |", run.join().unwrap().join(" | ")));
        });
    }
}
