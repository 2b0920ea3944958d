//! `cudap triage`: what went wrong, with no editor.

mod dumps;
mod json;
mod program;
mod report;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::breakpoints::SourceMap;
use cudap_debugger::text::{parse_seconds, printable};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 with no finding, 1 with findings, 2 if the job could not be done.")]
pub struct Arguments {
    /// GPU core dumps, or folders of them
    #[arg(required_unless_present = "program", conflicts_with = "program")]
    dumps: Vec<PathBuf>,
    /// A program to run, and its arguments
    #[arg(last = true)]
    program: Vec<OsString>,
    /// Print JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,
    /// Write the JSON to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Look for a hang after this long, and end the program. Ctrl-C does the same at once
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
    /// Where sources that were built under one path are now
    #[arg(long, value_name = "BUILT=LOCAL", value_parser = prefixes)]
    source_map: Vec<(PathBuf, PathBuf)>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text).ok_or("write a time above zero, such as 30, 2.5 or 10m")
}

fn prefixes(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (built, local) = text.split_once('=').ok_or("write two paths with `=` between them")?;
    Ok((built.into(), std::path::absolute(local).unwrap_or(local.into())))
}

pub fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let unwritable = |path: &PathBuf, error| {
        io::Error::other(format!("Cannot write {}: {error}. Give `--report` another file.", path.display()))
    };
    // A long run must not be lost for a file that cannot be written, and a dump must not be lost for a slip.
    let open = |path: &PathBuf| match dumps::is_binary(path) {
        true => Err(unwritable(path, io::Error::other("it is a dump or a program"))),
        false => std::fs::File::create(path).map_err(|error| unwritable(path, error)),
    };
    let file = arguments.report.as_ref().map(open).transpose()?;
    let mut out = crate::server::take_stdout()?;

    let examine = || match arguments.program.is_empty() {
        true => Ok(dumps::examine(&arguments.dumps, arguments.report.as_deref())),
        false if arguments.json => program::examine(&arguments, &mut io::stderr()),
        false => program::examine(&arguments, &mut &out),
    };
    let engine = std::thread::Builder::new().stack_size(crate::server::ENGINE_STACK);
    let report = std::thread::scope(|scope| {
        engine
            .spawn_scoped(scope, examine)?
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("This is a bug in cudap. Please report it.")))
    })?;

    let sources = SourceMap::new(arguments.source_map.iter().cloned());
    let local = |path: &std::path::Path| sources.local(path);
    let json = format!("{:#}\n", json::of(&report, &local));
    if let Some((mut file, path)) = file.zip(arguments.report.as_ref()) {
        file.write_all(json.as_bytes()).map_err(|error| unwritable(path, error))?;
    }
    out.write_all(if arguments.json { json } else { printable(&report.text(&local)) }.as_bytes())?;
    report.problems.iter().try_for_each(|problem| writeln!(io::stderr(), "cudap: {}", printable(&problem.message)))?;
    Ok(report.status().into())
}
