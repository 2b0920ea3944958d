//! CUDA calls that fail.

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::harness::{Platform, at, scenarios};

const CALLS: &str = "calls.cu";

scenarios! {
    both: a_failure_that_a_library_handles_is_not_a_finding;
    gpu: each_failure_is_reported_with_its_line_and_cause, a_failure_can_stop_the_program, a_failure_can_be_hidden;
}

fn each_failure_is_reported_with_its_line_and_cause(platform: Platform) {
    let by_driver = [
        ("memory", "cudaMalloc failed", "cudaErrorMemoryAllocation"),
        ("block", "A kernel launch failed", "1024"),
        ("depth", "A kernel launch failed", "64"),
        ("grid", "A kernel launch failed", "65535"),
        ("shared", "A kernel launch failed", "100000"),
        ("bounds", "A kernel launch failed", "128"),
    ];
    let by_runtime = [
        ("copy", "cudaMemcpy failed", "cudaErrorInvalidMemcpyDirection"),
        ("device", "cudaSetDevice failed", "cudaErrorInvalidDevice"),
    ];
    for (late, expected) in [(true, by_driver.to_vec()), (false, [&by_driver[..], &by_runtime].concat())] {
        let modes: Vec<_> = expected.iter().map(|(mode, ..)| *mode).collect();
        let mut client =
            platform.launch_with_keys(&format!("calls poll {} memory", modes.join(" ")), json!({"lateAttach": late}));
        client.configured();
        assert_eq!(client.ended().0, 0);
        let remarks = client.console_output();
        println!("{remarks}");
        assert_eq!(remarks.lines().count(), expected.len());
        for (line, (mark, what, why)) in remarks.lines().zip(expected) {
            let start = format!("{what} in main at calls.cu:{} with cudaError", paths::line(CALLS, mark));
            assert!(line.starts_with(&start) && line.contains(why), "{line}");
        }
    }
}

fn a_failure_can_stop_the_program(platform: Platform) {
    for (keys, filters) in [(json!({"onAPIError": "stop"}), json!([])), (json!({}), json!(["api-error"]))] {
        let mut client = platform.launch_with_keys("calls poll copy block", keys);
        client.request("setExceptionBreakpoints", json!({"filters": filters}));
        client.configured();
        for mark in ["copy", "block"] {
            client.stopped("exception");
            assert_eq!(client.stack(), [at(CALLS, "main", mark)]);
            assert_eq!(client.request("exceptionInfo", json!({"threadId": client.thread}))["exceptionId"], "api-error");
            client.go("continue");
        }
        let (status, printed) = client.ended();
        assert!(
            status == 0 && printed.starts_with("cudaSuccess\ncudaErrorInvalidMemcpyDirection\ncudaErrorInvalid"),
            "{printed}"
        );
    }
}

fn a_failure_can_be_hidden(platform: Platform) {
    let mut client =
        platform.launch_with_keys("calls memory block", json!({"onAPIError": "hide", "lateAttach": false}));
    client.configured();
    assert_eq!((client.ended().0, client.console_output()), (0, "".into()));
}

#[test]
fn an_invalid_on_api_error_setting_is_rejected() {
    let keys = json!({"program": "/bin/true", "onAPIError": "break"});
    assert!(Client::start().request_error("launch", keys).contains(r#""stop", "report" or "hide""#));
}

fn a_failure_that_a_library_handles_is_not_a_finding(platform: Platform) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("site-packages")).unwrap();
    let script = "import ctypes, sys; ctypes.CDLL('libcuda.so.1').cuInit(0); sys.exit(ctypes.CDLL(sys.argv[1]).probe(int(sys.argv[2])) and 3)";
    let run = |name: &str, passes_on: &str| {
        let library = folder.path().join(name);
        std::fs::copy(paths::program("probing.so"), &library).unwrap();
        let mut command = crate::memcheck_host::cudap(platform);
        command.args(["triage", "--", "/usr/bin/python3", "-c", script]).arg(library).arg(passes_on);
        let ran = command.output().unwrap();
        (ran.status.code().unwrap(), String::from_utf8(ran.stderr).unwrap())
    };
    for (name, passes_on, status, words) in [
        ("libnccl.so.2", "0", 0, "No fault"),
        ("libnccl.so.2", "1", 1, "cuFuncGetAttribute failed in <module> at <string>:1"),
        ("site-packages/libpool.so", "0", 0, "No fault"),
        ("site-packages/libpool.so", "1", 3, "may have dealt with that: cuFuncGetAttribute failed"),
        ("libown.so", "0", 1, "<module> at <string>:1, through probe"),
    ] {
        let ran = run(name, passes_on);
        assert!(ran.0 == status && ran.1.contains(words), "{name} {passes_on}: {ran:?}");
    }
}
