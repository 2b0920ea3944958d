//! The program's descendants that use CUDA. The Debugger API serves one program in each process, so each gets a worker:
//! a cudap with the same options, whose report is merged into this one's.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use cudap_debugger::control::Child;
use serde::{Deserialize, Serialize};

use super::inputs::{HangCheck, Input, InputSender};
use crate::report::{ProblemRecord, Report};

/// How long workers get to answer, beyond the time for a dump.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The option that makes a cudap the worker for a process.
const CHILD_OPTION: &str = "--child=";

/// A worker's results so far. It prints one as a line of JSON whenever they change.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct WorkerUpdate {
    pub(super) report: Report,
    /// The text of each of the report's findings.
    pub(super) finding_texts: Vec<String>,
    /// The text of the rest of the report.
    pub(super) text: String,
    /// When the child first failed, in seconds since 1970.
    pub(super) failed_at: Option<f64>,
    pub(super) stage: Stage,
    /// Whether the child or one of its own has started CUDA, or tried to.
    pub(super) has_reached_cuda: bool,
    /// In the answer to a query: the remark that the program does not hang, or else why that is not known.
    pub(super) verdict: Option<Result<String, String>>,
}

/// How far a run is when it publishes its results.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// More may follow.
    #[default]
    Running,
    /// A worker has made the hang check that its parent waits for.
    Checked,
    /// The run is over.
    Final,
}

struct Worker {
    child: Child,
    /// Whether it was started only so that someone could have a prompt on the child.
    is_for_visitor: bool,
    /// Closing it makes the worker detach from its child.
    requests: Option<ChildStdin>,
    updates: Receiver<WorkerUpdate>,
    latest: WorkerUpdate,
}

#[derive(Default)]
pub(super) struct Workers(Vec<Worker>);

impl Workers {
    pub(super) fn start(&mut self, child: Child, is_for_visitor: bool, inputs: InputSender) -> io::Result<()> {
        let (mut arguments, mut command) =
            (cudap_supervisor::arguments().peekable(), cudap_supervisor::engine_command());
        command.args(arguments.next()).arg(format!("{CHILD_OPTION}{}", child.pid));
        // This cudap may be a worker itself.
        arguments.next_if(|word| OsStr::as_encoded_bytes(word).starts_with(CHILD_OPTION.as_bytes()));
        // The child may be in another process group, and outlive a kill of this one.
        command.args(arguments).process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (requests, output, (sender, updates)) = (process.stdin.take(), process.stdout.take(), mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            for line in output.into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok)) {
                if let Ok(update) = serde_json::from_str(&line) {
                    let _ = sender.send(update);
                }
                inputs.send(Input::WorkerUpdate);
            }
            drop(sender);
            process.wait()
        })?;
        self.0.push(Worker { child, is_for_visitor, requests, updates, latest: WorkerUpdate::default() });
        Ok(())
    }

    /// Has each check its child for a hang, and waits until they have.
    pub(super) fn check_for_hangs(&mut self, check: HangCheck) {
        for requests in self.0.iter_mut().filter_map(|worker| worker.requests.as_mut()) {
            let _ = requests.write_all(&[check.encode()]);
        }
        self.wait_for(Stage::Checked, check.dump_limit());
    }

    /// Has each detach from its child, if that is still running, and waits for their final reports.
    pub(super) fn finish(&mut self) {
        self.0.iter_mut().for_each(|worker| worker.requests = None);
        // One may be saving a dump, or detaching.
        self.wait_for(Stage::Final, HangCheck::Timeout.dump_limit());
        for worker in self.unfinished() {
            let message = "Its cudap has given no last report.".into();
            worker.latest.report.problems = vec![ProblemRecord { dump: None, message }];
        }
    }

    fn unfinished(&mut self) -> impl Iterator<Item = &mut Worker> {
        self.0.iter_mut().filter(|worker| worker.latest.stage != Stage::Final)
    }

    fn wait_for(&mut self, stage: Stage, time: Duration) {
        let deadline = Instant::now() + time + ANSWER_TIMEOUT;
        for worker in self.unfinished() {
            worker.latest.stage = Stage::Running;
            while ![stage, Stage::Final].contains(&worker.latest.stage)
                && let Ok(update) = worker.updates.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                worker.latest = update;
            }
        }
    }

    /// The latest update about each child, in the order in which they failed. A visit does not add a child.
    pub(super) fn updates(&mut self) -> Vec<(Child, WorkerUpdate)> {
        for worker in &mut self.0 {
            worker.updates.try_iter().for_each(|update| worker.latest = update);
        }
        let reported = self.0.iter().filter(|worker| !worker.is_for_visitor || worker.latest.has_reached_cuda);
        let mut updates: Vec<_> = reported.map(|worker| (worker.child.clone(), worker.latest.clone())).collect();
        let failed_at = |(_, update): &(Child, WorkerUpdate)| update.failed_at.unwrap_or(f64::MAX);
        updates.sort_by(|one, other| failed_at(one).total_cmp(&failed_at(other)));
        updates
    }
}
