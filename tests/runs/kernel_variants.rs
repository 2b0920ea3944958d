//! Kernels that are instrumented at their launch, for breakpoints that are set while the program runs.

use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::attaching::Job;
use crate::harness::{Platform, scenarios};
use crate::live_conditions::set;
use crate::memcheck_host::report;

pub const FILE: &str = "replaced.cu";
pub const ON_GPU: &str = "The condition is tested on the GPU.";

scenarios! {
    both: ;
    gpu: each_way_to_launch_takes_a_condition_mid_run, the_solver_takes_a_condition_mid_run,
        a_kernel_that_runs_beside_another_does_not_hang, an_attached_program_takes_a_condition,
        a_variant_shares_each_kind_of_variable;
    long: each_way_to_launch_takes_a_condition_mid_run, each_way_to_launch_is_checked;
}

const WAYS: [&str; 11] = [
    "cluster_graph",
    "shared",
    "graph_update",
    "plain",
    "cooperative",
    "cluster",
    "reset",
    "graph_child",
    "graph_conditional",
    "graph_set",
    "cooperative_graph",
];

pub fn alone(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(paths::program(words.next().unwrap())).args(words).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn set_all(client: &mut Client, conditions: &[(&str, &str)]) {
    let each =
        conditions.iter().map(|(mark, condition)| json!({"line": paths::line(FILE, mark), "condition": condition}));
    client.request(
        "setBreakpoints",
        json!({"source": {"path": paths::source(FILE)}, "breakpoints": Value::from_iter(each)}),
    );
}

/// The GPU has tested the condition, and left the debugger one warp.
#[track_caller]
pub fn assert_tested_on_gpu(client: &mut Client) {
    let text = client.console("info breakpoints");
    assert!(text.contains(ON_GPU) && text.contains("has tested 32 hits, and 1 counted"), "{text}");
}

fn each_way_to_launch_takes_a_condition_mid_run(platform: Platform) {
    for way in platform.cases(3, WAYS) {
        let line = format!("replaced {way}");
        let mut client = platform.launch(&line);
        set_all(&mut client, &[("round", "round == 2")]);
        client.configured();
        client.stopped("breakpoint");
        set_all(&mut client, &[("add", "i == 8000 && step == 30")]);
        client.go("continue");
        client.stopped("breakpoint");
        assert_tested_on_gpu(&mut client);
        let total = if way == "reset" { "0" } else { "30" };
        let values = ["i", "step", "unused", "blocks", &format!("total == {total} || total == {total} + 30")];
        let blocks = if way.contains("cluster") { "2" } else { "1" };
        assert_eq!(values.map(|it| client.value(0, it)), ["8000", "30", "77", blocks, "true"], "{way}");
        set_all(&mut client, &[]);
        client.go("continue");
        assert_eq!(client.ended(), (0, alone(&line)), "{way}");
    }
}

fn each_way_to_launch_is_checked(platform: Platform) {
    for way in WAYS {
        let line = format!("replaced {way}");
        let (status, out, errors) = crate::memcheck_host::check(platform, &["--checks", "global,shared"], &line);
        assert!(status == 0 && out == alone(&line) && errors.contains("1 of 1 kernel"), "{way}: {out}{errors}");
    }
}

fn the_solver_takes_a_condition_mid_run(platform: Platform) {
    for program in platform.cases(1, ["solver", "solver_rdc", "solver_native"]) {
        let mut client = platform.launch(&format!("{program} clean 7"));
        set(&mut client, "solver/main.cu", "iterate", json!({"condition": "it == 5"}));
        client.configured();
        client.stopped("breakpoint");
        set(&mut client, "solver/kernels.cu", "store", json!({"condition": "i == 1000 && j == 1000"}));
        client.go("continue");
        client.stopped("breakpoint");
        assert_eq!([client.value(0, "i"), client.value(0, "j")], ["1000", "1000"]);
        assert_tested_on_gpu(&mut client);
    }
}

/// Loading a variant would wait for a kernel that waits for the program.
fn a_kernel_that_runs_beside_another_does_not_hang(platform: Platform) {
    let line = "replaced beside";
    let (_, found, errors) = report(platform, &["--checks", "global"], line);
    assert!(errors.contains(&alone(line)), "{found:#}{errors}");
    assert!(found.to_string().contains("CUDA_MODULE_LOADING=EAGER"), "{found:#}");
}

fn an_attached_program_takes_a_condition(_: Platform) {
    let job = Job::start("replaced", "until");
    for thread in ["8000", "17"] {
        let mut client = job.attach();
        client.configured();
        set(&mut client, FILE, "add", json!({"condition": format!("i == {thread} && round % 50 == 0")}));
        client.stopped("breakpoint");
        assert_eq!(client.value(0, "i"), thread);
        let text = client.console("info breakpoints");
        assert!(text.contains(ON_GPU), "{text}");
        client.request("disconnect", json!({}));
        client.close_and_wait();
    }
    job.finish();
}

fn a_variant_shares_each_kind_of_variable(platform: Platform) {
    for program in ["sharing", "sharing_lineinfo"] {
        let mut client = platform.launch(program);
        let never = |mark| json!({"line": paths::line("sharing.cu", mark), "condition": "threadIdx.y == 1"});
        let wanted = ["read", "pick", "speak"].map(never);
        client
            .request("setBreakpoints", json!({"source": {"path": paths::source("sharing.cu")}, "breakpoints": wanted}));
        client.configured();
        assert_eq!(client.ended(), (0, alone(program)), "{program}");
        let text = client.request("evaluate", json!({"expression": "info breakpoints"}))["result"].to_string();
        assert_eq!(text.matches(ON_GPU).count(), 3, "{program}: {text}");
    }
    crate::memcheck_kernels::assert_clean(platform, &["--checks", "global"], ["sharing".into()].into_iter());
}
