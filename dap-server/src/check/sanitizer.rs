//! Running compute-sanitizer, which needs no PTX, and reading the dump that it writes at its first finding.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use cudap_debugger::image::tool::find_tool;

use crate::triage::dumps;
use crate::triage::report::Report;

const NAME: &str = "compute-sanitizer";

pub fn find() -> Option<PathBuf> {
    find_tool(NAME)
}

/// Runs `program` once more, and adds what comes of that to `report`. All that is printed goes to standard error.
pub fn examine(program: &[OsString], limit: Option<Duration>, report: &mut Report) -> io::Result<()> {
    let Some(tool) = find() else {
        report.problem(format!("{NAME} was not found. Put the CUDA toolkit's bin folder on PATH, or set CUDA_HOME."));
        return Ok(());
    };
    let folder = tempfile::tempdir()?;
    let dump = folder.path().join("finding.nvcudmp");
    let mut command = Command::new(tool);
    command.args(["--report-api-errors", "no", "--generate-coredump", "--coredump-name"]).arg(&dump).args(program);
    let mut child = command.stdin(Stdio::null()).stdout(io::stderr()).spawn()?;
    let began = std::time::Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            // It ends the program when it is asked to end.
            None if limit.is_some_and(|limit| began.elapsed() > limit) => {
                nix::sys::signal::kill(
                    nix::unistd::Pid::from_raw(child.id() as i32),
                    nix::sys::signal::Signal::SIGTERM,
                )?;
                break child.wait()?;
            }
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    if dump.exists() {
        let found = dumps::examine(&[dump], None);
        found.problems.into_iter().for_each(|problem| report.problem(problem.message));
        found.causes.into_iter().for_each(|cause| report.add_unless_placed(cause.finding, Default::default()));
        report.remarks.push(format!("{NAME} has run the program again, up to its first finding."));
    } else if status.success() {
        report.remarks.push(format!("{NAME} has run the program again, and found nothing."));
    } else {
        report.problem(format!("The run under {NAME} failed ({status}), and left no dump. Its own output is above."));
    }
    Ok(())
}
