//! The Debugger API attaches when a warp asks for it, and detaches when the program runs on.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use cudap_test_support::{Client, engine_of, paths};
use serde_json::{Value, json};

use crate::attaching::signal;
use crate::device_conditions::loader;
use crate::harness::{Platform, launch_with, scenarios};
use crate::kernel_variants::{FILE, alone, assert_tested_on_gpu};
use crate::late_attach::replaying_with_late_attach;
use crate::live_conditions::{set, start};
use crate::memcheck_host::{cudap, each};

scenarios! {
    both: ;
    gpu: a_warp_waits_for_the_debugger_behind_a_long_queue, it_detaches_between_stops_that_are_far_apart,
        findings_behind_a_long_queue_have_their_launch_site, a_graph_has_the_site_of_its_capture,
        a_waiting_warp_goes_on_when_cudap_dies, ranks_that_share_a_gpu_take_turns;
}

fn a_warp_waits_for_the_debugger_behind_a_long_queue(platform: Platform) {
    let line = "replaced flood_copies 5000";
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

fn ranks_that_share_a_gpu_take_turns(platform: Platform) {
    let rank = move |(command, bug)| {
        let mut cudap = cudap(platform);
        cudap.arg(command);
        std::thread::spawn(move || run(cudap, &format!("paced 3000 {bug}")).0)
    };
    let ranks = [("triage", "far"), ("triage", "far"), ("check", "past"), ("check", "past")].map(rank);
    let reports = ranks.map(|rank| rank.join().unwrap());
    reports.iter().for_each(|it| assert_eq!(each(it, "line")[0], paths::line(FILE, "add"), "{it:#}"));
    assert!(reports.iter().any(|it| it["remarks"].to_string().contains("taken turns")), "{reports:#?}");
}

fn a_graph_has_the_site_of_its_capture(platform: Platform) {
    let mut client = start(platform, "replaced graph", FILE, "add", json!({"condition": "step == 30 && i == 0"}));
    client.stopped("breakpoint");
    assert_tested_on_gpu(&mut client);
    let why = client.console("cuda why");
    assert!(why.contains(&format!("{FILE}:{}", paths::line(FILE, "launch"))), "{why}");
}

fn a_waiting_warp_goes_on_when_cudap_dies(platform: Platform) {
    let mut command = cudap(platform);
    command.args(["check", "--"]).arg(paths::program("replaced")).arg("slow").stdout(Stdio::piped());
    let mut check = command.spawn().unwrap();
    let mut lines = BufReader::new(check.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "launched");
    let engine = engine_of(check.id()).unwrap().into();
    signal("-STOP", engine);
    std::thread::sleep(Duration::from_secs(1));
    signal("-KILL", engine);
    assert_eq!(lines.next().unwrap(), "ended");
    check.wait().unwrap();
}

/// A run of `loaders` on the stand-in, in which no warp stops.
struct Idle {
    client: Client,
    folder: tempfile::TempDir,
}

impl Idle {
    fn launch(kernels: &str, settings: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = replaying_with_late_attach(&folder.path().join("loaded"));
        command
            .env("STAND_IN_IDLE", "1")
            .env("STAND_IN_LAUNCHED", folder.path().join("launched"))
            .envs(settings.to_vec());
        Self { client: launch_with(command, &loader("cuLibraryLoadData", "jit.fatbin", kernels)), folder }
    }

    fn set_condition(&mut self) {
        set(&mut self.client, "jit.cu", "twice", json!({"condition": "i == 5"}));
    }

    /// Lets the program go on from its `count`th wait, once `change` has been made there.
    fn at_wait(&mut self, count: usize, change: impl FnOnce(&mut Self)) {
        while self.client.output(&["stdout"]).matches("wait, ").count() < count {
            self.client.event("output");
        }
        change(self);
        signal("-USR1", self.client.pid());
    }

    /// Each run of launches that are alike, with its length.
    fn launches(mut self) -> Vec<(String, usize)> {
        assert_eq!(self.client.ended().0, 0, "{}", self.client.console_output());
        let log = std::fs::read_to_string(self.folder.path().join("launched")).unwrap();
        Vec::from_iter(log.lines()).chunk_by(|one, next| one == next).map(|run| (run[0].into(), run.len())).collect()
    }
}

#[track_caller]
fn assert_launches(run: Idle, expected: &[(&str, usize)]) {
    assert_eq!(run.launches(), Vec::from_iter(expected.iter().map(|(launch, count)| (launch.to_string(), *count))));
}

#[test]
fn a_variant_runs_from_when_its_breakpoint_is_set_until_that_is_removed() {
    let mut run = Idle::launch("twice wait warm twice twice wait twice", &[]);
    run.client.configured();
    run.at_wait(1, Idle::set_condition);
    run.at_wait(2, |run| drop(run.client.break_at("jit.cu", &[])));
    let later = [("warm original attached", 1), ("twice variant attached", 2), ("twice original attached", 1)];
    assert_launches(run, &[&[("twice original alone", 1)], &later[..]].concat());
}

#[test]
fn the_debugger_comes_when_a_warp_asks_and_leaves_after_many_launches() {
    let mut run = Idle::launch(&["twice"; 6000].join(" "), &[("STAND_IN_ASKS", "10")]);
    run.set_condition();
    run.client.configured();
    let launches = run.launches();
    let [(before, 9), (during, 3000..5000), (after, _)] = &launches[..] else { panic!("{launches:?}") };
    assert_eq!([before, during, after], ["twice variant alone", "twice variant attached", "twice variant alone"]);
}

#[test]
fn a_log_point_prints_before_later_output_with_or_without_the_debugger() {
    for (kernels, state) in [("twice twice wait", "alone"), ("twice wait twice twice wait", "attached")] {
        let (mut run, is_late) = (Idle::launch(kernels, &[]), state == "attached");
        let set_message = |run: &mut Idle| drop(set(&mut run.client, "jit.cu", "twice", json!({"logMessage": "here"})));
        (!is_late).then(|| set_message(&mut run));
        run.client.configured();
        is_late.then(|| run.at_wait(1, set_message));
        run.at_wait(1 + usize::from(is_late), |run| {
            let lines = "block (0,0,0) thread (0,0,0): here\nblock (1,0,0) thread (0,0,0): here\n";
            assert_eq!(run.client.console_output(), lines, "{state}");
            let info = run.client.request("evaluate", json!({"expression": "info breakpoints", "context": "repl"}));
            assert!(info["result"].as_str().unwrap().contains("Hits are logged on the GPU."), "{info}");
        });
        assert_eq!(run.launches().pop(), Some((format!("twice variant {state}"), 2)));
    }
}

#[test]
fn a_waiting_warp_goes_on_when_the_attach_fails() {
    let mut run = Idle::launch("twice twice", &[("STAND_IN_ASKS", "1"), ("STAND_IN_NO_ATTACH", "1")]);
    run.set_condition();
    run.client.configured();
    assert_launches(run, &[("twice variant alone", 2)]);
}

fn idle_batch(words: &[&str], kernels: &str, folder: &std::path::Path) -> Command {
    let mut command = replaying_with_late_attach(&folder.join("loaded"));
    command.env("STAND_IN_IDLE", "1").args(words).arg("--").arg(paths::program("loaders")).arg("cuLibraryLoadData");
    command.arg(paths::program("jit.fatbin")).args(kernels.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Sends a signal to the thread called `name`.
pub fn signal_thread(pid: i64, name: &str, number: i32) {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let has_name = |task: &std::path::PathBuf| std::fs::read_to_string(task.join("comm")).unwrap().trim() == name;
    let thread = threads.map(|task| task.unwrap().path()).find(has_name).unwrap();
    let thread: i64 = thread.file_name().unwrap().to_str().unwrap().parse().unwrap();
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { nix::libc::syscall(nix::libc::SYS_tgkill, pid, thread, number) }, 0);
}

/// Sends SIGTERM to the thread called `name`, in a program whose only other thread is the one that an attach waits for.
fn terminate_through(name: &str) {
    let (folder, report) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let words = ["triage", "--report", report.path().to_str().unwrap()];
    let mut triage = idle_batch(&words, "twice wait", folder.path()).env("STAND_IN_WORKER", "1").spawn().unwrap();
    let mut lines = BufReader::new(triage.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("wait")));
    let found = || serde_json::from_slice::<Value>(&std::fs::read(report.path()).unwrap()).unwrap();
    let pid = found()["process"]["process"].as_i64().unwrap();
    signal_thread(pid, name, nix::libc::SIGTERM);
    let ended = triage.wait_with_output().unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&ended.status), Some(15), "{ended:?}");
    assert!(!found().to_string().contains("attach"), "{:#}", found());
}

#[test]
fn a_signal_that_a_thread_of_the_drivers_takes_does_not_block_the_attach() {
    terminate_through("cuda-EvtHandlr");
}

#[test]
fn a_signal_that_the_only_other_thread_takes_does_not_block_the_attach() {
    terminate_through("loaders");
}

#[test]
fn a_timeout_cancels_a_compilation() {
    let (folder, path) = (tempfile::tempdir().unwrap(), std::env::var("PATH").unwrap());
    let script = "#!/bin/sh\n[ $1 = --version ] && echo 'release 13.0' || exec sleep 500\n";
    std::fs::write(folder.path().join("script"), script).unwrap();
    assert!(Command::new("install").args(["script", "ptxas"]).current_dir(&folder).status().unwrap().success());
    let mut check = idle_batch(&["check", "--timeout", "2"], "twice", folder.path());
    let ended = check.env("PATH", format!("{}:{path}", folder.path().display())).output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("The program was ended after"), "{ended:?}");
}
