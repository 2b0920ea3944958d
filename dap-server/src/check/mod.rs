//! `cudap check`: the memory checker, with no editor.

mod sanitizer;
mod suppressions;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::breakpoints::Kernels;
use cudap_debugger::control::Checks;
use cudap_debugger::text::counted;

use crate::triage::output::{Output, seconds};
use crate::triage::program::{self, Job};
use crate::triage::report::Report;
use suppressions::Suppressions;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 with no finding, 1 with findings, 2 if nothing was checked or the program failed with no finding."
)]
pub struct Arguments {
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    output: Output,
    /// Only these of global, shared, local, free and leak
    #[arg(long, value_name = "CHECK,...")]
    checks: Vec<String>,
    /// Check only the kernels of this name or glob. One that starts with `!` excludes
    #[arg(long, value_name = "NAME")]
    kernels: Vec<String>,
    /// Leave out the findings that this file names, one KIND:PATTERN a line
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// If some kernels cannot be checked, run the program again under compute-sanitizer
    #[arg(long)]
    sanitizer: bool,
    /// Look for a hang after this long, and end the program. Ctrl-C does the same at once
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

impl Arguments {
    fn checks(&self) -> Result<Checks, String> {
        match Checks::named(self.checks.iter().map(String::as_str))? {
            _ if self.checks.is_empty() => Ok(Checks::ALL),
            chosen if chosen.any() => Ok(chosen),
            _ => Err("`--checks` names no check. Leave it out to have them all.".into()),
        }
    }

    /// Deals with the kernels that could not be checked.
    fn complete(&self, report: &mut Report) -> io::Result<()> {
        let Some(reach) = report.reach.as_ref().filter(|reach| !reach.unchecked.is_empty()) else { return Ok(()) };
        if self.sanitizer && self.output.child().is_none() {
            return sanitizer::examine(&self.program, self.timeout, report);
        }
        if reach.checked.is_empty() {
            report.problem("None of the program's kernels could be checked.".into());
        }
        let offer =
            "compute-sanitizer needs no PTX, and is installed. Add `--sanitizer` to have it run the program too.";
        report.remarks.extend(sanitizer::find().map(|_| offer.into()));
        Ok(())
    }

    fn examine(&self, checks: Checks, suppressions: &mut Suppressions, printed: &mut dyn Write) -> io::Result<Report> {
        let kernels = Kernels::new(self.kernels.iter().map(String::as_str));
        let job = Job {
            program: &self.program,
            process: self.output.child(),
            timeout: self.timeout,
            checks,
            kernels,
            ..Job::default()
        };
        let mut report = program::examine(job, &mut |finding| suppressions.cover(finding), printed)?;
        self.complete(&mut report)?;
        report.suppressed += report.causes.extract_if(.., |cause| suppressions.cover(&cause.finding)).count() as u64;
        report
            .remarks
            .extend((report.suppressed > 0).then(|| format!("Suppressed: {}.", counted(report.suppressed, "finding"))));
        // A child's findings are not seen here.
        report
            .remarks
            .extend(suppressions.unused().filter(|_| report.children.is_empty() && self.output.child().is_none()));
        Ok(report)
    }
}

pub fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let checks = arguments.checks().map_err(io::Error::other)?;
    let mut suppressions = Suppressions::read(&arguments.suppressions).map_err(io::Error::other)?;
    let is_same = |one: &PathBuf, other: &PathBuf| {
        one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
    };
    if let Some(path) =
        arguments.output.report.as_ref().filter(|report| arguments.suppressions.iter().any(|it| is_same(it, report)))
    {
        return Err(io::Error::other(format!(
            "{} has the suppressions. Give `--report` another file.",
            path.display()
        )));
    }
    arguments.output.deliver(|printed| arguments.examine(checks, &mut suppressions, printed))
}
