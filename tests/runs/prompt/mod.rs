//! `cudap debug`, and its commands in an editor's console.

mod at_findings;
mod batch;
mod display;
mod editors;
mod host;
mod hunts;
mod interactive;
mod kernels;
mod leaving;
mod visits;
mod watchpoints;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use cudap_test_support::paths;
use serde_json::Value;

use crate::harness::output_in_time;
use crate::host_values::TOUR;

/// `cudap debug` with these arguments.
pub fn debug(arguments: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(paths::built("cudap"));
    command.arg("debug").args(arguments.iter().map(|argument| argument.as_ref()));
    command
}

fn on_dump(name: &str) -> Command {
    debug(&[&"--core", &paths::dump(name)])
}

fn on_program(name: &str) -> Command {
    debug(&[&paths::program(name)])
}

/// A marked line of tour.cpp, as a location.
fn in_tour(mark: &str) -> String {
    format!("tour.cpp:{}", paths::line(TOUR, mark))
}

fn run(command: &mut Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A batch does not read it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    output_in_time(child)
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

/// Pipes `commands` to a cudap with `--json`, and gives the one object of each.
#[track_caller]
pub fn answers(mut command: Command, commands: &[&str]) -> Vec<Value> {
    let output = run(command.arg("--json"), &commands.join("\n"));
    let answers: Vec<Value> = text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let answered: Vec<_> = answers.iter().map(|answer| &answer["command"]).collect();
    assert_eq!(answered, commands, "{}", text(&output.stderr));
    answers
}

/// Runs each command, whose output must be the text beside it. A `*` there stands for any text, and a leading `!` for an
/// error.
#[track_caller]
fn converse(command: Command, exchanges: &[(&str, &str)]) {
    let commands: Vec<_> = exchanges.iter().map(|(command, _)| *command).collect();
    for (answer, (_, expected)) in answers(command, &commands).iter().zip(exchanges) {
        let (field, pattern) = expected.strip_prefix('!').map_or(("output", *expected), |error| ("error", error));
        assert!(
            answer["ok"] == (field == "output") && matches(pattern, answer[field].as_str().unwrap()),
            "{answer:#}\nis not\n{expected}"
        );
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).any(|at| text.get(at..).is_some_and(|end| matches(rest, end))))
}
