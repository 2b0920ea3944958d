//! `cudap triage --pid` on a process that another cudap monitors, and `--job` without Slurm.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::{assert_says, cudap, start};
use crate::findings::assert_has;
use crate::harness::{eventually, replaying};
use crate::triage;

const WAIT: &str = "import os, sys; print(os.getpid(), flush=True); sys.exit(int(sys.stdin.readline()))";

#[test]
fn a_hang_is_seen_through_the_monitor_and_is_not_its_finding() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = "import ctypes, os; print(os.getpid(), flush=True); ctypes.CDLL('libcuda.so.1').cuInit(0)";
    let mut command = replaying("faults-hang");
    let (mut monitor, pid) =
        start(command.args(["triage", "--report"]).arg(file.path()).args(["--", "/usr/bin/python3", "-c", script]));
    let arguments = ["--pid", &pid.to_string()];
    assert!(eventually(|| triage::json(&arguments).0 == 1));
    assert_has(&triage::json(&arguments).1["findings"][0], &json!({"kind": "hang", "thread": [70, 0, 0]}));
    assert_says(&triage::run(&arguments).1, &["Hang in hang: 127 threads"]);
    assert_says(&triage::run(&["--pid", arguments[1], "--timeout", "1"]).2, &["have no effect"]);
    kill(pid, Signal::SIGKILL).unwrap();
    monitor.wait().unwrap();
    let own: Value = serde_json::from_reader(file).unwrap();
    assert_eq!((&own["findings"], &own["process"]["snapshot"]), (&json!([]), &json!(null)));
}

#[test]
fn the_program_runs_on_and_only_its_user_is_answered() {
    let (mut monitor, pid) = start(cudap().args(["check", "--", "/usr/bin/python3", "-c", WAIT]).stdin(Stdio::piped()));
    let (status, _, errors) = triage::run(&["--pid", &pid.to_string()]);
    assert!(status == 2 && errors.contains("Its first thread is in <module> at <string>:1."), "{errors}");
    assert_says(&triage::run(&["--debug", "--pid", &pid.to_string()]).2, &["is being traced by"]);
    if nix::unistd::geteuid().is_root() {
        let engine = cudap_test_support::engine_of(monitor.id()).unwrap();
        let read = format!(
            "import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0cudap-monitor-{engine}')\n\
             try: s.send(({pid}).to_bytes(5, 'little')); print(s.recv(1))\n\
             except ConnectionError: print(b'')"
        );
        let answer = |user| {
            std::process::Command::new("/usr/bin/python3").args(["-c", &read]).uid(user).current_dir("/").output()
        };
        assert_eq!([0, 65534].map(|user| answer(user).unwrap().stdout), [&b"b'{'\n"[..], b"b''\n"]);
    }
    monitor.stdin.take().unwrap().write_all(b"0\n").unwrap();
    assert_eq!(monitor.wait().unwrap().code(), Some(2));
}

#[test]
fn a_child_that_has_not_started_cuda_is_seen_too() {
    let line = format!("/usr/bin/python3 -c '{WAIT}'; exit");
    let (mut monitor, pid) = start(cudap().args(["triage", "--", "sh", "-c", &line]).stdin(Stdio::piped()));
    assert_says(&triage::run(&["--pid", &pid.to_string()]).2, &["Its first thread is in <module> at <string>:1."]);
    assert_has(
        &triage::json(&["--pid", &pid.to_string()]).1["process"],
        &json!({"process": pid.as_raw(), "program": "python3"}),
    );
    monitor.stdin.take().unwrap().write_all(b"5\n").unwrap();
    assert_eq!(monitor.wait().unwrap().code(), Some(5));
}

#[test]
fn a_program_that_a_signal_has_stopped_stays_so() {
    let (mut monitor, pid) =
        start(cudap().args(["triage", "--", "/usr/bin/python3", "-c", WAIT]).stdin(Stdio::piped()));
    kill(pid, Signal::SIGSTOP).unwrap();
    assert!(eventually(|| triage::run(&["--pid", &pid.to_string()]).2.contains("stopped by a signal")));
    assert!(crate::wrapper_transparency::status_of(pid, "State").starts_with(['t', 'T']));
    kill(pid, Signal::SIGCONT).unwrap();
    monitor.stdin.take().unwrap().write_all(b"5\n").unwrap();
    assert_eq!(monitor.wait().unwrap().code(), Some(5));
}

#[test]
fn a_job_needs_slurm_and_a_number() {
    for (id, words) in [("17_3", "Cannot run squeue"), ("17,18", "such as 1234"), ("", "such as 1234")] {
        let output = cudap().env("PATH", "/nowhere").args(["triage", "--job", id]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_says(&String::from_utf8_lossy(&output.stderr), &[words]);
    }
}
