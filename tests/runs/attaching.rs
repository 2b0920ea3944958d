//! Attaching to a running program, and detaching from it.

use std::fs::Permissions;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::data_breakpoints::watch;
use crate::harness::{Platform, assert_gone, at, eventually, run_to, scenarios};
use crate::host_values::TOUR;
use crate::triage;
use crate::wrapper_transparency::status_of;

const WHOLE: &str = "whole.cu";

scenarios! {
    both: ;
    gpu: a_hang_is_explained;
    long: twenty_attaches_do_not_change_a_jobs_results;
}

pub fn signal(name: &str, pid: u64) {
    assert!(Command::new("kill").args([name, &pid.to_string()]).status().unwrap().success());
}

/// A fixture that works until a file appears, and then prints whether all of its results were correct.
pub struct Job {
    pub process: Child,
    output: BufReader<ChildStdout>,
    folder: tempfile::TempDir,
}

impl Job {
    fn spawn(program: &str, mode: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(paths::program(program));
        let mut process = command.arg(mode).arg(folder.path().join("end")).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process, folder }
    }

    pub fn start(program: &str, mode: &str) -> Self {
        let (mut job, mut line) = (Self::spawn(program, mode), String::new());
        job.output.read_line(&mut line).unwrap();
        assert_eq!(line, "working\n");
        job
    }

    pub fn attach(&self) -> Client {
        let mut client = Client::start();
        client.request("attach", json!({"processId": self.process.id().to_string()}));
        client
    }

    #[track_caller]
    pub fn finish(mut self) {
        std::fs::write(self.folder.path().join("end"), "").unwrap();
        assert_gone(self.process.id().into());
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        assert_eq!((self.process.wait().unwrap().code(), &*rest), (Some(0), "right\n"));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn the_program_keeps_running_however_cudap_exits() {
    let job = Job::start("tour", "work");
    for way in
        ["disconnect", "hang up", "-TERM", "-INT", "-HUP", "-USR1", "-XCPU", "-KILL"].repeat(2).into_iter().enumerate()
    {
        let mut client = run_to(job.attach(), TOUR, "square");
        assert!(client.console_output().contains("has not started CUDA") && client.threads().len() == 5);
        watch(&mut client, &[("n", "write", Some("false"))]);
        if way.0 % 2 == 1 {
            let never = json!([{"line": paths::line(TOUR, "square"), "condition": "n < 0"}]);
            client.request("setBreakpoints", json!({"source": {"path": paths::source(TOUR)}, "breakpoints": never}));
            client.go("continue");
        }
        match way.1 {
            "disconnect" => drop(client.request("disconnect", json!({}))),
            "hang up" => {}
            name => signal(name, client.server.id().into()),
        }
        assert_eq!(client.close_and_wait().unwrap().success(), way.1 != "-KILL", "{way:?}");
        assert!(eventually(|| status_of(job.process.id(), "TracerPid") == "0"));
    }
    job.finish();
}

#[test]
fn an_attached_program_can_stop_on_entry_and_be_terminated() {
    let job = Job::start("tour", "work");
    // It may still be printing, and then waits for a thread in `futex`, which is system call 202.
    while !std::fs::read_to_string(format!("/proc/{}/syscall", job.process.id())).unwrap().starts_with("202 ") {
        std::thread::yield_now();
    }
    signal("-STOP", job.process.id().into());
    let mut client = Client::start();
    client.request("attach", json!({"pid": job.process.id(), "stopOnEntry": true}));
    client.configured();
    client.stopped("pause");
    assert!(client.stack().contains(&at(TOUR, "work", "join")));
    assert!(client.request_error("restart", json!({})).contains("attach anew"));
    client.request("disconnect", json!({"terminateDebuggee": true}));
    assert_gone(job.process.id().into());
}

#[test]
fn a_failed_attach_reports_its_cause() {
    let (job, mut client) = (Job::start("tour", "work"), Client::start());
    let (pid, holder) = (job.process.id(), job.attach());
    let mut threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|it| it.unwrap().file_name());
    let thread = threads.find(|name| *name != *pid.to_string()).unwrap().into_string().unwrap();
    let mut dead = Command::new("true").spawn().unwrap();
    assert_gone(dead.id().into());
    for (id, cause) in [
        (json!(pid), "being traced by process".into()),
        (json!(thread), format!("a thread of process {pid}")),
        (json!(dead.id()), "There is no process".into()),
        (json!(client.server.id()), "this cudap itself".into()),
        (json!("${command:pickProcess}"), "the number of a process".into()),
        (json!(0), "the number of a process".into()),
        (json!(null), "Set `processId`".into()),
    ] {
        let message = client.request_error("attach", json!({"processId": id}));
        assert!(message.contains(&cause), "{message}");
    }
    dead.wait().unwrap();
    drop(holder);
    let (status, _, errors) = triage::run(&["--pid", &pid.to_string()]);
    assert!(
        status == 2 && errors.contains("has not started CUDA") && errors.contains("in work at tour.cpp"),
        "{errors}"
    );
    job.finish();
}

#[test]
fn a_program_whose_file_was_replaced_keeps_its_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("tour");
    assert!(Command::new("cp").arg(paths::program("tour")).arg(&copy).status().unwrap().success());
    let job = Job::start(copy.to_str().unwrap(), "work");
    std::fs::remove_file(&copy).and_then(|()| std::fs::write(&copy, "another")).unwrap();
    assert_eq!(run_to(job.attach(), TOUR, "square").stack()[0], at(TOUR, "square", "square"));
    job.finish();
}

#[test]
fn triage_leaves_a_stopped_job_stopped() {
    let job = Job::start("tour", "work");
    let pid = job.process.id();
    let await_stop = || {
        let is_stopped = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
        assert!((0..3000).any(|_| is_stopped() || (std::thread::sleep(std::time::Duration::from_millis(5)), false).1));
    };
    signal("-STOP", pid.into());
    await_stop();
    triage::run(&["--pid", &pid.to_string()]);
    await_stop();
    signal("-CONT", pid.into());
    job.finish();
}

/// Only root can start another user's process. Other users get the same error from a program whose file they may not
/// read.
#[test]
fn a_ptrace_permission_error_suggests_a_fix() {
    let folder = tempfile::tempdir().unwrap();
    let allow = |path: &Path, mode| std::fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    let (cudap, sleep) = (folder.path().join("cudap"), folder.path().join("sleep"));
    assert!(
        Command::new("cp").arg(paths::built("cudap")).arg("/bin/sleep").arg(folder.path()).status().unwrap().success()
    );
    allow(folder.path(), 0o755);
    allow(&sleep, 0o111);
    let (mut program, mut command) = (Command::new(&sleep).arg("60").spawn().unwrap(), Command::new(cudap));
    let is_root = sleep.metadata().unwrap().uid() == 0;
    if is_root {
        command.uid(65534);
    }
    let output = command.args(["triage", "--pid", &program.id().to_string()]).output().unwrap();
    program.kill().and_then(|()| program.wait()).unwrap();
    let (said, cure) =
        (String::from_utf8_lossy(&output.stderr), if is_root { "as that user, or as root" } else { "root" });
    assert!(output.status.code() == Some(2) && said.contains(cure), "{said}");
}

fn a_hang_is_explained(_: Platform) {
    let job = Job::spawn("faults", "hang");
    let pid = job.process.id().to_string();
    let (status, report) = (0..20)
        .map(|_| (std::thread::sleep(std::time::Duration::from_secs(2)), triage::json(&["--pid", &pid])).1)
        .find(|(status, _)| *status == 1)
        .unwrap();
    let finding = &report["findings"][0];
    assert_eq!(
        (status, &finding["block"][0], &finding["thread"][0], &finding["line"]),
        (1, &json!(2), &json!(70), &json!(paths::line("faults.cu", "spin"))),
        "{report}"
    );
    let mut client = job.attach();
    client.configured();
    client.go("pause");
    client.stopped("pause");
    assert!(client.console("cuda why").contains("thread 70"));
    let main = client.request("stackTrace", json!({"threadId": job.process.id()}))["stackFrames"].to_string();
    assert!(main.contains("cudaDeviceSynchronize") && main.contains("\"main\""), "{main}");
    client.console("cuda block 2 thread 70");
    client.console("*flag = 1");
    client.request("disconnect", json!({}));
    assert_gone(job.process.id().into());
}

fn twenty_attaches_do_not_change_a_jobs_results(_: Platform) {
    let job = Job::start("whole", "job");
    let began = std::time::Instant::now();
    for visit in 0..20 {
        println!("visit {visit} after {:.1?}", began.elapsed());
        if visit % 4 == 3 {
            let (status, out, errors) = triage::run(&["--pid", &job.process.id().to_string()]);
            assert!(status == 0 && out.contains("It runs on."), "{out}{errors}");
            continue;
        }
        let mut client = run_to(job.attach(), WHOLE, if visit % 4 == 2 { "round" } else { "count" });
        assert!(client.value(0, "sums[31]").parse::<u64>().unwrap().is_multiple_of(31));
        match visit % 8 {
            1 => signal("-TERM", client.server.id().into()),
            _ => drop(client.request("disconnect", json!({}))),
        }
        assert!(client.close_and_wait().unwrap().success());
        assert_eq!(client.output(&["important"]), "");
    }
    job.finish();
}
