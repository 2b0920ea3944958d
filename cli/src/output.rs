//! Printing the results of `triage` and `check`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use cudap_debugger::backend::host::Exit;
use cudap_debugger::control::OnApiError;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, wait_for_other_ranks};
use cudap_debugger::symbols::SourceMap;
use cudap_debugger::text::{parse_seconds, printable, printable_json};
use cudap_service::batch::{Outcome, Reporter, Results, Stage, TextReport};
use cudap_service::report::Report;
use cudap_service::{Session, engine};
use cudap_supervisor::{Group, Supervisor};

use crate::debug::{Handover, Settings};
use crate::report_file::ReportFile;

#[derive(clap::Args)]
pub(crate) struct OutputOptions {
    /// Print JSON, and nothing else, on standard output
    #[arg(long)]
    json: bool,
    /// Write the JSON to this file. In a FOLDER/, each rank writes its own
    #[arg(long, value_name = "FILE")]
    pub(crate) report: Option<PathBuf>,
    /// Where sources that were built under one path are now
    #[arg(long, value_name = "BUILT=LOCAL", value_parser = SourceMap::pair)]
    pub(crate) source_map: Vec<(PathBuf, PathBuf)>,
    /// Give the prompt of `cudap debug` at the first finding
    #[arg(long, conflicts_with = "json")]
    debug: bool,
    /// What that prompt debugs.
    #[arg(skip)]
    prompt: Option<Settings>,
    /// Be the worker for this child of the program, and report to the cudap that has launched the program
    #[arg(long, hide = true)]
    child: Option<i32>,
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text).ok_or("write a time above zero, such as 30, 2.5 or 10m")
}

impl OutputOptions {
    /// The process to monitor, if this cudap is a worker.
    pub(crate) fn child(&self) -> Option<HostThreadId> {
        self.child.map(HostThreadId)
    }

    /// The process group of an engine that may give a prompt.
    pub(crate) fn prompt_group(&self) -> Option<Group> {
        self.debug.then_some(Group::Session)
    }

    /// The same options with the settings for `--debug`, which a worker ignores.
    pub(crate) fn with_prompt(self, settings: Settings) -> Self {
        let settings = Settings { source_map: self.source_map.clone(), on_api_error: OnApiError::Stop, ..settings };
        Self { prompt: (self.debug && self.child.is_none()).then_some(settings), ..self }
    }

    pub(crate) fn sources(&self) -> SourceMap {
        SourceMap::new(self.source_map.iter().cloned())
    }

    /// Calls `run` on the engine thread, prints its results, and exits as it says. `placement` is the program's.
    pub(crate) fn print_run(
        &self,
        placement: &Placement,
        run: impl FnOnce(&mut dyn Reporter) -> io::Result<Outcome> + Send,
    ) -> io::Result<ExitCode> {
        // The file is opened first, so that a long run is not lost for one that cannot be written.
        let file = self
            .report
            .as_deref()
            .filter(|_| self.child.is_none())
            .map(|path| ReportFile::create(path, placement))
            .transpose()?;
        let stdout = engine::take_stdout()?;
        let handover = self.prompt.clone().map(|settings| Handover::prepare(settings, &stdout)).transpose()?;
        let work = || {
            let mut printer = Printer {
                options: self,
                file,
                stdout,
                sources: self.sources(),
                text: TextReport::default(),
                is_wrapper: false,
                has_printed: false,
            };
            let Outcome { results, exit, mut session } = run(&mut printer)?;
            let printed = printer.finish(&results);
            let exit = handover.map_or(Ok(exit), |handover| handover.prompt(&mut session, &results, exit))?;
            if let Some(session) = session.filter(Session::is_needed) {
                let _ = Supervisor::get().map(|supervisor| supervisor.release(exit.code() as u8));
                session.close();
            } else if results.was_interrupted() && self.child.is_none() {
                wait_for_other_ranks();
            }
            printed.map(|()| exit)
        };
        on_engine_thread(work)
    }
}

/// Calls `work` on the engine thread, and exits as it says.
pub(crate) fn on_engine_thread(work: impl FnOnce() -> io::Result<Exit> + Send) -> io::Result<ExitCode> {
    let bug = |_| Err(io::Error::other("This is a bug in cudap. Please report it."));
    match std::thread::scope(|scope| engine::thread().spawn_scoped(scope, work)?.join().unwrap_or_else(bug))? {
        Exit::Code(code) => Ok((code as u8).into()),
        Exit::Signal(number) => cudap_supervisor::exit_by_signal(number),
    }
}

struct Printer<'a> {
    options: &'a OutputOptions,
    file: Option<ReportFile>,
    stdout: File,
    sources: SourceMap,
    text: TextReport,
    /// Whether standard output is a program's, so that the text goes to standard error.
    is_wrapper: bool,
    has_printed: bool,
}

fn print_error(text: &str) {
    let _ = writeln!(io::stderr(), "cudap: {}", printable(text));
}

impl Printer<'_> {
    fn print(&mut self, text: &str) -> io::Result<()> {
        let gap = if !text.is_empty() && std::mem::replace(&mut self.has_printed, true) { "\n" } else { "" };
        let text = format!("{gap}{}", printable(text));
        match self.is_wrapper {
            // A reader that has gone must not cost the program its status.
            true => io::stderr().write_all(text.as_bytes()).or(Ok(())),
            false => self.stdout.write_all(text.as_bytes()),
        }
    }

    fn finish(mut self, results: &Results) -> io::Result<()> {
        let written = self.update(results, Stage::Final);
        if self.options.child.is_none() {
            results.problems().iter().for_each(|problem| print_error(&problem.message));
        }
        written
    }
}

impl Reporter for Printer<'_> {
    fn program_stdout(&mut self) -> io::Result<OwnedFd> {
        self.is_wrapper = true;
        match self.options.json {
            true => io::stderr().as_fd().try_clone_to_owned(),
            false => self.stdout.as_fd().try_clone_to_owned(),
        }
    }

    fn update(&mut self, results: &Results, stage: Stage) -> io::Result<()> {
        results.findings().for_each(|finding| finding.note_source(&self.sources));
        let local = |path: &Path| self.sources.local(path);
        if self.options.child.is_some() {
            return writeln!(self.stdout, "{}", serde_json::to_string(&results.worker_update(&local, stage))?);
        }
        let report = Report { unfinished: stage != Stage::Final, ..results.report(&local) };
        let json = serde_json::to_string_pretty(&report)? + "\n";
        let text = (!self.options.json).then(|| self.text.take(results, &local, stage));
        let stored = self.file.as_ref().map_or(Ok(()), |file| file.replace(json.as_bytes(), stage));
        let printed = match text {
            Some(text) => self.print(&text),
            None if stage == Stage::Final => self.stdout.write_all(printable_json(&json).as_bytes()),
            None => Ok(()),
        };
        stored.and(printed)
    }

    fn is_attended(&self) -> bool {
        self.options.prompt.is_some()
    }

    fn source_map(&self) -> SourceMap {
        self.options.sources()
    }

    /// With `--json` nothing is printed before the end, so a user who waits for the program gets the summaries.
    fn still_running(&mut self, results: &Results) {
        if self.options.json && self.options.child.is_none() {
            results.summaries().for_each(|summary| print_error(&summary));
        }
    }
}
