//! The Debugger API attaches when a warp asks for it, and detaches when the program runs on.

use std::process::Command;

use cudap_test_support::paths;
use serde_json::{Value, json};

use crate::harness::{Platform, scenarios};
use crate::kernel_variants::{FILE, alone, assert_tested_on_gpu};
use crate::live_conditions::{set, start};
use crate::memcheck_host::{cudap, each};

scenarios! {
    both: ;
    gpu: a_warp_waits_for_the_debugger_behind_a_long_queue, it_detaches_between_stops_that_are_far_apart,
        findings_behind_a_long_queue_have_their_launch_site, a_graph_has_the_site_of_its_capture;
}

fn a_warp_waits_for_the_debugger_behind_a_long_queue(platform: Platform) {
    let line = "replaced flood 5000";
    let mut client = start(platform, line, FILE, "add", json!({"condition": "round == 3000 && i == 8000"}));
    client.stopped("breakpoint");
    assert_eq!(client.output(&["stdout"]), "alone\n");
    assert_tested_on_gpu(&mut client);
    assert!(client.value(0, "@block round").contains("128 threads"));
    assert!(client.console("cuda why").contains(&format!("{FILE}:{}", paths::line(FILE, "launch"))));
    client.break_at(FILE, &[]);
    client.go("continue");
    assert_eq!(client.ended().1.lines().last(), alone(line).lines().last());
}

fn it_detaches_between_stops_that_are_far_apart(platform: Platform) {
    let line = "replaced paced 40000";
    let mut client = start(platform, line, FILE, "add", json!({"condition": "round % 15000 == 2 && i == 5"}));
    for round in ["2", "15002"] {
        client.stopped("breakpoint");
        assert_eq!(client.value(0, "round"), round);
        if round != "2" {
            set(&mut client, FILE, "add", json!({"condition": "round == 25000 && data[i] > 0 && i == 6"}));
        }
        client.go("continue");
    }
    client.stopped("breakpoint");
    assert_eq!(client.value(0, "round + i"), "25006");
    client.go("continue");
    assert_eq!(client.ended(), (0, alone(line)));
}

fn run(mut command: Command, line: &str) -> (Value, String) {
    let output = command.args(["--json", "--"]).arg(paths::program("replaced")).args(line.split(' ')).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    (serde_json::from_slice(&output.stdout).expect(&errors), errors)
}

fn findings_behind_a_long_queue_have_their_launch_site(platform: Platform) {
    for (words, bug) in [(&["triage"][..], "far"), (&["check", "--checks", "global"], "past")] {
        let mut command = cudap(platform);
        command.args(words);
        let (report, errors) = run(command, &format!("flood 5000 {bug}"));
        assert!(errors.contains("alone\n"), "{errors}");
        assert_eq!(each(&report, "line")[0], paths::line(FILE, "add"), "{report:#}");
        assert_eq!(report["findings"][0]["launch"][0]["line"], paths::line(FILE, "launch"), "{report:#}");
    }
}

fn a_graph_has_the_site_of_its_capture(platform: Platform) {
    let mut client = start(platform, "replaced graph", FILE, "add", json!({"condition": "step == 30 && i == 0"}));
    client.stopped("breakpoint");
    let why = client.console("cuda why");
    assert!(why.contains(&format!("{FILE}:{}", paths::line(FILE, "launch"))), "{why}");
}
