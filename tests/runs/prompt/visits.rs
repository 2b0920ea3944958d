//! A prompt on a process that runs under `cudap triage` or `cudap check`, and one whose engine the process starts.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use cudap_test_support::pty::{PROMPT, Pty};
use cudap_test_support::{engine_of, paths};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::kernels::on_fixture;
use super::leaving::kill_group;
use super::{converse, debug, run, text};
use crate::attach_on_demand::signal_thread;
use crate::attaching::{Job, signal};
use crate::findings::assert_has;
use crate::harness::{Platform, eventually, lines_in_time, output_in_time, scenarios};
use crate::late_attach::replaying_with_late_attach;
use crate::triage;
use crate::wrapper_transparency::status_of;

scenarios! {
    both: a_kernel_is_stepped_and_then_runs_to_its_end, a_fault_is_shown_and_reported;
    gpu: ;
}

/// A shell's command that prints its id, and becomes the program in its arguments once it has read a line.
const HELD: &str = "echo $$; read line; exec \"$@\"";
/// The same at once, and in a child.
const DIRECT: &str = "echo $$; exec \"$@\"";
const IN_CHILD: &str = "sh -c 'echo $$; exec \"$@\"' sh \"$@\"; exit $?";

/// A program under a cudap that writes a report.
struct Monitored {
    cudap: Child,
    output: Box<dyn Iterator<Item = String>>,
    pid: String,
    folder: tempfile::TempDir,
}

fn cudap(words: &[&str]) -> Command {
    let mut command = Command::new(paths::built("cudap"));
    command.args(words);
    command
}

impl Monitored {
    /// `line` is a fixture's command line, which runs in the folder.
    fn start(mut cudap: Command, script: &str, line: &str) -> Self {
        let (folder, mut words) = (tempfile::tempdir().unwrap(), line.split(' '));
        cudap.current_dir(&folder).args(["--report", "report", "--", "sh", "-c", script, "sh"]);
        cudap.arg(paths::program(words.next().unwrap())).args(words);
        let mut cudap = cudap.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = Box::new(lines_in_time(cudap.stdout.take().unwrap()));
        let mut run = Self { cudap, output, pid: String::new(), folder };
        run.pid = run.line();
        run
    }

    fn working(words: &[&str], script: &str) -> Self {
        let mut run = Self::start(cudap(words), script, "tour work end");
        assert_eq!(run.line(), "working");
        run
    }

    fn line(&mut self) -> String {
        self.output.next().unwrap()
    }

    fn visitor(&self) -> Command {
        debug(&[&"--pid", &self.pid, &format!("--source-map=/src={}", paths::source("").display())])
    }

    fn release(&mut self) {
        self.cudap.stdin.take().unwrap().write_all(b"\n").unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn has_ended_in_time(&mut self) -> bool {
        eventually(|| self.cudap.try_wait().unwrap().is_some())
    }

    /// Gives cudap's status, the rest of the output, and the report.
    fn wait(mut self) -> (ExitStatus, String, Value) {
        assert!(self.has_ended_in_time());
        let (status, rest) = (self.cudap.wait().unwrap(), self.output.by_ref().map(|line| line + "\n").collect());
        (status, rest, serde_json::from_slice(&std::fs::read(self.path("report")).unwrap()).unwrap())
    }

    /// The same for one that is working, with the parts of the report that are the same in each run.
    fn finish(self) -> (ExitStatus, String, [Value; 4]) {
        std::fs::write(self.path("end"), "").unwrap();
        let (status, rest, report) = self.wait();
        (status, rest, ["findings", "problems", "remarks", "children"].map(|part| report[part].clone()))
    }
}

impl Drop for Monitored {
    fn drop(&mut self) {
        if self.cudap.try_wait().unwrap().is_none() {
            _ = Command::new("kill").args(["-KILL", &self.pid]).status();
            _ = self.has_ended_in_time() || self.cudap.kill().and_then(|()| self.cudap.wait()).is_ok();
        }
    }
}

#[test]
fn the_run_is_the_same_however_a_visit_ends() {
    for (command, script) in [("triage", DIRECT), ("check", IN_CHILD)] {
        let monitored = Monitored::working(&[command], script);
        for (way, last) in [
            (Err("detach\r"), None),
            (Ok(Signal::SIGKILL), None),
            (Ok(Signal::SIGKILL), Some("continue")),
            (Ok(Signal::SIGHUP), Some("until 226")),
        ] {
            let mut pty = Pty::at_prompt(monitored.visitor());
            assert!(pty.ask("break square").starts_with("Breakpoint 1 "));
            assert!(pty.ask("continue").contains("// @square"));
            assert_eq!(pty.ask("print n * n >= n"), "$1 = true\n");
            pty.ask("condition 1 n < 0");
            pty.ask("thread 1");
            last.into_iter().for_each(|line| pty.enter(line));
            match way {
                Ok(signal) => kill_group(&pty, signal),
                Err(keys) => pty.press(keys),
            }
            assert_eq!(pty.wait().success(), way.is_err(), "{way:?}");
            let look = || run(monitored.visitor().args(["--batch", "-ex", "info breakpoints"]), "");
            assert!(eventually(|| text(&look().stdout).contains("no breakpoints")), "{:?}", look());
        }
        let (visited, alone) = (monitored.finish(), Monitored::working(&[command], script).finish());
        assert_eq!((&visited, &*visited.1), (&alone, "right\n"));
    }
}

#[test]
fn the_prompt_works_as_it_does_on_any_process() {
    let monitored = Monitored::working(&["triage"], DIRECT);
    let (mut visitor, folder) = (monitored.visitor(), tempfile::tempdir().unwrap());
    visitor.arg("--break-on-launch").current_dir(&folder);
    let mut pty = Pty::start(visitor);
    assert!(pty.expect(PROMPT).contains("`--break-on-launch` has no effect"));
    assert!(pty.ask("tbreak squar\t").contains("tour.cpp:"));
    pty.ask("continue");
    let saved = pty.ask("cuda save n@1 n.npy");
    assert!(folder.path().join("n.npy").exists(), "{saved}");
    assert!(pty.ask("next").contains("@square_return") && !pty.ask("").contains("@square_return"));
    pty.enter("continue");
    assert!(eventually(|| !status_of(&monitored.pid, "State").starts_with('t')));
    pty.press("\x03");
    assert!(pty.expect(PROMPT).contains("Paused"));
    assert!(pty.ask("run").contains("cannot start it again"));

    let second = run(&mut monitored.visitor(), "");
    assert!(second.status.code() == Some(2) && text(&second.stderr).contains("a prompt on it already"), "{second:?}");
    let (status, _, errors) = triage::run(&["--pid", &monitored.pid]);
    assert!(status == 2 && errors.contains("has a prompt on it. Its first thread is in "), "{errors}");
    assert!(status_of(&monitored.pid, "State").starts_with('t'));

    pty.enter("kill");
    pty.expect("(y or n) ");
    assert!(pty.ask("y").contains("SIGKILL"));
    assert_eq!(pty.ask("bt"), "The process has ended.\n");
    pty.enter("quit 4");
    assert_eq!((pty.wait().code(), monitored.wait().0.signal()), (Some(4), Some(9)));
}

#[test]
fn a_signal_for_the_job_ends_the_visit_and_is_served() {
    for (name, number, is_for_cudap) in [("TERM", 15, true), ("TERM", 15, false), ("USR1", 10, true)] {
        let monitored = Monitored::working(&["triage"], DIRECT);
        let mut pty = Pty::at_prompt(monitored.visitor());
        pty.ask("break square");
        pty.ask("continue");
        signal(
            &format!("-{name}"),
            if is_for_cudap { monitored.cudap.id().into() } else { monitored.pid.parse().unwrap() },
        );
        pty.expect(&format!("The job has received SIG{name}"));
        assert!(pty.wait().code() == Some(2) && pty.has_first_modes());
        let (status, _, report) = monitored.wait();
        assert_eq!((status.signal(), &report["findings"]), (Some(number), &json!([])), "{report:#}");
        assert_eq!(report["process"]["snapshot"].to_string().contains("\"work\""), name == "TERM", "{report:#}");
    }
}

#[test]
fn only_what_would_have_stopped_the_run_is_a_finding() {
    for (mode, shown, kinds) in [("signal", "SIGUSR1", json!([])), ("crash", "SIGSEGV", json!(["host-signal"]))] {
        let mut monitored = Monitored::start(cudap(&["triage"]), HELD, &format!("tour {mode}"));
        let mut pty = Pty::at_prompt(monitored.visitor());
        pty.ask("catch signal");
        monitored.release();
        assert!(pty.ask("continue").contains(shown));
        pty.enter("quit");
        let (.., report) = monitored.wait();
        assert_eq!(json!(crate::memcheck_host::each(&report, "kind")), kinds, "{report:#}");
    }
}

#[test]
fn a_caught_signal_stops_no_thread_of_the_drivers() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = replaying_with_late_attach(&folder.path().join("loaded"));
    command.env("STAND_IN_IDLE", "1").env("STAND_IN_WORKER", "1").arg("triage");
    let line = crate::device_conditions::loader("cuLibraryLoadData", "jit.fatbin", "twice wait twice wait");
    let mut monitored = Monitored::start(command, DIRECT, &line);
    while !monitored.line().starts_with("wait") {}
    let mut pty = Pty::at_prompt(monitored.visitor());
    pty.ask("catch signal");
    pty.enter("continue");
    signal_thread(monitored.pid.parse().unwrap(), "cuda-EvtHandlr", nix::libc::SIGUSR2);
    assert!(pty.expect(PROMPT).contains("SIGUSR2"));
    assert!(pty.ask("bt").contains(" main "));
    pty.enter("continue");
    pty.expect("SIGUSR2");
    assert_eq!(monitored.wait().0.signal(), Some(nix::libc::SIGUSR2));
}

#[test]
fn a_run_that_has_its_own_prompt_says_so() {
    let mut command = cudap(&["triage", "--debug", "--", "sh", "-c", DIRECT, "sh"]);
    command.arg(paths::program("tour")).arg("crash");
    let mut pty = Pty::start(command);
    let pid = pty.expect("\n").trim().to_string();
    pty.expect(PROMPT);
    let second = run(&mut debug(&[&"--pid", &pid]), "");
    assert!(second.status.code() == Some(2) && text(&second.stderr).contains("a prompt on it already"), "{second:?}");
    let (status, _, errors) = triage::run(&["--pid", &pid]);
    assert!(status == 2 && errors.contains("the cudap that runs it has a prompt on it"), "{errors}");
    assert!(pty.ask("print pointer").starts_with("$1 = 0x10"));
}

fn a_kernel_is_stepped_and_then_runs_to_its_end(platform: Platform) {
    let mut monitored = Monitored::start(on_fixture(platform, "triage", "control calls"), HELD, "control calls");
    let mut pty = Pty::at_prompt(monitored.visitor());
    pty.ask(&format!("break control.cu:{}", paths::line("control.cu", "factorial")));
    monitored.release();
    assert!(pty.ask("continue").contains("Breakpoint 1 in block (0,0,0) thread (0,0,0)"));
    assert!(pty.ask("step 3").contains("factorial (n=2)"));
    pty.enter("quit");
    let (status, _, report) = monitored.wait();
    assert!(status.success() && report["remarks"].to_string().contains("No fault, hang or failed"), "{report:#}");
}

fn a_fault_is_shown_and_reported(platform: Platform) {
    let mut monitored = Monitored::start(on_fixture(platform, "triage", "faults far"), HELD, "faults far");
    let mut pty = Pty::at_prompt(monitored.visitor());
    monitored.release();
    assert!(pty.ask("continue").contains("Illegal address in write_at"));
    assert_eq!(pty.ask("print i"), "$1 = 777\n");
    pty.enter("quit");
    let (status, _, report) = monitored.wait();
    assert_eq!(status.code(), Some(1));
    assert_has(&report["findings"][0], &json!({"kind": "illegal-address", "line": paths::line("faults.cu", "write")}));
}

#[test]
fn a_condition_runs_on_the_gpu_only_during_the_visit() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = replaying_with_late_attach(&folder.path().join("loaded"));
    command.env("STAND_IN_IDLE", "1").env("STAND_IN_LAUNCHED", folder.path().join("launched")).arg("triage");
    let line = crate::device_conditions::loader("cuLibraryLoadData", "jit.fatbin", "twice wait twice wait twice");
    let mut monitored = Monitored::start(command, DIRECT, &line);
    let pid = monitored.pid.parse().unwrap();
    while !monitored.line().starts_with("wait") {}
    let mut pty = Pty::at_prompt(monitored.visitor());
    pty.ask(&format!("break jit.cu:{} if i == 5", paths::line("jit.cu", "twice")));
    signal("-USR1", pid);
    pty.enter("continue");
    while !monitored.line().starts_with("wait") {}
    pty.press("\x03");
    pty.expect(PROMPT);
    pty.enter("quit");
    assert!(pty.wait().success());
    signal("-USR1", pid);
    assert!(monitored.wait().0.success());
    let launched = std::fs::read_to_string(folder.path().join("launched")).unwrap();
    let kinds: Vec<_> = launched.lines().map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(kinds, ["original", "variant", "original"]);
}

#[test]
fn a_rank_outlives_a_kill_of_all_that_its_step_has_started() {
    let job = Job::start("tour", "work");
    let pid = job.process.id().to_string();
    let on_node = || debug(&[&"--job=1", &"--rank=0", &"--rank-pid", &pid]);
    converse(on_node(), &[("tbreak square", "Temporary breakpoint 1 *"), ("continue", "*@square")]);
    assert_eq!(run(&mut on_node(), "quit 7").status.code(), Some(7));
    for is_running in [false, true] {
        let mut pty = Pty::at_prompt(on_node());
        pty.ask("break square");
        pty.ask("continue");
        if is_running {
            pty.ask("condition 1 n < 0");
            pty.enter("continue");
        }
        assert_eq!(engine_of(pty.child.id()), None);
        kill_group(&pty, Signal::SIGKILL);
        pty.wait();
        assert!(eventually(|| status_of(&pid, "TracerPid") == "0"));
    }
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    assert!(tasks.map(|task| std::fs::read(task.unwrap().path().join("children")).unwrap()).all(|it| it.is_empty()));
    job.finish();
}

#[test]
fn a_rank_does_not_notice_that_it_has_started_the_engine() {
    let script = "import os, signal, sys\n\
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [])\n\
        signal.signal(signal.SIGCHLD, lambda *_: print('SIGCHLD'))\n\
        print(os.getpid(), flush=True); sys.stdin.read()\n\
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []) == before)";
    let (mut rank, pid) =
        crate::ranks::start(Command::new("/usr/bin/python3").args(["-c", script]).stdin(Stdio::piped()));
    let output = run(&mut debug(&[&"--job=1", &"--rank=0", &format!("--rank-pid={pid}")]), "quit 3");
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(3), ""));
    rank.stdin.take();
    assert_eq!(text(&output_in_time(rank).stdout), "True\n");
}
