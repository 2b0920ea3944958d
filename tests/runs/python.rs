//! Kernels that a Python program builds or compiles as it runs.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cudap_test_support::{Client, paths};
use serde_json::{Value, json};

use crate::device_conditions::loader;
use crate::harness::{Platform, at, late_stand_in, launch_with_keys, next_to_each, scenarios, walk};
use crate::late_attach::replaying_with_late_attach;

const NUMBA: &str = "in_numba.py";
const CUPY: &str = "in_cupy.py";
const TRITON: &str = "in_triton.py";
const EXTENSION: &str = "extension.cu";

scenarios! {
    both: ;
    gpu: numba_stops_steps_and_shows_arrays, cupy_stops_in_its_source_string, triton_stops_by_a_condition_on_the_gpu,
        an_extension_stops_on_the_host_and_the_gpu;
    long: cupy_stops_in_its_source_string, triton_is_checked;
}

mod prepare {
    use super::*;

    #[test]
    #[ignore = "only for scripts/gpu-test"]
    fn the_extension_builds() {
        let mut python = Command::new("python3");
        assert!(
            python.arg(paths::source("in_torch.py")).arg(extension_folder()).arg("build").status().unwrap().success()
        );
    }

    /// Warms the disk cache, since a first import is slow.
    #[test]
    #[ignore = "only for scripts/gpu-test"]
    fn the_packages_can_be_imported() {
        assert!(Command::new("python3").args(["-c", "import torch, triton, cupy, numba"]).status().unwrap().success());
    }
}

fn extension_folder() -> PathBuf {
    paths::root().join("target/fixtures/extension")
}

fn launch(script: &str, mut keys: Value) -> Client {
    let mut client = Client::start();
    keys["program"] = json!(paths::source(script));
    client.request("launch", keys);
    client
}

/// Runs to a breakpoint that is pending until its code is loaded.
#[track_caller]
fn run_to(mut client: Client, file: &str, mark: &str, condition: Option<&str>) -> Client {
    let wanted = json!([{"line": paths::line(file, mark), "condition": condition}]);
    let set = client.request("setBreakpoints", json!({"source": {"path": paths::source(file)}, "breakpoints": wanted}));
    assert!(set["breakpoints"][0]["message"].as_str().unwrap().starts_with("Waiting for"), "{set}");
    client.configured();
    client.stopped("breakpoint");
    let top = client.frames().remove(0);
    assert_eq!((&top["source"]["name"], &top["line"]), (&json!(file), &wanted[0]["line"]));
    client
}

#[track_caller]
fn finish(mut client: Client, file: &str, output: &str) {
    crate::harness::finish(&mut client, file, output);
    assert_eq!(client.output(&["important"]), "");
}

#[track_caller]
fn assert_tested_on_the_gpu(client: &mut Client) {
    let text = client.console("info breakpoints");
    assert!(text.contains("is tested on the GPU"), "{text}");
}

/// What thread 37 has at `@sum`.
fn assert_numbas_values(client: &mut Client) {
    let locals = client.locals();
    for (name, value) in [
        ("grid", "{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}}"),
        ("turned", "{{0, 4, 8}, {1, 5, 9}, {2, 6, 10}, {3, 7, 11}}"),
        ("own", "{{370, 371}, {372, 373}}"),
        ("i", "37"),
    ] {
        assert_eq!(locals.value(name), value, "{name}");
    }
    assert_eq!(locals.get("turned")["type"], "array(int32, 2d, F)");
    // Numba has cleared this variable, which it does not use again.
    assert!(locals.value("row").starts_with("{0, 1, 2,"), "{}", locals.value("row"));
    assert_eq!(locals.get("odd")["indexedVariables"], 64);
    assert_eq!(client.open(locals.get("odd")).value("[63]"), "127");
    assert_eq!(client.open(locals.get("tile")).value("[31]"), "63.5");
    assert_eq!(client.value(0, "row[i] + turned[2, 1] + len(row) + grid.shape[1] + cuda.blockIdx.x"), "176");
    assert_eq!(client.value(0, "not math.isnan(row[i]) and math.isinf(tl.exp(1000)) and np.max(grid) == 11"), "true");
    client.assert_console_error("row[128]", "outside this array of 128");
}

#[test]
fn numbas_arrays_read_correctly_in_a_dump() {
    let mut client = crate::dumps::open_file(&paths::dump("numba"), "pause");
    client.console("cuda block 1 thread 5");
    assert_eq!(client.stack(), [at(NUMBA, "mix", "sum")]);
    assert_numbas_values(&mut client);
}

fn numba_stops_steps_and_shows_arrays(_: Platform) {
    let mut client = run_to(launch(NUMBA, json!({})), NUMBA, "ready", Some("i == 37"));
    assert_tested_on_the_gpu(&mut client);
    walk(&mut client, NUMBA, &[("next", "call"), ("stepIn", "doubled"), ("next", "doubled_return")]);
    assert_eq!(client.stack(), [at(NUMBA, "doubled", "doubled_return"), at(NUMBA, "mix", "call")]);
    assert_eq!(client.value(0, "twice"), "117");
    walk(&mut client, NUMBA, &[("stepOut", "call"), ("next", "sum")]);
    assert_numbas_values(&mut client);
    client.break_at(NUMBA, &[]);
    walk(&mut client, NUMBA, &[("next", "store")]);
    // The thread exits in this step, and the program runs to its end.
    client.go("next");
    let (status, printed) = client.ended();
    assert!(status == 0 && printed.starts_with("505.0\n"), "{printed}");
}

fn cupy_stops_in_its_source_string(platform: Platform) {
    // The second run finds the kernel in CuPy's cache.
    let cache = tempfile::tempdir().unwrap();
    for _ in 0..platform.size(1, 2) {
        let mut client =
            run_to(launch(CUPY, json!({"env": {"CUPY_CACHE_DIR": cache.path()}})), CUPY, "ready", Some("i == 37"));
        assert_tested_on_the_gpu(&mut client);
        walk(&mut client, CUPY, &[("next", "call"), ("stepIn", "squared")]);
        assert_eq!(client.stack(), [at(CUPY, "squared", "squared"), at(CUPY, "squares", "call")]);
        assert_eq!(client.value(0, "x"), "37.5");
        finish(client, CUPY, "1406.25\n");
    }
}

fn triton_stops_by_a_condition_on_the_gpu(_: Platform) {
    let condition = "tl.program_id(0) == 70000 and threadIdx.x == 0";
    let mut client = run_to(launch(TRITON, json!({"args": ["80000"]})), TRITON, "load", Some(condition));
    assert_tested_on_the_gpu(&mut client);
    assert_eq!(client.locals().value("program_id(0)"), "70000");
    assert!((0..6).any(|_| client.step("next") == at(TRITON, "scale", "store")));
    finish(client, TRITON, "21.0\n");
}

fn triton_is_checked(_: Platform) {
    let mut command = Command::new(paths::built("cudap"));
    command.args(["check", "--json", "--checks", "global", "--"]).arg(paths::source(TRITON)).arg("past_end");
    let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let found = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["line"].clone(), it["block"][0].clone(), it["thread"][0].clone()));
    let wanted = ["load", "store"].map(|mark| (json!(paths::line(TRITON, mark)), json!(7), json!(124)));
    assert_eq!(found.collect::<Vec<_>>(), wanted, "{report}");
}

fn an_extension_stops_on_the_host_and_the_gpu(_: Platform) {
    let mut client = run_to(launch("in_torch.py", json!({"args": [extension_folder()]})), EXTENSION, "launch", None);
    assert_eq!((&*client.value(0, "rows"), &*client.value(0, "from[1][5]")), ("4", "37"));
    assert_eq!(client.step("stepIn").0, "shift");
    next_to_each(&mut client, EXTENSION, &["ready", "store"]);
    assert_eq!(client.value(0, "y - in[blockIdx.x, threadIdx.x]"), "0.5");
    finish(client, EXTENSION, "37.5\n");
}

#[test]
fn a_script_is_run_by_python() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("job.py");
    std::fs::write(&script, "import sys\nprint(sys.argv[1])\n").unwrap();
    let mut client = Client::start();
    client.request("launch", json!({"program": "job.py", "cwd": folder.path(), "args": ["two words"]}));
    let set = client.break_on_lines(&script, &[2]).remove(0);
    assert!(set["reason"] == "pending" && set["message"].as_str().unwrap().contains("Python itself"), "{set}");
    client.configured();
    assert_eq!(client.ended(), (0, "two words\n".into()));
}

/// Runs `loaders` on the stand-in, with a conditional breakpoint at a line. Returns the last module that the driver was
/// given.
fn load(folder: &Path, line: &str, keys: Value, (file, at): (&Path, u64), condition: &str) -> String {
    let loaded = folder.join("loaded");
    let mut client = launch_with_keys(replaying_with_late_attach(&loaded), line, keys);
    let wanted = json!([{"line": at, "condition": condition}]);
    client.request("setBreakpoints", json!({"source": {"path": file}, "breakpoints": wanted}));
    client.configured();
    assert_eq!(client.ended().0, 0);
    String::from_utf8_lossy(&std::fs::read(&loaded).unwrap()).into()
}

#[test]
fn nvrtc_source_is_saved_and_mapped_to_its_python_string() {
    let folder = tempfile::tempdir().unwrap();
    let libraries = std::env::join_paths([late_stand_in().clone(), paths::tools().join("host/lib")]).unwrap();
    let (line, keys) = (loader("nvrtc", CUPY, "squares"), json!({"env": {"LD_LIBRARY_PATH": libraries.to_str()}}));
    let binds =
        |file: &Path, at| load(folder.path(), &line, keys.clone(), (file, at), "i == 37").contains("__cudap_control_");
    let (script, ready) = (paths::source(CUPY), paths::line(CUPY, "ready"));
    assert!(binds(&script, ready) && !binds(&script, 3) && !binds(&script, ready + 9));

    let copies: Vec<_> =
        std::fs::read_dir(folder.path().join("cudap/sources")).unwrap().map(|it| it.unwrap().path()).collect();
    let text = std::fs::read_to_string(&copies[0]).unwrap();
    assert!(copies.len() == 1 && text.starts_with("\n__device__ float squared"), "{copies:?}");
    assert!(binds(&copies[0], text.lines().position(|line| line.ends_with("@ready")).unwrap() as u64 + 1));

    // If a script has two identical kernels, the source cannot be matched to either.
    let twice = folder.path().join("twice.py");
    std::fs::write(&twice, std::fs::read_to_string(&script).unwrap().repeat(2)).unwrap();
    assert!(!binds(&twice, ready));
}

#[test]
fn tritons_cubin_gets_probes_from_tritons_ptxas() {
    let folder = tempfile::tempdir().unwrap();
    let [triton, ptxas, used] =
        ["_C/libtriton.so", "backends/nvidia/bin/ptxas", "used"].map(|it| folder.path().join(it));
    [&triton, &ptxas].into_iter().for_each(|file| std::fs::create_dir_all(file.parent().unwrap()).unwrap());
    std::fs::copy(paths::program("plugin.so"), &triton).unwrap();
    std::fs::write(&ptxas, format!("#!/bin/sh\ntouch {}\nexec ptxas \"$@\"\n", used.display())).unwrap();
    std::fs::set_permissions(&ptxas, PermissionsExt::from_mode(0o755)).unwrap();
    let line = format!("loaders cuModuleLoad {} scale", paths::root().join("fixtures/triton/scale.cubin").display());
    let place = (&*paths::source(TRITON), paths::line(TRITON, "root"));
    for (keys, has_triton) in [(json!({}), false), (json!({"env": {"LD_PRELOAD": triton}}), true)] {
        let module = load(folder.path(), &line, keys, place, "tl.program_id(axis=0) == 5");
        assert_eq!((module.contains("__cudap_control_"), used.exists()), (true, has_triton));
    }
}
