//! The ranks of a job, each under its own cudap, with a launcher's variables set by hand. scripts/test-cluster has the
//! real launchers.

mod hangs;
mod merging;
mod mpi;
mod profiles;
mod queries;
mod writing;

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use cudap_test_support::paths;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::replaying;
use crate::triage;

fn cudap() -> Command {
    Command::new(paths::built("cudap"))
}

/// Makes `command` one rank of a job.
fn placed(mut command: Command, rank: u32, size: u32) -> Command {
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
    command
}

/// Runs a rank to its end under `cudap triage`. `line` is a fixture that has a recording.
fn run_rank(folder: &Path, rank: u32, size: u32, line: &str) {
    let (mut command, mut words) = (placed(replaying(&line.replace(' ', "-")), rank, size), line.split(' '));
    command.args(["triage", "--report"]).arg(folder.join("")).arg("--").arg(paths::program(words.next().unwrap()));
    let output = command.args(words).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Starts a command that prints a process id, and waits until that process sleeps.
pub fn start(command: &mut Command) -> (Child, Pid) {
    let (mut child, mut line) = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), String::new());
    let output = PollFd::new(child.stdout.as_ref().unwrap().as_fd(), PollFlags::POLLIN);
    assert_eq!(poll(&mut [output], PollTimeout::try_from(cudap_test_support::timeout()).unwrap()), Ok(1));
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let pid = Pid::from_raw(line.trim().parse().unwrap());
    assert!(crate::harness::eventually(|| crate::wrapper_transparency::status_of(pid, "State").starts_with('S')));
    (child, pid)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut all: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    all.sort();
    all
}

/// The exit status, the JSON and all the text of `cudap triage` on a folder.
fn merged(folder: &Path, options: &[&str]) -> (i32, Value, String) {
    let arguments = [options, &[folder.to_str().unwrap()]].concat();
    let ((status, report), (same, out, errors)) = (triage::json(&arguments), triage::run(&arguments));
    assert_eq!(status, same);
    (status, report, out + &errors)
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
}
