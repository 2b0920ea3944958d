//! The command line of `cudap debug`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use cudap_debugger::control::{Checks, MemorySettings, OnApiError, Techniques};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::SourceMap;
use cudap_service::slurm::parse_job_id;

use super::script::Step;
use super::settings::{Settings, Target};

#[derive(clap::Args)]
#[command(
    override_usage = "cudap debug [OPTIONS] -- PROGRAM [ARGS]...\n       cudap debug [OPTIONS] --core DUMP\n       cudap debug [OPTIONS] --pid N\n       cudap debug [OPTIONS] --job ID --rank N",
    after_help = "Type `help` at the prompt for the commands.\n\nExit status: 0, or that of `quit N`. 1 if a command of a batch or a pipe has failed. 2 if nothing could be debugged."
)]
pub(crate) struct Arguments {
    /// The program to debug. `run` starts it
    #[arg(required_unless_present_any = ["args", "core", "pid", "job"])]
    program: Option<OsString>,
    /// The same with its arguments, or its arguments alone
    #[arg(last = true)]
    args: Vec<OsString>,
    /// Open this GPU core dump
    #[arg(short, long, value_name = "DUMP", conflicts_with_all = ["program", "args", "pid"])]
    core: Option<PathBuf>,
    /// Attach to this process, and leave it running at the end
    #[arg(short, long, value_name = "N", conflicts_with_all = ["program", "args"], value_parser = value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// The same for one rank of this Slurm job
    #[arg(long, value_name = "ID", value_parser = parse_job_id, requires = "rank", conflicts_with_all = ["program", "args", "core", "pid", "memcheck", "data_breakpoints"])]
    job: Option<String>,
    /// That rank
    #[arg(long, value_name = "N", requires = "job")]
    rank: Option<u32>,
    /// On the rank's node: its process
    #[arg(long, hide = true)]
    rank_pid: Option<i32>,
    #[command(flatten)]
    pub(super) steps: Steps,
    /// Quit after those commands, or at the first that fails
    #[arg(long)]
    pub(super) batch: bool,
    /// Print one JSON object for each command, and nothing else, on standard output
    #[arg(long)]
    pub(super) json: bool,
    /// Where sources that were built under one path are now
    #[arg(long, value_name = "BUILT=LOCAL", value_parser = SourceMap::pair)]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Search this folder for sources that are missing
    #[arg(long, short = 'd', alias = "directory", value_name = "FOLDER")]
    source_folders: Vec<PathBuf>,
    /// Stop only in the kernels of this name or glob. One that starts with `!` excludes
    #[arg(long, value_name = "NAME")]
    kernels: Vec<String>,
    /// Stop at the start of each launch of those kernels
    #[arg(long)]
    break_on_launch: bool,
    /// Stop before each invalid memory access
    #[arg(long, conflicts_with_all = ["core", "pid"])]
    memcheck: bool,
    /// Prepare the kernels for `watch` on the GPU's memory
    #[arg(long, conflicts_with_all = ["core", "pid"])]
    data_breakpoints: bool,
    /// What a failed CUDA call leads to
    #[arg(long, value_name = "ACTION", default_value = "report")]
    on_api_error: ApiErrorAction,
    /// Attach to the GPU as soon as CUDA starts
    #[arg(long)]
    no_late_attach: bool,
    /// Test all conditions in the debugger, and none on the GPU
    #[arg(long)]
    no_device_conditions: bool,
    /// gdb's `-q` and `-nx`, which ask for what cudap does anyway
    #[arg(short, long, short_alias = 'n', alias = "nx", hide = true, action = ArgAction::Count)]
    quiet: u8,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ApiErrorAction {
    Stop,
    Report,
    Hide,
}

impl Arguments {
    /// The job and the rank, if that has yet to be found.
    pub(crate) fn remote_rank(&self) -> Option<(&str, u32)> {
        self.job.as_deref().zip(self.rank).filter(|_| self.rank_pid.is_none())
    }

    /// On the rank's node: its process.
    pub(crate) fn local_rank(&self) -> Option<HostThreadId> {
        self.rank_pid.map(HostThreadId)
    }

    pub(super) fn settings(&self) -> Settings {
        let words: Vec<_> = self.program.iter().chain(&self.args).cloned().collect();
        let target = match (&self.core, self.pid.or(self.rank_pid)) {
            (Some(dump), _) => Target::Dump(dump.clone()),
            (_, Some(pid)) => Target::Process(HostThreadId(pid)),
            _ => Target::program(&words),
        };
        Settings {
            source_map: self.source_map.clone(),
            source_folders: self.source_folders.clone(),
            kernels: self.kernels.clone(),
            break_on_launch: self.break_on_launch,
            techniques: Techniques { device_conditions: !self.no_device_conditions, late_attach: !self.no_late_attach },
            memory: MemorySettings {
                checks: if self.memcheck { Checks::DEFAULT } else { Checks::default() },
                data_breakpoints: self.data_breakpoints,
                ..MemorySettings::default()
            },
            on_api_error: match self.on_api_error {
                ApiErrorAction::Stop => OnApiError::Stop,
                ApiErrorAction::Report => OnApiError::Report,
                ApiErrorAction::Hide => OnApiError::Hide,
            },
            ..Settings::new(target)
        }
    }
}

/// `-ex` and `-x`, in the order in which they were given.
pub(super) struct Steps(pub(super) Vec<Step>);

impl clap::Args for Steps {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name, value| Arg::new(name).long(name).value_name(value).action(ArgAction::Append);
        let line = option("ex", "COMMAND").alias("eval-command").help("Run this command first. Also written -ex");
        let file = option("command", "FILE").short('x').help("Run the commands of this file first");
        command.arg(line.allow_hyphen_values(true)).arg(file.value_parser(value_parser!(PathBuf)))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let lines = matches.get_many("ex").into_iter().flatten().cloned().map(Step::Lines);
        let files = matches.get_many("command").into_iter().flatten().cloned().map(Step::File);
        let mut steps: Vec<_> = places("ex").zip(lines).chain(places("command").zip(files)).collect();
        steps.sort_by_key(|(place, _)| *place);
        Ok(Self(steps.into_iter().map(|(_, step)| step).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|steps| *self = steps)
    }
}

/// cudap's command line with a second dash on the long options that gdb takes with one, and `--` for `--args`.
pub(crate) fn respell_gdb_options(mut words: Vec<OsString>) -> Vec<OsString> {
    const LONG: [&str; 8] = ["-ex", "-eval-command", "-command", "-batch", "-core", "-pid", "-quiet", "-nx"];
    let is_debug = words.first().is_some_and(|command| command == "debug");
    for word in words.iter_mut().filter(|_| is_debug) {
        match word.to_str().unwrap_or_default() {
            "--" | "--args" | "-args" => {
                *word = "--".into();
                break;
            }
            text if text.split('=').next().is_some_and(|name| LONG.contains(&name)) => {
                *word = format!("-{text}").into()
            }
            _ => {}
        }
    }
    words
}
