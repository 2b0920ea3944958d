//! Late attach: the program runs without the Debugger API until a kernel that can hit a breakpoint is about to launch.

use cudap_test_support::{Client, paths};
use serde_json::json;

use crate::device_conditions::{LOAD_PATHS, loader};
use crate::harness::{Platform, at, late_stand_in, launch_with, launch_with_keys, replaying, run_to, scenarios};

const GRID: &str = "wide_grid.cu";
const SCALE: &str = "_Z5scalePKfPfi";

scenarios! {
    both: ;
    gpu: kernels_with_no_host_stub_trigger_the_attach, a_pause_and_a_new_breakpoint_attach_on_demand,
        an_enumerated_kernel_attaches_at_its_launch, a_fault_before_the_attach_stops_with_its_state;
    long: kernels_with_no_host_stub_trigger_the_attach;
}

fn kernels_with_no_host_stub_trigger_the_attach(platform: Platform) {
    let cases = [
        ("graph", "in_graph", 4),
        ("template", "generic<1>", 1),
        ("static", "hidden", 2),
        ("pointer", "by_pointer", 3),
    ];
    for (mode, kernel, with) in platform.cases(2, cases) {
        let mut client = run_to(platform.launch(&format!("latecomer {mode}")), "latecomer.cu", "mark");
        assert_eq!((&*client.stack()[1].0, &*client.value(0, "data[0]")), (kernel, "1000"));
        client.go("continue");
        assert_eq!(client.ended(), (0, format!("alone\ncudaSuccess, {}\n", 1000 + with)));
    }
    let mut client = platform.launch_with_keys("latecomer static", json!({"lateAttach": false}));
    client.configured();
    assert_eq!(client.ended(), (0, "attached\ncudaSuccess, 1002\n".into()));
}

fn wake(client: &mut Client) {
    assert!(std::process::Command::new("kill").args(["-USR1", &client.pid().to_string()]).status().unwrap().success());
}

fn a_pause_and_a_new_breakpoint_attach_on_demand(platform: Platform) {
    let line = loader("cuModuleLoad", "jit.fatbin", "twice wait twice");
    let mut client = platform.launch(&line);
    client.configured();
    client.await_output("wait, alone");
    client.break_at("jit.cu", &["twice"]);
    wake(&mut client);
    client.stopped("breakpoint");
    assert_eq!(client.stack(), [at("jit.cu", "twice", "twice")]);
    drop(client);

    let mut client = platform.launch(&line);
    client.configured();
    client.await_output("wait, alone");
    client.go("pause");
    client.stopped("pause");
    client.go("continue");
    wake(&mut client);
    assert_eq!(client.ended(), (0, "twice, alone\nwait, alone\ntwice, attached\n2047\n".into()));
}

fn an_enumerated_kernel_attaches_at_its_launch(platform: Platform) {
    let mut client = platform.launch(&loader("enumerate", "jit.fatbin", "warm twice"));
    client.break_at("jit.cu", &["twice"]);
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.output(&["stdout"]), "warm, alone\ntwice, alone\n");
}

fn a_fault_before_the_attach_stops_with_its_state(platform: Platform) {
    for (line, file, mark, name, value) in [
        ("faults far", "faults.cu", "write", "blockIdx.x", "3"),
        ("faults assert", "faults.cu", "assert", "limit", "777"),
        ("values trap", "values.cu", "trap", "index", "14"),
    ] {
        let mut client = platform.launch(line);
        client.configured();
        client.stopped("exception");
        assert_eq!((client.stack()[0].1, &*client.value(0, name)), (paths::line(file, mark), value), "{line}");
        assert!(!client.output(&["stderr"]).contains("WAITS_ON_EXCEPTION"));
    }
}

/// `cudap` on a stand-in that supports late attach, and that writes each module it is given to the file `loaded`.
pub fn replaying_with_late_attach(loaded: &std::path::Path) -> std::process::Command {
    let mut command = replaying("wide_grid");
    command.env("LD_LIBRARY_PATH", late_stand_in());
    command.env("STAND_IN_LOADED", loaded).env("XDG_CACHE_HOME", loaded.parent().unwrap());
    command
}

#[test]
fn launching_a_kernel_with_a_breakpoint_attaches() {
    let folder = tempfile::tempdir().unwrap();
    let loaded = folder.path().join("loaded");
    let line = loader("cuLibraryLoadFromFile", "wide_grid_90.fatbin", SCALE);
    let mut client = launch_with(replaying_with_late_attach(&loaded), &line);
    client.break_at(GRID, &["weigh"]);
    client.configured();
    client.stopped("breakpoint");
    assert_eq!(client.stack()[0], at(GRID, "weigh", "weigh"));
    client.break_at(GRID, &[]);
    client.go("continue");
    assert_eq!(client.ended(), (0, format!("{SCALE}, alone\ncudaSuccess, 0 wrong\n")));

    let twice = loader("cuModuleLoad", "jit.fatbin", "warm warm twice warm");
    for (keys, file, mark, states) in [
        (json!({}), "jit.cu", "twice", "alone alone alone"),
        (json!({}), GRID, "call", "alone alone alone alone"),
        (json!({"kernels": "!twice"}), "jit.cu", "twice", "alone alone alone alone"),
        (json!({"breakOnLaunch": true, "kernels": "none"}), GRID, "call", "alone alone alone alone"),
    ] {
        let mut client = launch_with_keys(replaying_with_late_attach(&loaded), &twice, keys);
        client.break_at(file, &[mark]);
        client.configured();
        let output = client.ended().1;
        let seen: Vec<_> =
            output.lines().filter_map(|line| line.split(", ").nth(1)).filter(|state| state.starts_with('a')).collect();
        assert_eq!(seen.join(" "), states, "{output}");
    }
}

#[test]
fn a_pause_attaches() {
    let folder = tempfile::tempdir().unwrap();
    let line = loader("cuModuleLoad", "jit.fatbin", "warm wait warm");
    let mut client = launch_with(replaying_with_late_attach(&folder.path().join("loaded")), &line);
    client.configured();
    client.await_output("wait, alone");
    client.go("pause");
    client.stopped("pause");
    client.go("continue");
    wake(&mut client);
    client.await_output("warm, attached");
}

#[test]
fn each_loading_function_leads_to_a_variant_with_its_probe() {
    let folder = tempfile::tempdir().unwrap();
    let loaded = folder.path().join("loaded");
    let run = |how, file, keys, path: Option<&std::path::Path>| {
        let mut command = replaying_with_late_attach(&loaded);
        path.iter().for_each(|path| _ = command.env("PATH", path));
        let mut client = launch_with_keys(command, &loader(how, file, "twice"), keys);
        crate::live_conditions::set(&mut client, "jit.cu", "twice", json!({"condition": "i == 5"}));
        client.configured();
        assert_eq!(client.ended().0, 0);
        (
            String::from_utf8_lossy(&std::fs::read(&loaded).unwrap()).contains("__cudap_control_"),
            client.console_output(),
        )
    };
    for (how, file) in LOAD_PATHS.into_iter().filter(|(how, _)| *how != "nvrtc") {
        assert!(run(how, file, json!({}), None).0, "{how}");
    }
    assert!(!run("cuModuleLoad", "jit.fatbin", json!({"deviceConditions": false}), None).0);

    // This fake ptxas reports the real one's version, and fails to compile anything.
    let version = std::process::Command::new("ptxas").arg("--version").output().unwrap().stdout;
    let script = format!(
        "#!/bin/sh\n[ $1 = --version ] || {{ echo no good; exit 1; }}\nprintf '{}'\n",
        String::from_utf8(version).unwrap()
    );
    std::fs::write(folder.path().join("ptxas"), script).unwrap();
    std::fs::set_permissions(folder.path().join("ptxas"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert!(run("cuModuleLoad", "jit.fatbin", json!({}), Some(folder.path())).0, "the cache was not used");
    for file in std::fs::read_dir(folder.path().join("cudap")).unwrap() {
        std::fs::write(file.unwrap().path(), "damaged, and longer than a hash").unwrap();
    }
    let (is_probed, remarks) = run("cuModuleLoad", "jit.fatbin", json!({}), Some(folder.path()));
    assert!(!is_probed && remarks.contains("runs unchanged") && remarks.contains("no good"), "{remarks}");

    // One that is too new for the driver is passed over.
    std::fs::write(folder.path().join("ptxas"), "#!/bin/sh\necho release 99.0\n").unwrap();
    let (is_probed, remarks) = run("cuModuleLoad", "jit.fatbin", json!({}), Some(folder.path()));
    assert!(!is_probed, "{remarks}");
    let both = format!("{}:{}", folder.path().display(), paths::tools().join("bin").display());
    assert!(run("cuModuleLoad", "jit.fatbin", json!({}), Some(both.as_ref())).0);
}
