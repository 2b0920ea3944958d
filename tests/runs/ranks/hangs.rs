//! Ranks that wait for each other: `cudap triage --pid` and `--stall`.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cudap_test_support::paths;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_says, cudap, merged, placed};
use crate::findings::assert_has;
use crate::harness::{Platform, eventually, in_parallel, late_stand_in, output_in_time, replaying, scenarios};

const RANKS: &str = "../python/ranks.py";
const TORCH: &str = "late_rank.py";

scenarios! {
    both: ;
    gpu: ;
    long: a_rank_that_misses_a_collective_is_found, a_long_kernel_and_a_slow_rank_are_no_hang, nccl_stalls_are_reported,
        a_rank_starts_the_engines_that_look_at_its_gpu;
}

/// A job that stays where it is until it is let go.
struct Job {
    folder: TempDir,
    processes: Vec<Child>,
}

/// `command` with the stand-in as a driver that runs no kernel.
fn idle(mut command: Command) -> Command {
    command.envs(replaying("wide_grid").get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("LD_LIBRARY_PATH", late_stand_in()).env("STAND_IN_LOADED", "/dev/null").env("STAND_IN_IDLE", "1");
    command
}

impl Job {
    /// Starts each of `commands`, with the folder as its last argument, and waits for so many ranks.
    fn start(commands: impl FnOnce(&Path) -> Vec<Command>, ranks: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let spawn =
            |mut it: Command| it.arg(folder.path()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let job = Self { processes: commands(folder.path()).into_iter().map(spawn).collect(), folder };
        assert!(eventually(|| (0..ranks).all(|rank| !job.pid(rank).is_empty())));
        job
    }

    /// The job of the stand-ins, under no cudap.
    fn plain(case: &str) -> Self {
        Self::start(|_| vec![script(Command::new("env"), case)], 4)
    }

    fn pid(&self, rank: u32) -> String {
        std::fs::read_to_string(self.folder.path().join(rank.to_string())).unwrap_or_default()
    }

    fn launcher(&self) -> String {
        self.processes[0].id().to_string()
    }

    fn release(&self) {
        std::fs::write(self.folder.path().join("go"), "").unwrap();
    }

    /// Lets it run to its end, and gives the exit statuses, the output and the errors.
    fn finish(mut self) -> (Vec<i32>, String, String) {
        self.release();
        let _pipe = self.feed();
        let outputs: Vec<_> = self.processes.drain(..).map(|it| it.wait_with_output().unwrap()).collect();
        let text = |part: fn(&std::process::Output) -> &[u8]| {
            outputs.iter().map(|it| String::from_utf8_lossy(part(it))).collect()
        };
        (outputs.iter().map(|it| it.status.code().unwrap()).collect(), text(|it| &it.stdout), text(|it| &it.stderr))
    }

    fn feed(&self) -> std::fs::File {
        let mut pipe = std::fs::File::options().read(true).write(true).open(self.folder.path().join("pipe")).unwrap();
        pipe.write_all(b"go on").unwrap();
        pipe
    }

    #[track_caller]
    fn assert_succeeds(self, line: &str, count: usize) {
        let (statuses, output, errors) = self.finish();
        assert_eq!((statuses, output.matches(line).count()), (vec![0], count), "{output}{errors}");
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.release();
        let _pipe = self.feed();
        self.processes.iter_mut().for_each(|process| _ = process.wait());
    }
}

/// `command` with the words that start the job of the stand-ins.
fn script(command: Command, case: &str) -> Command {
    let mut command = idle(command);
    command.arg(paths::python("3.12")).arg(paths::source(RANKS)).arg(case).arg(paths::program("communication"));
    command
}

fn stalling(mut command: Command, seconds: &str, report: &Path) -> Command {
    command.args(["triage", "--stall", seconds, "--report"]).arg(report).arg("--");
    command
}

/// The exit status, the report and the text of `cudap triage`.
fn look(mut command: Command, arguments: &[&str]) -> (i32, Value, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = command.args(["triage", "--report"]).arg(file.path()).args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), serde_json::from_reader(file).expect(&text), text)
}

fn has_finding(report: &Path) -> bool {
    std::fs::read_to_string(report).is_ok_and(|text| text.contains("\"collective\""))
}

#[track_caller]
fn assert_rank_2_is_late(report: &Value, text: &str) {
    let [begin, load] = ["begin", "load"].map(|mark| paths::line(RANKS, mark));
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{text}");
    let hang = &report["findings"][0];
    assert_has(hang, &json!({"kind": "hang", "certainty": "likely", "line": begin}));
    let wanted =
        json!({"operation": "all_reduce", "group": "gloo:1", "sequence": 3, "waiting": [[0, 1]], "atLeast": false});
    assert_has(&hang["collective"], &wanted);
    let missing = hang["collective"]["missing"].as_array().unwrap();
    assert_eq!(
        (missing.len(), &missing[0]["ranks"], &missing[0]["stack"][0]["line"]),
        (1, &json!([[2, 2]]), &json!(load))
    );
    let start = format!("Hang in all_reduce at ranks.py:{begin}: ranks 0-1 have waited up to ");
    assert_says(
        text,
        &[&start, &format!("for rank 2, which is in load_batch at ranks.py:{load}"), "has begun only 2."],
    );
    assert!(!text.contains("No fault or hang"), "{text}");
}

#[test]
fn any_process_of_the_job_leads_to_the_hang() {
    let job = Job::plain("late");
    let [waiting, missing, launcher] = [job.pid(0), job.pid(2), job.launcher()];
    let both = format!("{waiting},{missing}");
    // These take turns.
    in_parallel([&waiting, &missing, &launcher, &both], |pids| {
        let (status, report, text) = look(idle(cudap()), &["--stall", "0.5", "--pid", pids]);
        assert_eq!((status, &report["problems"]), (1, &json!([])), "{text}");
        assert_rank_2_is_late(&report, &text);
        assert!(report["findings"][0]["collective"]["waitedMs"].as_u64() >= Some(500));
    });
    job.assert_succeeds("is done", 4);
}

#[test]
fn ranks_in_different_collectives_are_one_finding() {
    let job = Job::plain("mismatch");
    let (_, report, text) = look(idle(cudap()), &["--stall", "0.3", "--pid", &job.pid(1)]);
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{text}");
    assert_says(&text, &["all_reduce", "broadcast", " instead"]);
}

#[test]
fn a_rank_that_a_signal_has_stopped_is_named_and_stays_so() {
    let job = Job::plain("late");
    let stopped = Pid::from_raw(job.pid(2).parse().unwrap());
    let is_stopped = || crate::wrapper_transparency::status_of(stopped, "State").starts_with('T');
    kill(stopped, Signal::SIGSTOP).unwrap();
    eventually(is_stopped);
    let (text, has_stayed) = (look(idle(cudap()), &["--stall", "0.3", "--pid", &job.pid(0)]).2, eventually(is_stopped));
    kill(stopped, Signal::SIGCONT).unwrap();
    assert!(has_stayed && text.contains("rank 2, which is stopped by a signal, in load_batch"), "{text}");
    job.assert_succeeds("is done", 4);
}

#[test]
fn a_job_that_is_nearly_always_in_a_collective_does_not_hang() {
    for case in ["uneven", "mpi_uneven"] {
        let job = Job::plain(case);
        let (status, _, text) = look(idle(cudap()), &["--pid", &job.pid(0)]);
        assert!(status == 0 && text.contains("No fault or hang"), "{text}");
        job.assert_succeeds("is done", 4);
    }
}

#[test]
fn an_open_receive_is_no_hang_and_keeps_the_debugger_away() {
    let job = Job::plain("receive");
    let (status, report, text) = look(idle(cudap()), &["--stall", "0.3", "--pid", &job.pid(0)]);
    assert_eq!((status, &report["findings"]), (2, &json!([])), "{text}");
    assert_says(&text, &["this GPU was not checked"]);
    job.assert_succeeds("is done", 4);
}

#[test]
fn a_wait_with_no_record_is_timed() {
    let job = Job::plain("mpi");
    for rank in [0, 2] {
        let (status, report, text) = look(idle(cudap()), &["--stall", "0.3", "--pid", &job.pid(rank)]);
        assert_eq!((status, &report["findings"][0]["line"]), (1, &json!(paths::line(RANKS, "reduce"))), "{text}");
        assert_says(
            &text,
            &["Hang in MPI_Allreduce", "ranks 0-1, 3 have waited at least", "rank 2, which is in load_batch"],
        );
    }
    job.assert_succeeds("is done", 4);
}

#[test]
fn two_cudaps_take_turns_at_a_rank_that_they_have_in_common() {
    let [first, second] = [Job::plain("mpi"), Job::plain("mpi")];
    let (common, both) = (second.pid(0), format!("{},{}", first.pid(0), second.pid(0)));
    std::thread::scope(|threads| {
        let timing = threads.spawn(|| look(idle(cudap()), &["--stall", "3", "--pid", &common]));
        let rank = Pid::from_raw(common.parse().unwrap());
        let is_traced = || crate::wrapper_transparency::status_of(rank, "TracerPid") != "0";
        assert!(eventually(|| is_traced() || timing.is_finished()));
        let (_, _, text) = look(idle(cudap()), &["--stall", "0.1", "--timeout", "0.1", "--pid", &both]);
        assert!(text.contains("Hang in MPI_Allreduce") && !text.contains("being traced"), "{text}");
        assert_eq!(timing.join().unwrap().0, 1);
    });
    [first, second].into_iter().for_each(|job| job.assert_succeeds("is done", 4));
}

#[test]
fn a_signal_ends_the_timing_of_a_wait() {
    let job = Job::plain("mpi");
    let arguments = ["triage", "--stall", "1h", "--pid", &job.pid(0)];
    let triage = idle(cudap()).args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let rank = Pid::from_raw(job.pid(0).parse().unwrap());
    assert!(eventually(|| crate::wrapper_transparency::status_of(rank, "TracerPid") != "0"));
    kill(Pid::from_raw(triage.id() as i32), Signal::SIGINT).unwrap();
    let output = triage.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(&String::from_utf8_lossy(&output.stderr), &["was interrupted"]);
    job.assert_succeeds("is done", 4);
}

/// The command for a node's part of `cudap triage --job`, and a job for it to find.
fn on_node(case: &str, stall: &str) -> (Command, Job) {
    static JOBS: AtomicU32 = AtomicU32::new(0);
    let id = format!("{}{}", std::process::id(), JOBS.fetch_add(1, Relaxed));
    let (mut node, mut ranks) = (idle(cudap()), script(Command::new("env"), case));
    node.args(["job-node", &id, "--stall", stall]).env("SLURM_JOB_ID", &id).env("SLURM_STEP_ID", "1");
    node.stdout(Stdio::piped());
    ranks.env("SLURM_JOB_ID", &id).env("SLURM_STEP_ID", "0");
    (node, Job::start(|_| vec![ranks], 4))
}

#[test]
fn ranks_outlive_a_kill_of_all_that_the_step_of_a_triage_has_started() {
    let (mut node, job) = on_node("mpi", "1h");
    let mut step = node.spawn().unwrap();
    let tracers = || (0..4).map(|rank| crate::wrapper_transparency::status_of(job.pid(rank), "TracerPid"));
    let is_engine =
        |id| std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|it| it.starts_with(b"cuda-dap-engine"));
    // Once all ranks have been read, one stays traced for the trap that times its wait.
    let stays_traced = || {
        (0..20).all(|_| {
            tracers().any(is_engine).then(|| std::thread::sleep(std::time::Duration::from_millis(10))).is_some()
        })
    };
    assert!(eventually(stays_traced));
    assert_eq!(cudap_test_support::engine_of(step.id()), None);
    step.kill().and_then(|()| step.wait()).unwrap();
    assert!(eventually(|| tracers().all(|id| id == "0")));
    job.assert_succeeds("is done", 4);
}

/// The end of that rank's step would kill the engine, with its trap in a rank of the other step.
#[test]
fn no_rank_starts_the_engine_on_a_node_with_two_steps() {
    let (mut node, first) = on_node("mpi", "1h");
    let mut ranks = script(Command::new("env"), "mpi");
    ranks.env("SLURM_JOB_ID", node.get_args().nth(1).unwrap()).env("SLURM_STEP_ID", "2");
    let second = Job::start(|_| vec![ranks], 4);
    let step = node.spawn().unwrap();
    let is_own = eventually(|| cudap_test_support::engine_of(step.id()).is_some());
    kill(Pid::from_raw(step.id() as i32), Signal::SIGTERM).unwrap();
    output_in_time(step);
    assert!(is_own);
    [first, second].into_iter().for_each(|job| job.assert_succeeds("is done", 4));
}

#[test]
fn ranks_that_have_started_the_engines_of_a_triage_are_all_looked_at() {
    let (mut node, job) = on_node("mpi", "0.3");
    let output = output_in_time(node.args(["--", "--timeout=0.1"]).spawn().unwrap());
    let messages = String::from_utf8(output.stdout).unwrap();
    let reports =
        messages.split_terminator("\n\n").map(|it| serde_json::from_str::<Value>(&it.replace('\n', "")).unwrap());
    let seen = Vec::from_iter(reports.map(|report| json!([report["process"]["rank"], report["problems"]])));
    assert_eq!(json!(seen), json!([[0, []], [1, []], [2, []], [3, []], [null, null]]));
    job.assert_succeeds("is done", 4);
}

fn a_rank_starts_the_engines_that_look_at_its_gpu(_: Platform) {
    let id = std::process::id().to_string();
    let in_step = |mut command: Command, step| {
        command.env("SLURM_JOB_ID", &id).env("SLURM_STEP_ID", step).stdout(Stdio::piped());
        command
    };
    let mut rank = placed(in_step(Command::new(paths::program("faults")), "0"), 0, 1).arg("hang").spawn().unwrap();
    let output = |command: &mut Command| String::from_utf8(output_in_time(command.spawn().unwrap()).stdout).unwrap();
    let look = || output(in_step(cudap(), "1").args(["job-node", &id])).replace('\n', "");
    let is_found = eventually(|| look().contains("Hang in hang: 127 threads"));
    let prompt =
        ["debug", "--job", &id, "--rank=0", "--batch", "-ex", "cuda block 2 thread 70", "-ex", "set var *flag = 1"];
    let answers = output(in_step(cudap(), "2").args(prompt).arg(format!("--rank-pid={}", rank.id())));
    let has_ended = eventually(|| rank.try_wait().unwrap().is_some());
    let status = rank.kill().and_then(|()| rank.wait()).unwrap();
    assert!(is_found && has_ended && status.success(), "{is_found} {status} {answers}");
}

/// A rank does that as it sets NCCL up. The driver's thread needs the loader's lock for an attach.
#[test]
fn a_process_that_is_loading_libraries_can_be_attached_to() {
    let script = "import ctypes, _ctypes, os, threading, time\n\
        ctypes.CDLL('libcuda.so.1').cuInit(0)\n\
        def load():\n    while True: _ctypes.dlclose(ctypes.CDLL('libBrokenLocale.so.1')._handle)\n\
        threading.Thread(target=load).start(); print(os.getpid(), flush=True); time.sleep(600)";
    let (mut program, pid) = super::start(idle(Command::new(paths::python("3.12"))).args(["-c", script]));
    let failure = (0..8).map(|_| look(idle(cudap()), &["--pid", &pid.to_string()])).find(|(status, ..)| *status != 0);
    program.kill().and_then(|()| program.wait()).unwrap();
    assert_eq!(failure.map(|(.., text)| text), None);
}

#[test]
fn a_stall_is_reported_while_the_job_runs_on() {
    let job = Job::start(|folder| vec![script(stalling(cudap(), "1", &folder.join("report")), "late")], 4);
    let file = job.folder.path().join("report");
    assert!(eventually(|| has_finding(&file)));
    let (status, report, text) = look(idle(cudap()), &["--pid", &job.pid(2)]);
    assert_eq!(status, 1);
    assert_rank_2_is_late(&report, &text);
    let report = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let (statuses, output, errors) = job.finish();
    assert_eq!(
        (statuses, output.matches("is done").count(), errors.matches("Hang in").count()),
        (vec![1], 4, 1),
        "{errors}"
    );
    assert_rank_2_is_late(&report, &errors);
}

#[test]
fn a_healthy_job_has_no_stall() {
    for case in ["uneven", "mpi_uneven"] {
        let job = Job::start(|folder| vec![script(stalling(cudap(), "1", &folder.join("report")), case)], 4);
        std::thread::sleep(std::time::Duration::from_secs(3));
        job.assert_succeeds("is done", 4);
    }
}

#[test]
fn the_merged_report_has_the_rank_of_another_machine() {
    let reports = tempfile::tempdir().unwrap();
    // With different names for their job, the ranks do not look for each other.
    let rank = |rank| script(stalling(placed(cudap(), rank, 4), "0.5", reports.path()), "late");
    let apart = |(number, mut command): (u32, Command)| {
        command.env("MASTER_PORT", number.to_string());
        command
    };
    let job = Job::start(|_| (0..4).map(|number| apart((number, rank(number)))).collect(), 4);
    let files = || super::files(reports.path()).into_iter().filter(|it| it.extension().is_some_and(|it| it == "json"));
    let has_place = |file: std::path::PathBuf| std::fs::read_to_string(file).is_ok_and(|it| it.contains("load_batch"));
    assert!(eventually(
        || files().filter(|it| has_finding(it)).count() == 2 && files().filter(|it| has_place(it.clone())).count() == 2
    ));
    let (statuses, _, errors) = job.finish();
    assert_eq!(statuses, [1, 1, 0, 0], "{errors}");
    assert_says(&errors, &["rank 0 has waited", "Not seen: ranks 1-2,"]);
    for file in files() {
        let mut report: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        report["process"]["job"] = json!("17");
        std::fs::write(file, report.to_string()).unwrap();
    }
    let (status, report, text) = merged(reports.path(), &[]);
    assert_eq!(status, 1);
    assert_rank_2_is_late(&report, &text);
}

#[test]
fn the_signal_that_ends_a_job_finds_the_hang_too() {
    let mut command = cudap();
    command.args(["triage", "--json", "--"]);
    let mut job = Job::start(|_| vec![script(command, "late")], 4);
    // That takes until the wait is overdue.
    assert_eq!(look(idle(cudap()), &["--pid", &job.pid(0)]).0, 1);
    kill(Pid::from_raw(job.launcher().parse().unwrap()), Signal::SIGTERM).unwrap();
    assert!(eventually(|| job.processes[0].try_wait().unwrap().is_some()));
    job.release();
    let _pipe = job.feed();
    let output = job.processes.remove(0).wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&report["findings"][0]["collective"], &json!({"waiting": [[0, 1]]}));
}

#[test]
fn a_kernel_that_hangs_is_reported_and_left_running() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = stalling(replaying("faults-hang"), "0.3", file.path());
    let mut monitor = command.arg(paths::program("faults")).arg("hang").stderr(Stdio::null()).spawn().unwrap();
    let read = || serde_json::from_slice::<Value>(&std::fs::read(file.path()).unwrap()).unwrap_or_default();
    eventually(|| read()["findings"][0]["kind"] == "hang");
    let (report, is_running) = (read(), monitor.try_wait().unwrap().is_none());
    kill(Pid::from_raw(report["process"]["process"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    assert_has(&report["findings"][0], &json!({"thread": [70, 0, 0], "certainty": "exact"}));
    assert!(report["unfinished"] == true && is_running);
    assert_eq!(monitor.wait().unwrap().code(), Some(1));
}

fn torch(mut command: Command, backend: &str, case: &str) -> Command {
    command.arg("python3").arg(paths::source(TORCH)).args([backend, case]);
    command
}

fn a_rank_that_misses_a_collective_is_found(_: Platform) {
    let [reduce, receive] = ["reduce", "receive"].map(|mark| paths::line(TORCH, mark));
    let cases = [
        ("nccl", "late", reduce),
        ("gloo", "late", reduce),
        ("nccl", "flood", reduce),
        ("nccl", "first", reduce),
        ("nccl", "receive", receive),
    ];
    in_parallel(cases, |(backend, case, line)| {
        let job = Job::start(|_| vec![torch(Command::new("env"), backend, case)], 2);
        std::thread::sleep(std::time::Duration::from_millis(500));
        let (status, report, text) = look(cudap(), &["--stall", "1", "--pid", &job.pid(0)]);
        assert_eq!((status, &report["findings"][0]["line"]), (1, &json!(line)), "{backend} {case}: {text}");
        assert_says(&text, &["rank 0 has waited", "for rank 1, which is in load_batch"]);
        job.assert_succeeds("has 32.0", 2);
    });
}

fn a_long_kernel_and_a_slow_rank_are_no_hang(_: Platform) {
    for case in ["kernel", "uneven"] {
        let job = Job::start(|_| vec![torch(Command::new("env"), "nccl", case)], 2);
        let (status, _, text) = look(cudap(), &["--pid", &job.pid(0)]);
        assert_eq!(status, 0, "{case}: {text}");
        job.assert_succeeds("has 32.0", 2);
    }
}

fn nccl_stalls_are_reported(_: Platform) {
    let cases = ["late", "flood"];
    in_parallel(cases, |case| {
        let job = Job::start(|folder| vec![torch(stalling(cudap(), "2", &folder.join("report")), "nccl", case)], 2);
        // On a busy machine, setting NCCL up is a stall too.
        let report = || std::fs::read_to_string(job.folder.path().join("report")).unwrap_or_default();
        assert!(eventually(|| report().contains("which is in load_batch")));
        let (statuses, output, errors) = job.finish();
        assert_eq!((statuses, output.matches("has 32.0").count()), (vec![1], 2), "{errors}");
        assert_says(&errors, &["rank 0 has waited", "for rank 1, which is in load_batch"]);
    });
}
