//! Triage of a live program: its faults, hangs and failed calls.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use cudap_debugger::backend::host::StartMode;
use cudap_debugger::ids::HostThreadId;

use super::inputs::InputQueue;
use super::monitor::{self, Job, SaveDump};
use super::query::{self, QueryError};
use super::{Outcome, Reporter, Results, WorkerUpdate};
use crate::report::{ProblemRecord, Report};

const ALL_CLEAR: &str = "No fault, hang or failed CUDA call in the whole run. The program exited with status 0. Bad accesses that do not fault were not looked for: `cudap check` finds those.";

/// The options of a triage.
pub struct Triage {
    /// The program to launch, and its arguments.
    pub program: Vec<OsString>,
    /// The process to attach to instead.
    pub process: Option<(HostThreadId, StartMode)>,
    /// When to check for a hang, and kill a launched program.
    pub timeout: Option<Duration>,
    /// Where to save the first fault or hang.
    pub save: Option<SaveDump>,
    /// Whether the program runs without the Debugger API until it faults.
    pub late_attach: bool,
}

impl Triage {
    /// Monitors the program to its end. One that was running already is checked once, and left running.
    pub fn run(self, reporter: &mut dyn Reporter) -> io::Result<Outcome> {
        let Self { program, process, timeout, save, late_attach } = self;
        if let Some((pid, StartMode::Attached)) = process
            && !reporter.is_attended()
            && let Some(answer) = query::ask(pid)
        {
            return Ok(relayed(answer, timeout.is_some() || save.is_some()));
        }
        let job = Job { program: &program, process, timeout, save, late_attach, ..Job::default() };
        let (mut results, session) = monitor::run(job, &mut |_| false, reporter, &InputQueue::new()?)?;
        results.remarks.extend(results.is_clean.then(|| ALL_CLEAR.into()));
        let was_running = matches!(process, Some((_, StartMode::Attached)));
        let own = results.exit.filter(|_| !was_running && !results.has_findings());
        Ok(Outcome { exit: own.unwrap_or(results.status()), results, session: Some(session) })
    }
}

/// The outcome for a process that another cudap monitors. That one only says what it sees now.
fn relayed(answer: Result<WorkerUpdate, QueryError>, has_options: bool) -> Outcome {
    let problem = |message| ProblemRecord { dump: None, message };
    let WorkerUpdate { mut report, finding_texts, text, .. } = answer.unwrap_or_else(|error| WorkerUpdate {
        report: Report { problems: vec![problem(error.to_string())], ..Report::default() },
        ..WorkerUpdate::default()
    });
    let ignored =
        "`--timeout` and `--save` have no effect on a process that runs under another cudap. Give them to that one.";
    report.problems.extend(has_options.then(|| problem(ignored.into())));
    let remarks = finding_texts.into_iter().chain(text.lines().map(String::from)).collect();
    Outcome::stored(report, Results { remarks, ..Results::default() })
}
