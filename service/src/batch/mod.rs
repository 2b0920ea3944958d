//! Runs with no user: `cudap triage` and `cudap check`.
//!
//! A monitor drives a [`Session`](crate::Session) to the program's end, and collects [`Results`]. Each descendant that
//! uses CUDA is monitored by a worker, which is another cudap with the same command line.

mod check;
mod dumps;
mod inputs;
mod interruption;
mod job_text;
mod live_job;
mod local_ranks;
mod monitor;
mod observation;
mod query;
mod reports;
mod results;
mod survey;
mod text;
mod triage;
mod visit;
mod workers;

use std::io;
use std::os::fd::OwnedFd;

use cudap_debugger::backend::host::Exit;
use cudap_debugger::symbols::SourceMap;

pub use check::{Check, SuppressionError, Suppressions};
pub use dumps::{is_binary, triage_dumps};
pub use live_job::{ranks_among, triage_job, triage_node, triage_ranks};
pub use monitor::SaveDump;
pub use results::Results;
pub use text::TextReport;
pub use triage::{Scope, Triage};
pub use visit::{Visit, VisitError, VisitSettings};
pub use workers::{Stage, WorkerUpdate};

use crate::Session;
use crate::report::{ProblemRecord, Report};

/// The front end of a batch run.
pub trait Reporter {
    /// The standard output for a program that cudap launches.
    fn program_stdout(&mut self) -> io::Result<OwnedFd>;

    /// Publishes what is known so far. A job may be killed with cudap at any moment, and its findings must not be lost.
    fn update(&mut self, results: &Results, stage: Stage) -> io::Result<()>;

    /// The program has failed a while ago, and is still running.
    fn still_running(&mut self, results: &Results);

    /// Whether the run is to end at its first finding, and leave the program stopped there for a user.
    fn is_attended(&self) -> bool;

    /// Where that user's source files are.
    fn source_map(&self) -> SourceMap;
}

/// How a batch run has ended. The final [`Reporter::update`] is left to the caller.
pub struct Outcome {
    /// What was found.
    pub results: Results,
    /// How cudap is to exit.
    pub exit: Exit,
    /// The session of a live program, which has to be [closed](Session::close).
    pub session: Option<Session>,
}

impl Outcome {
    /// That of a report that was merged or received, and that includes `results`.
    fn stored(report: Report, results: Results) -> Self {
        let shown = |it: &ProblemRecord| ProblemRecord { message: job_text::one_line(&it.message), ..it.clone() };
        let problems = report.problems.iter().map(shown).collect();
        let results = Results { problems, stored: Some(report), ..results };
        Self { exit: results.status(), results, session: None }
    }
}
