//! For the build scripts of the engine and the profiler, each of which embeds a library to load into the program.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

/// Builds the package `cudap-NAME` with the profile `NAME`, as `libcudap_NAME.so` in `OUT_DIR`. `inputs` are the
/// folders of that package and of its dependencies in the workspace, and `flags` go to rustc for the library itself.
pub fn build_library(name: &str, inputs: &[&str], flags: &[&str]) {
    let setting = |name| var(name).expect("cargo sets it");
    for input in inputs.iter().chain(&["../Cargo.toml", "../Cargo.lock"]) {
        println!("cargo::rerun-if-changed={input}");
    }
    // The outer build holds the lock of its own folder. One beside `build` serves its checks, builds and tests alike.
    let out = PathBuf::from(setting("OUT_DIR"));
    let shared = out.ancestors().find(|folder| folder.ends_with("build")).and_then(|build| build.parent());
    let (folder, target) = (shared.unwrap_or(&out).join(name), setting("TARGET"));
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args(["rustc", "--package", &format!("cudap-{name}"), "--lib", "--crate-type=cdylib", "--profile", name]);
    cargo.args(["--target", &target, "--target-dir"]).arg(&folder).arg("--").args(flags);
    cargo.env("CARGO_BUILD_BUILD_DIR", &folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    // It runs in the user's program, and so is always fully optimised.
    cargo.env_remove("CARGO_INCREMENTAL");
    assert!(cargo.status().is_ok_and(|status| status.success()), "the {name} could not be compiled");
    let file = format!("libcudap_{name}.so");
    std::fs::copy(folder.join(target).join(name).join(&file), out.join(&file)).expect("cargo has built it");
}
