//! The errors and output that a program gets after a GPU fault, and after cudap has detached.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{Platform, assert_gone, at, eventually, run_to, scenarios};
use crate::triage;
use crate::wrapper_transparency::status_of;

const FILE: &str = "aftermath.cu";

scenarios! {
    both: a_launched_program_can_be_detached_at_a_gpu_stop;
    gpu: each_fault_returns_its_cuda_error, a_kernel_that_waits_for_its_faulted_copy_ends, brkpt_is_a_breakpoint,
        a_wrapped_job_gets_its_cuda_error_after_cudap_is_killed, a_detached_job_gets_its_cuda_error;
    long: an_assert_in_a_job_with_many_threads_is_reported;
}

fn twice(error: &str) -> String {
    format!("{error} {error}\n")
}

fn continue_past_fault(platform: Platform, line: &str, late: bool) -> (i64, String) {
    let mut client = platform.launch_with_keys(line, json!({"lateAttach": late}));
    client.configured();
    client.stopped("exception");
    client.go("continue");
    client.ended()
}

fn each_fault_returns_its_cuda_error(platform: Platform) {
    for (mode, error) in
        [("assert", "cudaErrorAssert"), ("trap", "cudaErrorLaunchFailure"), ("loop", "cudaErrorIllegalAddress")]
    {
        for late in [false, true] {
            assert_eq!(
                continue_past_fault(platform, &format!("aftermath {mode}"), late),
                (0, twice(error)),
                "{mode}, late: {late}"
            );
        }
    }
}

fn a_kernel_that_waits_for_its_faulted_copy_ends(platform: Platform) {
    for (mode, late) in [("align", false), ("map", true)] {
        let alone = Command::new(paths::program("tensor_copy")).arg(mode).output().unwrap().stdout;
        let (status, printed) = continue_past_fault(platform, &format!("tensor_copy {mode}"), late);
        assert_eq!((status, printed.as_bytes()), (0, &*alone), "{printed}");
    }
}

fn brkpt_is_a_breakpoint(platform: Platform) {
    for program in ["aftermath", "aftermath_lineinfo"] {
        let mut client = platform.launch(&format!("{program} brkpt"));
        client.configured();
        client.stopped("breakpoint");
        assert_eq!((client.stack(), client.coordinates()), (vec![at(FILE, "act", "brkpt")], (1, 9)));
        client.go("continue");
        assert_eq!(client.ended(), (0, twice("cudaSuccess")));
    }
}

fn a_launched_program_can_be_detached_at_a_gpu_stop(platform: Platform) {
    let out = tempfile::NamedTempFile::new().unwrap();
    let mut client = match platform {
        Platform::Gpu => Client::start(),
        Platform::Replay => Client::spawn(crate::harness::replaying("wide_grid")).initialize(),
    };
    let args = json!(["-c", "exec \"$0\" >\"$1\"", paths::program("wide_grid"), out.path()]);
    client.request("launch", json!({"program": "sh", "args": args, "sourceMap": {"/src": paths::source("")}}));
    let pid = client.pid();
    client.break_at("wide_grid.cu", &["call"]);
    client.configured();
    client.stopped("breakpoint");
    client.request("disconnect", json!({"terminateDebuggee": false}));
    assert!(client.close_and_wait().unwrap().success());
    assert_gone(pid);
    assert_eq!(std::fs::read_to_string(out).unwrap(), "cudaSuccess, 0 wrong\n");
}

fn a_wrapped_job_gets_its_cuda_error_after_cudap_is_killed(_: Platform) {
    for wrapper in [&["triage"][..], &["triage", "--no-late-attach"], &["check"]] {
        let folder = tempfile::tempdir().unwrap();
        let (file, mut command) = (folder.path().join("go"), Command::new(paths::built("cudap")));
        command.args(wrapper).env("XDG_CACHE_HOME", paths::root().join("target/cache"));
        let mut cudap = command
            .arg("--")
            .arg(paths::program("aftermath"))
            .arg("far")
            .arg(&file)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut printed = BufReader::new(cudap.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(printed.next().unwrap(), "working");
        cudap.kill().and_then(|()| cudap.wait()).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        std::fs::write(&file, "").unwrap();
        assert_eq!(printed.collect::<String>() + "\n", twice("cudaErrorIllegalAddress"), "{wrapper:?}");
    }
}

fn a_detached_job_gets_its_cuda_error(_: Platform) {
    let folder = tempfile::tempdir().unwrap();
    let (file, out) = (folder.path().join("go"), folder.path().join("out"));
    let printed = || std::fs::read_to_string(&out).unwrap_or_default();

    // The driver is set to hold a fault for the debugger, which detaches before the fault happens.
    let mut client = Client::start();
    let args = json!(["-c", "exec \"$0\" far \"$1\" >\"$2\"", paths::program("aftermath"), file, out]);
    client.request("launch", json!({"program": "sh", "args": args}));
    let pid = client.pid();
    client.break_at(FILE, &["start"]);
    client.configured();
    client.stopped("breakpoint");
    client.request("disconnect", json!({"terminateDebuggee": false}));
    assert!(client.close_and_wait().unwrap().success());
    assert_eq!(status_of(pid, "TracerPid"), "0");
    std::fs::write(&file, "").unwrap();
    assert_gone(pid);
    assert_eq!(printed(), format!("working\n{}", twice("cudaErrorIllegalAddress")));

    // One cudap is killed at a GPU stop, and a second one detaches at the fault.
    std::fs::remove_file(&file).unwrap();
    let mut command = Command::new(paths::program("aftermath"));
    let mut job = command.arg("far").arg(&file).stdout(std::fs::File::create(&out).unwrap()).spawn().unwrap();
    assert!(eventually(|| printed() == "working\n"));
    let mut client = Client::start();
    client.request("attach", json!({"processId": job.id()}));
    run_to(client, FILE, "start").server.kill().unwrap();
    assert!(eventually(|| status_of(job.id(), "TracerPid") == "0"));
    let pid = job.id().to_string();
    let watcher = std::thread::spawn(move || triage::json(&["--pid", &pid, "--timeout", "20"]));
    std::thread::sleep(std::time::Duration::from_millis(1500));
    std::fs::write(&file, "").unwrap();
    assert_eq!(watcher.join().unwrap().1["findings"][0]["line"], paths::line(FILE, "far"));
    assert_gone(job.id().into());
    assert!(job.wait().unwrap().success() && printed().matches("cudaError").count() == 2, "{}", printed());
}

#[test]
fn a_launched_program_can_print_after_a_detach() {
    let folder = tempfile::tempdir().unwrap();
    let script = "until [ -e go ]; do sleep 0.01; done; seq 100000 && seq 100000 >&2 && touch done";
    let mut client = Client::start();
    client.request("launch", json!({"program": "sh", "args": ["-c", script], "cwd": folder.path()}));
    client.configured();
    let pid = client.pid();
    let engine = status_of(pid, "PPid").parse().unwrap();
    client.request("disconnect", json!({"terminateDebuggee": false}));
    assert!(client.close_and_wait().unwrap().success());
    assert_eq!(status_of(pid, "TracerPid"), "0");
    std::fs::write(folder.path().join("go"), "").unwrap();
    [pid, engine].into_iter().for_each(assert_gone);
    assert!(folder.path().join("done").exists());
}

/// The script's imports start dozens of threads, whose ptrace stops must not interrupt waits in NVIDIA's library.
fn an_assert_in_a_job_with_many_threads_is_reported(_: Platform) {
    let script = paths::source("gpt2_loop.py");
    for _ in 0..10 {
        let (status, printed, said) = triage::run(&["--timeout", "90", "--", "python3", script.to_str().unwrap()]);
        assert!(status == 1 && printed.lines().count() == 7 && said.contains("Assertion failed in"), "{printed}{said}");
        assert!(said.contains("Traceback"), "{said}");
    }
}
