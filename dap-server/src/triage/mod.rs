//! `cudap triage`: what went wrong, with no editor.

mod children;
pub mod dumps;
mod json;
pub mod output;
pub mod program;
pub mod report;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::ids::HostThreadId;
use cudap_debugger::target::host::Origin;
use output::{Output, seconds};
use program::Job;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 with no finding, 1 with findings, 2 if the job could not be done.")]
pub struct Arguments {
    /// GPU core dumps, or folders of them
    #[arg(required_unless_present_any = ["program", "pid"], conflicts_with_all = ["program", "pid"])]
    dumps: Vec<PathBuf>,
    /// A program to run, and its arguments
    #[arg(last = true)]
    program: Vec<OsString>,
    /// Attach to this process, look for a fault or a hang, and leave it running
    #[arg(long, value_name = "N", conflicts_with_all = ["program", "late_attach"], value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    #[command(flatten)]
    output: Output,
    /// Look for a hang after this long, and end a program that cudap has started. Ctrl-C does the same at once
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "dumps")]
    timeout: Option<Duration>,
    /// Save the program's GPU as a core dump when it faults or hangs
    #[arg(long, value_name = "FILE", conflicts_with = "dumps")]
    save: Option<PathBuf>,
    /// Leave global memory out of that dump
    #[arg(long, requires = "save")]
    no_memory: bool,
    /// Launch kernels at full speed, and go without launch sites and the errors that only the runtime sees
    #[arg(long, conflicts_with = "dumps")]
    late_attach: bool,
}

pub fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let Arguments { dumps, program, pid, output, timeout, save, no_memory, late_attach } = arguments;
    output.deliver(|printed| {
        if program.is_empty() && pid.is_none() {
            return Ok(dumps::examine(&dumps, output.report.as_deref()));
        }
        let save = save.as_deref().map(|path| (path, !no_memory));
        program::examine(
            Job {
                program: &program,
                process: output.child().or(pid.map(|pid| (HostThreadId(pid), Origin::Attached))),
                timeout,
                save,
                late_attach,
                ..Job::default()
            },
            &mut |_| false,
            printed,
        )
    })
}
