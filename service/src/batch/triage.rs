//! Triage of a live program: its faults, hangs and failed calls.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use cudap_debugger::backend::host::StartMode;
use cudap_debugger::ids::HostThreadId;

use super::inputs::InputQueue;
use super::monitor::{self, Job, SaveDump};
use super::query::{self, Depth, QueryError};
use super::survey::Survey;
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
    /// How long work may make no progress before that is reported.
    pub stall: Option<Duration>,
    /// What is looked at with a process that is running already.
    pub scope: Scope,
    /// Where to save the first fault or hang.
    pub save: Option<SaveDump>,
    /// Whether the program runs without the Debugger API until it faults.
    pub late_attach: bool,
}

/// What else is looked at with a process that is running already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The other ranks of its job on this machine.
    Job,
    /// Nothing, since the cudap that has started this one sees to those.
    Process,
    /// Not even whether a wait of its ends.
    OneLook,
}

impl Triage {
    /// Monitors the program to its end. One that was running already is checked once, and left running.
    pub fn run(self, reporter: &mut dyn Reporter) -> io::Result<Outcome> {
        let Self { program, process, timeout, stall, scope, save, late_attach } = self;
        let running = process.filter(|(_, mode)| *mode == StartMode::Attached).map(|(pid, _)| pid);
        let mut survey = match running.filter(|_| scope == Scope::Job && !reporter.is_attended()) {
            Some(pid) => Survey::begin(&[pid], stall, timeout.is_some()),
            None => Survey::alone(stall),
        };
        let looks_once = scope == Scope::OneLook || survey.has_overdue();
        if let Some(answer) =
            running.filter(|_| timeout.is_none() && save.is_none()).and_then(|pid| survey.without_gpu(pid))
        {
            return Ok(relayed(Ok(answer), survey, false));
        }
        if let Some(pid) = running.filter(|_| !reporter.is_attended())
            && let Some(mut answer) = query::ask(pid, Depth::Gpu)
        {
            let wait = answer.iter().flat_map(|it| &it.report.observations).find_map(|seen| seen.wait.as_ref());
            if wait.is_some_and(|it| it.group.is_none() && !it.overdue && !looks_once) && survey.await_verdict(&[pid]) {
                answer = query::ask(pid, Depth::Gpu).unwrap_or(answer);
            }
            return Ok(relayed(answer, survey, timeout.is_some() || save.is_some()));
        }
        let job = Job { program: &program, process, timeout, stall, looks_once, save, late_attach, ..Job::default() };
        let monitor = || monitor::run(job, &mut |_| false, reporter, &InputQueue::new()?);
        let (mut results, session) = if timeout.is_some() { survey.give_way_during(monitor) } else { monitor() }?;
        if running.is_some() {
            results.withheld.take().into_iter().for_each(|seen| survey.add(seen));
            survey.finish_into(&mut results);
            results.settle();
        }
        results.remarks.extend(results.is_clean.then(|| ALL_CLEAR.into()));
        let own = results.exit.filter(|_| running.is_none() && !results.has_findings());
        Ok(Outcome { exit: own.unwrap_or(results.status()), results, session: Some(session) })
    }
}

/// The outcome for a process that another cudap monitors. That one only says what it sees now.
fn relayed(answer: Result<WorkerUpdate, QueryError>, mut survey: Survey, has_options: bool) -> Outcome {
    let problem = |message| ProblemRecord { dump: None, message };
    let WorkerUpdate { mut report, finding_texts, text, verdict, .. } = answer.unwrap_or_else(|error| WorkerUpdate {
        report: Report { problems: vec![problem(error.to_string())], ..Report::default() },
        ..WorkerUpdate::default()
    });
    let ignored =
        "`--timeout` and `--save` have no effect on a process that runs under another cudap. Give them to that one.";
    report.problems.extend(has_options.then(|| problem(ignored.into())));
    report.observations.drain(..).for_each(|seen| survey.add(seen));
    let mut results = Results { verdict, ..Results::default() };
    survey.finish_into(&mut results);
    results.settle();
    report.observations.clone_from(&results.observations);
    report.problems.append(&mut results.problems);
    report.remarks.extend(results.remarks.iter().cloned());
    results.remarks.splice(..0, finding_texts.into_iter().chain(text.lines().map(String::from)));
    Outcome::stored(report.with_collective_hangs(), results)
}
