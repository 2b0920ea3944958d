//! A PyTorch job that is only watched for faults.

use std::process::{Command, Stdio};

use cudap_test_support::paths;
use serde_json::json;

use crate::measure::{median, milliseconds, peak_memory, row, settle};
use crate::tools::{Gdb, cudap};

fn under_cudap(script: &str) -> (f64, f64) {
    settle();
    let run = || {
        let mut client = cudap();
        client.request("launch", json!({"program": "python3", "args": [script]}));
        client.configured();
        assert_eq!((client.ended(), client.output(&["important"])), ((0, "finite: True\n".into()), String::new()));
        client
    };
    let (client, time) = milliseconds(run);
    (time, peak_memory(&client.server))
}

fn under_gdb(gdb: &str, script: &str) -> (f64, f64) {
    settle();
    let run = || {
        let mut gdb = Gdb::start(gdb, &["python3", script]);
        assert!(gdb.ask("-exec-run", "*stopped").contains("exited-normally"));
        gdb
    };
    let (gdb, time) = milliseconds(run);
    (time, peak_memory(&gdb.0))
}

pub fn watched(gdb: &str, rounds: usize) {
    let script = paths::source("torch_job.py");
    let script = script.to_str().unwrap();
    let alone = || {
        settle();
        milliseconds(|| assert!(Command::new("python3").arg(script).stdout(Stdio::null()).status().unwrap().success()))
            .1
    };
    // The first run reads the libraries from the disk.
    alone();
    let runs: Vec<_> = (0..rounds).map(|_| (alone(), under_cudap(script), under_gdb(gdb, script))).collect();
    row("A PyTorch job, watched for faults", "ms", runs.iter().map(|(_, ours, theirs)| (ours.0, theirs.0)));
    row("Peak memory for that", "MB", runs.iter().map(|(_, ours, theirs)| (ours.1, theirs.1)));
    let (native, ours) = (median(runs.iter().map(|run| run.0)), median(runs.iter().map(|run| run.1.0)));
    println!("The PyTorch job with no debugger: {native:.0} ms. Under cudap it takes {:.2}x that.", ours / native);
}
