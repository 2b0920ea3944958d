//! Systems with a different C library, driver version or driver installation.

use std::path::Path;
use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::device_conditions::loader;
use crate::harness::{finish, late_stand_in, launch_with, replaying, run_to, stand_in};
use crate::late_attach::replaying_with_late_attach;

const GRID: &str = "wide_grid.cu";
const DONE: &str = "cudaSuccess, 0 wrong\n";

fn replaying_with(setting: &str, value: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = replaying("wide_grid");
    command.env(setting, value);
    command
}

fn run_to_breakpoint_and_finish(command: Command) -> Client {
    let mut client = run_to(launch_with(command, "wide_grid"), GRID, "call");
    finish(&mut client, GRID, DONE);
    client
}

/// Launches `loaders` with a breakpoint in a kernel that it launches.
fn launch_loader(command: Command) -> Client {
    let mut client = launch_with(command, &loader("cuModuleLoad", "jit.fatbin", "warm twice"));
    client.break_at("jit.cu", &["twice"]);
    client.configured();
    client
}

#[test]
fn a_c_library_with_its_version_before_so_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let (maps, loaded) = (std::fs::read_to_string("/proc/self/maps").unwrap(), folder.path().join("loaded"));
    let own = maps.split_whitespace().find(|word| word.contains("/libc.so") || word.contains("/libc-")).unwrap();
    std::fs::copy(own, folder.path().join("libc-2.28.so")).unwrap();
    std::os::unix::fs::symlink("libc-2.28.so", folder.path().join("libc.so.6")).unwrap();
    let mut command = replaying_with_late_attach(&loaded);
    command.env("LD_LIBRARY_PATH", std::env::join_paths([folder.path(), late_stand_in()]).unwrap());
    let mut client = launch_loader(command);
    assert_eq!(client.ended(), (0, format!("warm, alone\ntwice, alone\n{DONE}")), "{}", client.console_output());
    assert!(String::from_utf8_lossy(&std::fs::read(&loaded).unwrap()).contains("__cudap_control_"));
}

#[test]
fn the_driver_is_found_behind_a_forwarding_library() {
    for forwarder in ["forwarder.so", "forwarder_late.so"] {
        let folder = tempfile::tempdir().unwrap();
        let copy = |from: &Path, name: &str| std::fs::copy(from, folder.path().join(name)).unwrap();
        copy(&paths::program(forwarder), "libcuda.so.1");
        copy(&stand_in().join("libcuda.so.1"), "libcuda.so.1.1");
        copy(&stand_in().join("libcuda.so.1"), "libcudadebugger.so.1");
        assert_eq!(
            run_to_breakpoint_and_finish(replaying_with("LD_LIBRARY_PATH", folder.path())).console_output(),
            "",
            "{forwarder}"
        );
    }
}

#[test]
fn a_stub_libcuda_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let stubs = paths::tools().join("cuda/targets/x86_64-linux/lib/stubs");
    std::fs::copy(stubs.join("libcuda.so"), folder.path().join("libcuda.so.1")).unwrap();
    let mut client =
        launch_with(replaying_with("LD_LIBRARY_PATH", folder.path()), &loader("cuModuleLoad", "jit.fatbin", "warm"));
    client.configured();
    assert_eq!(client.ended().0, 1);
    assert!(client.console_output().contains("is not a real NVIDIA driver"), "{}", client.console_output());
}

#[test]
fn initialisation_is_retried_while_the_driver_is_not_ready() {
    assert_eq!(run_to_breakpoint_and_finish(replaying_with("STAND_IN_FAIL", "initialize:5:1:3")).console_output(), "");
}

#[test]
fn a_program_keeps_running_if_the_late_attach_fails() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = replaying_with_late_attach(&folder.path().join("loaded"));
    command.env("STAND_IN_NO_ATTACH", "1");
    let mut client = launch_loader(command);
    assert_eq!(client.ended(), (0, "warm, alone\ntwice, alone\n0\n".into()));
    assert!(client.console_output().contains("set `lateAttach` to false"), "{}", client.console_output());
}

#[test]
fn under_mps_the_debugger_attaches_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("control"), "").unwrap();
    let mut command = replaying_with_late_attach(&folder.path().join("loaded"));
    command.env("CUDA_MPS_PIPE_DIRECTORY", folder.path());
    assert!(launch_loader(command).ended().1.starts_with("warm, attached"));
}

#[test]
fn a_display_on_another_gpu_is_only_a_warning() {
    assert!(
        run_to_breakpoint_and_finish(replaying_with("STAND_IN_FAIL", "initialize:23"))
            .console_output()
            .contains("drives a display")
    );
}

#[test]
fn every_capability_that_the_driver_may_have_is_requested() {
    let asked = tempfile::NamedTempFile::new().unwrap();
    let mut command = replaying_with("STAND_IN_ASKED", asked.path());
    command.env("STAND_IN_VERSION", "12.8.148");
    assert_eq!(run_to_breakpoint_and_finish(command).console_output(), "");
    assert_eq!(std::fs::read_to_string(asked).unwrap().parse::<u32>().unwrap() & 0b1101, 0b1101);

    // This driver neither sends suspend events nor reports exited warps.
    assert!(
        run_to_breakpoint_and_finish(replaying_with("STAND_IN_CAPABILITIES", "1"))
            .console_output()
            .contains("whose warp has exited")
    );
}

#[test]
fn several_gpus_are_stopped_at_once_where_the_driver_can() {
    let calls = tempfile::NamedTempFile::new().unwrap();
    let mut command = replaying_with("STAND_IN_CALLS", calls.path());
    command.envs([("STAND_IN_VERSION", "13.2.172"), ("STAND_IN_GPUS", "2")]);
    run_to_breakpoint_and_finish(command);
    let calls = std::fs::read_to_string(calls).unwrap();
    assert!(
        calls.contains("suspendAllDevices") && calls.contains("resumeAllDevices") && !calls.contains("resumeDevice")
    );
}

#[test]
fn a_driver_that_may_not_announce_launches_keeps_its_breakpoints() {
    let is_watched = |version: &str| {
        let mut command = replaying_with("STAND_IN_VERSION", version);
        // The warning is given only for a large launch.
        command.env("STAND_IN_STICKS", "0");
        let mut client = run_to(launch_with(command, "wide_grid"), GRID, "call");
        client.console("cuda continue launch");
        assert_eq!(client.ended().0, 0);
        client.console_output().contains("Another launch may follow")
    };
    assert!(!is_watched("13.0.163") && is_watched("13.4.180"));
}

#[test]
fn a_failed_call_comes_with_the_drivers_reason() {
    let mut command = replaying_with("STAND_IN_FAIL", "readParamMemory:10");
    command.env("STAND_IN_REASON", "the bank is not mapped");
    let locals = run_to(launch_with(command, "wide_grid"), GRID, "call").locals();
    assert!(locals.value("n").ends_with("to readParamMemory (the bank is not mapped)>"), "{}", locals.value("n"));
}

#[test]
fn the_drivers_tcp_port_accepts_no_connection() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let _client = run_to(launch_with(replaying_with("STAND_IN_PORT", file.path()), "wide_grid"), GRID, "call");
    let address: std::net::SocketAddr = std::fs::read_to_string(file).unwrap().parse().unwrap();
    assert!(address.ip().is_loopback(), "{address}");
    assert!(std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_millis(300)).is_err());
}

#[test]
fn an_exec_clears_an_earlier_initialisation_failure() {
    let script = "import ctypes, os, sys; ctypes.CDLL('libcuda.so.1').cuInit(0); os.execv(sys.argv[1], sys.argv[1:])";
    let (mut client, program) =
        (Client::spawn(replaying_with("STAND_IN_FAIL", "initialize:39:0:1")).initialize(), paths::program("wide_grid"));
    let keys = json!({"program": "/usr/bin/python3", "args": ["-c", script, program], "sourceMap": {"/src": paths::source("")}});
    client.request("launch", keys);
    client.break_at(GRID, &["call"]);
    client.configured();
    client.stopped("breakpoint");
    assert!(!client.console("info breakpoints").contains("finds no GPU"));

    let mut command = replaying_with("STAND_IN_FAIL", "initialize:39:0:1");
    let said = command.args(["triage", "--", "/usr/bin/python3", "-c", script]).arg(program).output().unwrap().stderr;
    assert!(said.starts_with(b"No fault"), "{}", String::from_utf8_lossy(&said));
}
