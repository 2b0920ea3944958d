//! Compiles the tracer as a shared library, for the profiler to carry inside itself.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let setting = |name| var(name).expect("cargo sets it");
    for input in ["tracer", "records", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // The outer build holds the lock of its own folder. One beside `build` serves its checks, builds and tests alike.
    let out = PathBuf::from(setting("OUT_DIR"));
    let shared = out.ancestors().find(|folder| folder.ends_with("build")).and_then(|build| build.parent());
    let (folder, target) = (shared.unwrap_or(&out).join("tracer"), setting("TARGET"));
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args(["build", "--package=cudap-tracer", "--profile=tracer", "--target", &target, "--target-dir"]);
    cargo.arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().is_ok_and(|status| status.success()), "the tracer could not be compiled");
    let name = "libcudap_tracer.so";
    std::fs::copy(folder.join(target).join("tracer").join(name), out.join(name)).expect("cargo has built it");
}
