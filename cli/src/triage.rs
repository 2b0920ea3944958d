//! `cudap triage`: what went wrong, with no editor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::backend::host::StartMode;
use cudap_debugger::backend::live::check_dump_path;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, RankFile, is_folder};
use cudap_service::batch::{SaveDump, Scope, Triage, ranks_among, triage_dumps, triage_job, triage_ranks};
use cudap_service::slurm::{SlurmJob, parse_job_id};
use cudap_supervisor::Group;

use crate::debug::{Settings, Target};
use crate::output::{OutputOptions, seconds};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 1 with findings. With none, that of a program that has ended, or else 0, or 2 if the job could not be done."
)]
pub(crate) struct Arguments {
    /// GPU core dumps, reports, or folders of them
    #[arg(required_unless_present_any = ["program", "pid", "job"], conflicts_with_all = ["program", "pid"])]
    dumps: Vec<PathBuf>,
    /// A program to run, and its arguments
    #[arg(last = true)]
    program: Vec<OsString>,
    /// Attach to this process, look for a fault or a hang, and leave it running. Give several, or a launcher's, for all those ranks
    #[arg(long, value_name = "N", num_args = 1.., value_delimiter = ',', conflicts_with_all = ["program", "no_late_attach"], value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// The same for all ranks of this Slurm job
    #[arg(long, value_name = "ID", value_parser = parse_job_id, conflicts_with_all = ["dumps", "program", "pid", "run", "timeout", "no_late_attach", "debug"])]
    job: Option<String>,
    /// Of a folder with the reports of several runs, read only those of this one
    #[arg(long, value_name = "N", conflicts_with_all = ["program", "pid"])]
    run: Option<u32>,
    #[command(flatten)]
    output: OutputOptions,
    /// Look for a hang after this long, and end a program that cudap has started. Ctrl-C looks at once
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "dumps")]
    timeout: Option<Duration>,
    /// Report a launch or a collective that has been stuck for this long, and leave the program running
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "dumps")]
    stall: Option<Duration>,
    /// Look at no other rank of that process's job
    #[arg(long, hide = true)]
    alone: bool,
    /// Have that process start the engine
    #[arg(long, hide = true)]
    from_rank: bool,
    /// Do not wait to see whether a wait of that process ends
    #[arg(long, hide = true)]
    one_look: bool,
    /// Save the program's GPU as a core dump when it faults or hangs. In a FOLDER/, each rank saves its own
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dumps", "debug"])]
    save: Option<PathBuf>,
    /// Leave global memory out of that dump
    #[arg(long, requires = "save")]
    no_memory: bool,
    /// Attach the Debugger API as CUDA starts, which slows down each launch
    #[arg(long, conflicts_with = "dumps")]
    no_late_attach: bool,
}

impl Arguments {
    /// The process group of the engine, if there is a process to debug.
    pub(crate) fn engine_group(&self) -> Option<Group> {
        let usual = if self.program.is_empty() { self.pid.first().map(|_| Group::Own) } else { Some(Group::Shared) };
        self.output.prompt_group().or(usual)
    }

    pub(crate) fn starting_rank(&self) -> Option<HostThreadId> {
        self.pid.first().copied().filter(|_| self.from_rank).map(HostThreadId)
    }
}

/// The options for the cudap that looks at each of several ranks.
fn rank_options(output: &OutputOptions, save: Option<PathBuf>, no_memory: bool) -> io::Result<Vec<OsString>> {
    let mut options = Vec::<OsString>::new();
    if let Some(folder) = save {
        options.extend(["--save".into(), std::path::absolute(folder)?.join("").into()]);
    }
    options.extend(no_memory.then(|| "--no-memory".into()));
    for (built, local) in &output.source_map {
        options
            .push(["--source-map=".as_ref(), built.as_os_str(), "=".as_ref(), local.as_os_str()].join(OsStr::new("")));
    }
    Ok(options)
}

pub(crate) fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let Arguments { dumps, program, pid, job, run, output, timeout, stall, save, no_memory, no_late_attach, .. } =
        arguments;
    if let Some(name) = job {
        let (job, options) =
            (SlurmJob::find(&name).map_err(io::Error::other)?, rank_options(&output, save, no_memory)?);
        return output.print_run(&Placement::default(), |_| triage_job(&job, stall, options).map_err(io::Error::other));
    }
    let (mut ranks, has_prompt) = (Vec::from_iter(pid.into_iter().map(HostThreadId)), output.prompt_group().is_some());
    if !arguments.alone && !has_prompt {
        ranks = ranks_among(&ranks);
    }
    if ranks.len() > 1 {
        if has_prompt {
            return Err(io::Error::other("`--debug` gives a prompt on one process. Give `--pid` only that one."));
        }
        let mut options = rank_options(&output, save, no_memory)?;
        options.extend(timeout.map(|time| format!("--timeout={}", time.as_secs_f64()).into()));
        return output.print_run(&Placement::default(), |_| Ok(triage_ranks(&ranks, stall, &options)));
    }
    let pid = ranks.pop();
    let target = pid.map_or_else(|| Target::program(&program), Target::Process);
    let output = output.with_prompt(Settings::new(target));
    let attached = pid.map(|pid| (pid, StartMode::Attached));
    let process = output.child().map(|pid| (pid, StartMode::Child)).or(attached);
    let placement = process.map_or_else(Placement::own, |(pid, _)| Placement::of(pid));
    let save = match save {
        Some(folder) if is_folder(&folder) => Some(RankFile::new(&folder, &placement, "nvcudmp")?.path),
        file => file,
    };
    if let (Some(path), None) = (&save, output.child()) {
        check_dump_path(path).map_err(io::Error::other)?;
    }
    if program.is_empty() && pid.is_none() {
        return output
            .print_run(&placement, |_| Ok(triage_dumps(&dumps, run, output.report.as_deref(), &output.sources())));
    }
    let save = save.map(|path| SaveDump { path, with_memory: !no_memory });
    let late_attach = !no_late_attach;
    let scope = match (arguments.alone, arguments.one_look) {
        (_, true) => Scope::OneLook,
        (true, _) => Scope::Process,
        _ => Scope::Job,
    };
    let triage = Triage { program, process, timeout, stall, scope, save, late_attach };
    output.print_run(&placement, |reporter| triage.run(reporter))
}
