//! A run under the memory checker.

mod sanitizer;
mod suppressions;

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use cudap_debugger::backend::host::{Exit, StartMode};
use cudap_debugger::control::Checks;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::KernelFilter;
use cudap_debugger::text::{counted, grouped};

pub use suppressions::{SuppressionError, Suppressions};

use super::inputs::InputQueue;
use super::monitor::{self, Job};
use super::results::Results;
use super::{Outcome, Reporter};

/// The options of a check.
pub struct Check {
    /// The program to launch, and its arguments.
    pub program: Vec<OsString>,
    /// In a worker: the descendant of that program to check instead.
    pub child: Option<HostThreadId>,
    /// When to check for a hang, and kill the program.
    pub timeout: Option<Duration>,
    /// What to look for.
    pub checks: Checks,
    /// The kernels to check.
    pub kernels: KernelFilter,
    /// The findings to leave out.
    pub suppressions: Suppressions,
    /// Whether to run the program again under compute-sanitizer if some kernels cannot be checked.
    pub sanitizer: bool,
    /// Whether the program runs without the Debugger API until there is something to look at.
    pub late_attach: bool,
}

impl Check {
    /// Checks the program to its end.
    pub fn run(mut self, reporter: &mut dyn Reporter) -> io::Result<Outcome> {
        let job = Job {
            program: &self.program,
            process: self.child.map(|pid| (pid, StartMode::Child)),
            timeout: self.timeout,
            checks: self.checks,
            late_attach: self.late_attach,
            kernels: std::mem::take(&mut self.kernels),
            ..Job::default()
        };
        let inputs = InputQueue::new()?;
        let (mut results, session) = monitor::run(job, &mut |it| self.suppressions.matches(it), reporter, &inputs)?;
        let own = results.groups.len();
        self.handle_unchecked_kernels(&mut results, &inputs)?;
        let suppressed = results.groups.extract_if(own.., |group| self.suppressions.matches(&group.finding)).count();
        results.suppressed += suppressed as u64;
        describe_clean_run(self.checks, self.child.is_some(), &mut results);
        if results.suppressed > 0 {
            results.remarks.push(format!("Suppressed: {}.", counted(results.suppressed, "finding")));
        }
        // A rule may have matched in another process.
        if results.children.is_empty() && self.child.is_none() {
            results.remarks.extend(self.suppressions.unused());
        }
        // A shell ends its loop only for a command that has died of Ctrl-C.
        let interrupted = results.exit.filter(|it| *it == Exit::Signal(nix::libc::SIGINT) && !results.has_findings());
        Ok(Outcome { exit: interrupted.unwrap_or(results.status()), results, session: Some(session) })
    }

    fn handle_unchecked_kernels(&self, results: &mut Results, inputs: &InputQueue) -> io::Result<()> {
        let Some(coverage) = results.coverage.as_ref().filter(|coverage| !coverage.unchecked.is_empty()) else {
            return Ok(());
        };
        if self.sanitizer && self.child.is_none() && !results.was_interrupted {
            return sanitizer::run(&self.program, self.timeout, results, inputs);
        }
        if coverage.is_left_to_agent() {
            return Ok(());
        }
        if coverage.checked.is_empty() {
            results.add_problem("None of the program's kernels could be checked.".into());
        }
        let offer =
            "compute-sanitizer needs no PTX, and is installed. Add `--sanitizer` to have it run the program too.";
        results.remarks.extend(sanitizer::find().filter(|_| !self.sanitizer).map(|_| offer.into()));
        Ok(())
    }
}

/// Says of a run with no finding what was looked for, and in how much of the program.
fn describe_clean_run(checks: Checks, is_child: bool, results: &mut Results) {
    results.is_clean &= !results.has_findings() && results.problems.is_empty();
    let Some(coverage) = results.coverage.as_ref().filter(|_| results.is_clean) else { return };
    let (checked, all) = (coverage.checked.len() as u64, (coverage.checked.len() + coverage.unchecked.len()) as u64);
    let kernels = checks
        .has_kernels()
        .then(|| format!(", in {} of {} and in the host's calls", grouped(checked), counted(all, "kernel")));
    let sought =
        format!("The checks were for {}{}.{}", checks.sought(), kernels.unwrap_or_default(), coverage.others());
    match coverage.has_pool && (checks.has(Checks::GLOBAL) || checks.has(Checks::FREE)) {
        true => results.add_problem(format!(
            "Bad accesses may have been missed, since a pool hid the bounds of its buffers. {sought}"
        )),
        // Such as a worker that only compiles.
        false if is_child && all == 0 && checks.has_kernels() => {}
        false => results.remarks.push(format!("No finding. The program exited with status 0. {sought}")),
    }
}
