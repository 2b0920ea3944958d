//! The agent's shadow memory, on the stand-in. That prints what each launch with checks finds there.

use cudap_agent::shadow_header::{CLOCK_FULL, OUT_OF_PAGES};
use cudap_test_support::paths;
use serde_json::Value;

use crate::harness::Platform;
use crate::memcheck_host::cudap;

/// What a run of `shadowed` prints, and the caveats of its report. Its kernels leave `shortfalls` in the header.
fn run(checks: &str, steps: &str, shortfalls: u32) -> (Vec<String>, String) {
    let (mut command, report) = (cudap(Platform::Replay), tempfile::NamedTempFile::new().unwrap());
    command.env("STAND_IN_IDLE", "1").env("STAND_IN_GIB", "16").env("STAND_IN_SHADOWS", shortfalls.to_string());
    command.env("ALLOCATOR", paths::program("torch/libc10_cuda.so"));
    command.args(["check", "--checks", checks, "--kernels", "twice", "--report"]).arg(report.path()).arg("--");
    command.args(["shadowed", "jit.fatbin"].map(paths::program)).args(steps.split_whitespace());
    let ended = command.output().unwrap();
    let [output, errors] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(ended.status.success(), "{steps}: {output}{errors}");
    let report: Value = serde_json::from_slice(&std::fs::read(report.path()).unwrap()).unwrap();
    (output.lines().map(Into::into).collect(), report["coverage"]["caveats"].to_string())
}

/// Each step that launches a kernel with checks comes with what that must find.
#[track_caller]
fn assert_finds(checks: &str, steps: &[(&str, &str)], caveat: Option<&str>) {
    let (found, caveats) = run(checks, &Vec::from_iter(steps.iter().map(|it| it.0)).join(" "), 0);
    assert_eq!(Vec::from_iter(steps.iter().map(|it| it.0).zip(found.iter().map(|it| &**it))), steps);
    assert!(caveat.map_or(caveats == "[]", |caveat| caveats.contains(caveat)), "{caveats}");
}

const NO_MEMORY: Option<&str> = Some("too little memory to spare");
const BUSY: Option<&str> = Some("kernels ran on");

#[test]
fn the_race_arena_is_cleared_before_its_serial_numbers_run_out() {
    let steps = [
        ("new:0 unchecked:0:2000000 checked:0", "1024 pages, 0 taken"),
        ("checked:0:1000000", "1024 pages, 128 taken"),
        ("checked_node:0:1000000 graph:0", "1024 pages, 128000128 taken"),
        ("graph:0", "1024 pages, 0 taken"),
        ("checked:0:1000000", "1024 pages, 128000000 taken"),
        ("checked:0:1000000", "1024 pages, 0 taken"),
    ];
    assert_finds("race", &steps, None);
}

#[test]
fn the_race_arena_grows_with_the_programs_memory_and_gives_way_to_it() {
    let steps = [
        ("new:0 checked:0", "1024 pages, 0 taken"),
        ("new:1:100 checked:0", "8192 pages, 0 taken"),
        // More would be over a quarter of the free memory.
        ("new:2:500 checked:0", "8192 pages, 128 taken"),
        ("new:3:14000 checked:0", "512 pages, 0 taken"),
        // It takes half of what it last had to give up.
        ("new:4:1600 free:3 checked:0", "128 pages, 0 taken"),
    ];
    assert_finds("race", &steps, None);
}

#[test]
fn the_race_arena_is_left_alone_while_a_kernel_in_another_stream_runs_on() {
    let steps = [
        ("new:0 checked:0:2000000:1", "1024 pages, 0 taken"),
        ("busy checked:0:2000000:2", "1024 pages, 256000000 taken"),
        ("idle checked:0:1:2", "1024 pages, 0 taken"),
    ];
    assert_finds("race", &steps, None);
}

#[test]
fn what_kernels_have_left_out_is_in_the_report() {
    let (_, caveats) = run("race", "new:0 checked:0", OUT_OF_PAGES | CLOCK_FULL);
    assert!(caveats.contains("touched more than") && caveats.contains("more barriers") && !caveats.contains("no room"));
}

#[test]
fn copies_and_fills_carry_or_set_what_is_unwritten() {
    let steps = [
        ("new:0 new:1 fill:0:0:100 copy:1:0:50 checked:1", "[50..1024]"),
        ("fill:0:200:100 checked:0", "[100..200, 300..1024]"),
        // Only the GPU knows the source's state by now.
        ("new:2 fill:2:0:1024 copy:2:0:100 fill:0:0:1024 checked:2", "[0..100, 200..924]"),
        ("pinned:3 copy:3:2 checked:3", "[]"),
        ("fill_node:1:1000:24 checked:1", "[50..1024]"),
        ("checked_node:1:1 graph:1", "[50..1000]"),
        ("export:1 checked:1", "[]"),
        ("checked:2", "[0..100, 200..924]"),
    ];
    assert_finds("init", &steps, None);
}

#[test]
fn what_may_have_been_written_unseen_counts_as_written() {
    let steps = [
        ("new:0 new:1 checked:0", "[0..1024]"),
        ("unchecked:1 checked:0", "[]"),
        ("new:2 word:0 checked:2", "[]"),
        ("new:3 unchecked_node:0:1 graph:0 checked:3", "[]"),
        ("new:4 checked:4", "[0..1024]"),
    ];
    assert_finds("init", &steps, None);
}

#[test]
fn a_pools_reused_block_is_unwritten_and_pytorchs_kernels_write_only_what_they_are_given() {
    let steps = [
        ("tensor:0 tensor:1 torch:0 checked:0", "[]"),
        ("checked:1", "[0..1024]"),
        ("drop:0 checked:0", "[]"),
        ("tensor:2 checked:0", "[0..1024]"),
    ];
    assert_finds("init", &steps, None);
}

#[test]
fn a_kernel_that_runs_on_in_another_stream_never_sees_more_memory_become_unwritten() {
    let steps = [
        ("new:0 checked:0:1:1", "[0..1024]"),
        ("busy new:1 checked:1:1:2", "[]"),
        ("fill:0:0:24 checked:0:1:2", "[24..1024]"),
        ("idle new:2 checked:2:1:2", "[0..1024]"),
    ];
    assert_finds("init", &steps, BUSY);
}

#[test]
fn the_shadow_of_unwritten_memory_stays_within_its_bound_and_gives_way_to_the_program() {
    let steps = [
        ("new:0 new:1:1000 checked:0", "[0..1024]"),
        ("new:2:6000 new:4 checked:4", "[0..1024]"),
        ("new:5:9150 checked:0", "none"),
        ("free:5 new:6 checked:6", "[0..1024]"),
        ("checked:0", "[]"),
    ];
    assert_finds("init", &steps, NO_MEMORY);
}
