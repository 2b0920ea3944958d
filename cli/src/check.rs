//! `cudap check`: the memory checker, with no editor.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::control::{Checks, MemorySettings};
use cudap_debugger::launcher::Placement;
use cudap_debugger::symbols::KernelFilter;
use cudap_service::batch::{Check, Suppressions};
use cudap_supervisor::Group;

use crate::debug::{Settings, Target};
use crate::output::{OutputOptions, seconds};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 with no finding, 1 with findings, 2 if nothing was checked, a pool hid the bounds, or the program failed with no finding."
)]
pub(crate) struct Arguments {
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    output: OutputOptions,
    /// The default is memory (global, shared, local, free and leak), race, init and sync. There are also nan, inf, default and all
    #[arg(long, value_name = "CHECK,...")]
    checks: Vec<String>,
    /// Check only the kernels of this name or glob. One that starts with `!` excludes
    #[arg(long, value_name = "NAME")]
    kernels: Vec<String>,
    /// Leave out the findings that this file names, one KIND:PATTERN a line
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// If some kernels cannot be checked, run the program again under compute-sanitizer
    #[arg(long, conflicts_with = "debug")]
    sanitizer: bool,
    /// Look for a hang after this long, and end the program. Ctrl-C looks at once
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Attach the Debugger API as CUDA starts, which slows down each launch
    #[arg(long)]
    no_late_attach: bool,
}

impl Arguments {
    pub(crate) fn engine_group(&self) -> Group {
        self.output.prompt_group().unwrap_or(Group::Shared)
    }
}

fn chosen_checks(names: &[String]) -> io::Result<Checks> {
    match Checks::named(names.iter().map(String::as_str)).map_err(io::Error::other)? {
        _ if names.is_empty() => Ok(Checks::DEFAULT),
        chosen if chosen.any() => Ok(chosen),
        _ => Err(io::Error::other("`--checks` names no check. Leave it out to have the default ones.")),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub(crate) fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let Arguments { program, output, checks, kernels, suppressions: files, sanitizer, timeout, no_late_attach } =
        arguments;
    let (checks, suppressions) = (chosen_checks(&checks)?, Suppressions::read(&files).map_err(io::Error::other)?);
    if let Some(path) = output.report.as_ref().filter(|report| files.iter().any(|file| is_same_file(file, report))) {
        let message = format!("{} has the suppressions. Give `--report` another file.", path.display());
        return Err(io::Error::other(message));
    }
    let (memory, target) = (MemorySettings { checks, ..MemorySettings::default() }, Target::program(&program));
    let output = output.with_prompt(Settings { memory, kernels: kernels.clone(), ..Settings::new(target) });
    output.print_run(&Placement::own(), |reporter| {
        let kernels = KernelFilter::new(kernels.iter().map(String::as_str));
        let (child, late_attach) = (output.child(), !no_late_attach);
        Check { program, child, timeout, checks, kernels, suppressions, sanitizer, late_attach }.run(reporter)
    })
}
