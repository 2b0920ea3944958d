//! What is debugged and how, in a form from which each `run` can start afresh.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use cudap_debugger::backend::host::{Command, StartMode, Streams};
use cudap_debugger::control::{self, MemorySettings, OnApiError, Techniques};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::{KernelFilter, SourceMap, Workspace};
use cudap_service::batch::VisitSettings;
use cudap_service::{Config, Debuggee};

#[derive(Clone)]
pub(crate) enum Target {
    Program(Command),
    Dump(PathBuf),
    Process(HostThreadId),
}

impl Target {
    /// The program that is the first of `words`, with the others as its arguments.
    pub(crate) fn program(words: &[OsString]) -> Self {
        let (program, args) = words.split_first().map(|(it, args)| (it.into(), args.into())).unwrap_or_default();
        Self::Program(Command { program, args, ..Command::default() })
    }
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) target: Target,
    pub(crate) source_map: Vec<(PathBuf, PathBuf)>,
    pub(crate) source_folders: Vec<PathBuf>,
    pub(crate) kernels: Vec<String>,
    pub(crate) break_on_launch: bool,
    pub(crate) techniques: Techniques,
    pub(crate) memory: MemorySettings,
    pub(crate) on_api_error: OnApiError,
}

impl Settings {
    pub(crate) fn new(target: Target) -> Self {
        let (source_map, source_folders, kernels, break_on_launch, techniques, memory, on_api_error) =
            Default::default();
        Self { target, source_map, source_folders, kernels, break_on_launch, techniques, memory, on_api_error }
    }

    /// Those that apply to a process which runs under another cudap.
    pub(super) fn for_visit(&self) -> VisitSettings {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone()).into();
        VisitSettings {
            folder: std::env::current_dir().unwrap_or_default().into(),
            source_map: self.source_map.iter().map(|(built, local)| (built.into(), absolute(local))).collect(),
            source_folders: self.source_folders.iter().map(absolute).collect(),
            device_conditions: self.techniques.device_conditions,
        }
    }

    /// The options that were given and do not apply to such a process.
    pub(super) fn lost_in_visit(&self) -> impl Iterator<Item = &'static str> + use<> {
        let options = [
            (!self.kernels.is_empty(), "--kernels"),
            (self.break_on_launch, "--break-on-launch"),
            (self.on_api_error != OnApiError::default(), "--on-api-error"),
            (!self.techniques.late_attach, "--no-late-attach"),
        ];
        options.into_iter().filter_map(|(is_given, option)| is_given.then_some(option))
    }

    pub(super) fn config(&self, streams: impl FnOnce() -> io::Result<Streams>) -> io::Result<Config> {
        let debuggee = match &self.target {
            Target::Program(command) => Debuggee::Program(command.clone(), streams()?),
            Target::Dump(path) => Debuggee::Dump(path.clone()),
            Target::Process(pid) => Debuggee::Process(*pid, StartMode::Attached),
        };
        let debugger = control::Config {
            sources: SourceMap::new(self.source_map.iter().cloned())
                .with_workspace(Workspace::here(self.source_folders.clone())),
            kernels: KernelFilter::new(self.kernels.iter().map(String::as_str)),
            break_on_launch: self.break_on_launch,
            techniques: self.techniques,
            memory: self.memory,
            ..control::Config::default()
        };
        let stop_on_entry = matches!(self.target, Target::Process(_));
        Ok(Config { debugger, stop_on_entry, on_api_error: self.on_api_error, ..Config::new(debuggee) })
    }
}
