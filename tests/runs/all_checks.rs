//! All checks in one run, on the solver and in Python's frameworks.

use cudap_test_support::paths;
use serde_json::{Value, json};

use crate::harness::{Platform, scenarios};
use crate::memcheck_host::{cudap, each, report};

/// The solver frees nothing.
const CHECKS: [&str; 2] = ["--checks", "global,shared,local,free,race,init,sync,nan"];

scenarios! {
    both: ;
    gpu: ;
    long: each_bug_of_the_solver_is_one_finding, they_work_in_triton_cupy_and_numba, sound_triton_kernels_have_no_finding;
}

/// The findings of one run with the bugs of `cases`, which has to have one of this kind for each.
pub fn one_for_each(platform: Platform, options: &[&str], kind: &str, program: &str, cases: &[&str]) -> Vec<Value> {
    let (status, found, text) = report(platform, options, &format!("{program} {} wrong", cases.join(",")));
    let summaries = each(&found, "summary");
    assert_eq!((status, each(&found, "kind")), (1, vec![json!(kind); cases.len()]), "{program}: {summaries:#?} {text}");
    found["findings"].as_array().unwrap().clone()
}

fn each_bug_of_the_solver_is_one_finding(platform: Platform) {
    for program in ["solver", "solver_rdc", "solver_native"] {
        for (mode, kind) in
            [("clean", None), ("nosync", Some("race")), ("uninit", Some("uninitialized-read")), ("nan", Some("nan"))]
        {
            let (status, found, text) = report(platform, &CHECKS, &format!("{program} {mode} 2"));
            assert_eq!(json!(each(&found, "kind")), json!(kind.as_slice()), "{program} {mode}: {text}");
            assert_eq!((status, &found["coverage"]["unchecked"]), (i32::from(kind.is_some()), &json!([])), "{text}");
        }
    }
}

/// The kinds that are found in a script, in the order of their names.
fn kinds(platform: Platform, script: &str, arguments: &[&str]) -> Vec<String> {
    let mut command = cudap(platform);
    command.args(["check", "--json", "--checks", "all", "--", "python3"]).arg(paths::source(script)).args(arguments);
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    let found: Value = serde_json::from_slice(&output.stdout).expect(&text);
    assert!(found["problems"] == json!([]) && found["coverage"]["checked"] != json!([]), "{text}");
    let mut kinds = Vec::from_iter(each(&found, "kind").iter().map(|kind| kind.as_str().unwrap().to_string()));
    kinds.sort();
    kinds
}

fn they_work_in_triton_cupy_and_numba(platform: Platform) {
    for framework in ["triton", "cupy", "numba"] {
        assert_eq!(kinds(platform, "checked_kernels.py", &[framework]), [""; 0], "{framework}");
        let found = kinds(platform, "checked_kernels.py", &[framework, "wrong"]);
        assert_eq!(found, ["nan", "race", "uninitialized-read"], "{framework}");
    }
}

fn sound_triton_kernels_have_no_finding(platform: Platform) {
    assert_eq!(kinds(platform, "triton_kernels.py", &["softmax", "layer_norm", "matmul", "attention"]), [""; 0]);
}
