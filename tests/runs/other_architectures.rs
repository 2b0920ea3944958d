//! Builds for architectures other than plain sm_90, and what differs on a newer GPU.

use std::process::Command;

use cudap_test_support::paths;
use serde_json::json;

use crate::device_conditions::loader;
use crate::harness::{Platform, launch_with, launch_with_keys, replaying, run_to, scenarios};
use crate::late_attach::replaying_with_late_attach;
use crate::live_conditions::{set, stops};
use crate::memcheck_host::report;

scenarios! {
    both: ;
    gpu: the_checker_keeps_the_result_of_an_sm_90a_build, ptx_for_sm_52_gets_probes_and_access_checks;
}

#[test]
fn the_checker_loads_the_code_of_an_sm_90a_build() {
    let folder = tempfile::tempdir().unwrap();
    let (loaded, line) = (folder.path().join("loaded"), loader("cuModuleLoad", "targets_90a.fatbin", "which"));
    let mut client = launch_with_keys(replaying_with_late_attach(&loaded), &line, json!({"memcheck": "global"}));
    client.configured();
    assert_eq!(client.ended().0, 0);
    let bytes = std::fs::read(&loaded).unwrap();
    std::fs::write(&loaded, &bytes[bytes.windows(4).position(|start| start == b"\x7fELF").unwrap()..]).unwrap();
    let listing = String::from_utf8(Command::new("nvdisasm").arg(&loaded).output().unwrap().stdout).unwrap();
    let stores = [1111f32, 3333.0].map(|number| listing.contains(&format!("{:#x}", number.to_bits())));
    assert!(listing.contains("__cudap") && stores == [true, false], "{listing}");
}

fn the_checker_keeps_the_result_of_an_sm_90a_build(platform: Platform) {
    let (status, report, printed) =
        report(platform, &["--checks", "global"], &loader("cuModuleLoad", "targets_90a.fatbin", "which"));
    assert!(status == 0 && printed.contains("\n1111\n"), "{printed} {report:#}");
    assert_eq!(report["coverage"]["checked"], json!(["which"]));
}

fn ptx_for_sm_52_gets_probes_and_access_checks(platform: Platform) {
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), std::fs::read_to_string(paths::program("jit.ptx")));
    std::fs::write(&file, text.unwrap().replace(".target sm_90", ".target sm_52")).unwrap();
    let line = format!("loaders cuModuleLoadData {} twice", file.path().display());
    let mut client = platform.launch(&line);
    set(&mut client, "jit.cu", "twice", json!({"condition": "doubled + in[i] == 2001"}));
    client.configured();
    assert_eq!(stops(&mut client, "i"), [("1000".into(), 1)]);
    let listed = client.request("evaluate", json!({"expression": "info breakpoints"}))["result"].to_string();
    assert!(listed.contains("The condition is tested on the GPU."), "{listed}");
    let (status, report, _) = report(platform, &["--checks", "global"], &line);
    assert_eq!((status, &report["coverage"]["checked"]), (0, &json!(["twice"])), "{report:#}");
}

#[test]
fn the_shared_and_local_windows_of_an_sm_120_are_found() {
    let stopped = |windows: &str| {
        let mut command = replaying("values");
        command.env("STAND_IN_WINDOWS", windows);
        run_to(launch_with(command, "values"), "values.cu", "barrier")
    };
    let in_window = |client: &mut cudap_test_support::Client, pointer: &str| {
        let text = client.value(0, &format!("(unsigned long)(void *){pointer} >> 24"));
        format!("{:x}", text.parse::<u64>().expect(&text))
    };
    let mut client = stopped("7f0b00000000 7f0ae5000000");
    assert_eq!([in_window(&mut client, "&mine"), in_window(&mut client, "&tile[1][2]")], ["7f0ae5", "7f0b00"]);

    // If the two windows are not adjacent, the shared one is found from a pointer into shared memory.
    let mut client = stopped("7e1100000000 7f0ae5000000");
    assert!(client.value(0, "(int *)0x7e1100000400").contains("(shared)"));
    assert_eq!(in_window(&mut client, "&tile[1][2]"), "7e1100");
}
