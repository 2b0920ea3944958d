//! Compiles the agent as a shared library, for the engine to carry inside itself.

use std::env::var;
use std::process::Command;

fn main() {
    let setting = |name| var(name).expect("cargo sets it");
    println!("cargo::rerun-if-changed=../agent/src");
    let mut rustc = Command::new(setting("RUSTC"));
    rustc.current_dir("../agent").args([
        "src/lib.rs",
        "--crate-name=cudap_agent",
        "--crate-type=cdylib",
        "--edition=2024",
    ]);
    rustc.args([
        "-Copt-level=2",
        "-Clto",
        "-Cpanic=abort",
        "-Cforce-unwind-tables",
        "-Cstrip=symbols",
        "--cap-lints=allow",
    ]);
    rustc.args(["--target", &setting("TARGET"), "--out-dir", &setting("OUT_DIR")]);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().is_ok_and(|status| status.success()), "the agent could not be compiled");
}
