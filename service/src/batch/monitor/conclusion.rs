//! What is reported of a run once it is over.

use cudap_debugger::backend::host::{Exit, is_crash, signal_name};
use cudap_debugger::diagnose::{Finding, FindingKind};

use super::Monitor;

impl Monitor<'_> {
    /// Takes the workers' final reports. Children that are still running are left so.
    fn finish_workers(&mut self) {
        self.workers.finish();
        let children = self.workers.updates();
        for (child, update) in &children {
            for problem in &update.report.problems {
                self.results.add_problem(format!("In {child}: {}", problem.message));
            }
            self.results.suppressed += update.report.suppressed.unwrap_or(0);
        }
        self.results.children = children;
    }

    pub(super) fn conclude(&mut self) {
        let (exit, unwatched) = (self.session.inspect().exit_status(), self.session.inspect().why_gpu_not_debugged());
        let has_failed = exit.is_some_and(|exit| exit.code() != 0);
        if has_failed {
            self.results.note_failure();
        }
        self.finish_workers();
        let (inspector, results, state) = (self.session.inspect(), &mut self.results, &self.state);
        (results.exit, results.has_reached_cuda) = (exit, inspector.has_reached_cuda());
        let (has_checked, coverage) = (self.job.checks.any() && unwatched.is_none(), inspector.coverage().clone());
        match has_checked {
            true => results.coverage = Some(coverage),
            false => results.remarks.extend(coverage.caveats),
        }
        let sought = if has_checked { "finding" } else { "fault, hang or failed CUDA call" };
        let is_explained = state.has_crashed || results.has_findings();
        results.remarks.extend(inspector.library_failure().filter(|_| has_failed && !is_explained));
        match (exit, unwatched) {
            (None, _) if state.is_abandoned && self.checked_at.is_none() && !state.has_faulted => {
                results.was_interrupted = true;
                results.add_problem("It was left running, and was not watched to its end.".into())
            }
            (None, _) if state.is_abandoned || inspector.is_attached() => {}
            (None, _) => {
                results.add_problem(self.warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
            }
            _ if is_explained => {}
            (Some(Exit::Signal(number)), _) if is_crash(number) => {
                let summary = format!("The program was ended by {}, with no fault on the GPU", signal_name(number));
                self.add(Finding { kind: FindingKind::HostSignal, summary, ..Finding::default() });
            }
            (_, Some(why)) if results.children.is_empty() => results.add_problem(format!("Nothing was checked. {why}")),
            (_, Some(_)) if !has_failed || results.first_failure().is_some() => {}
            _ if inspector.breakpoints().has_only_other_kernels() => results
                .add_problem("No kernel that was loaded is among those of `--kernels`. Check its spelling.".into()),
            (Some(Exit::Code(0)), _) => results.is_clean = results.problems.is_empty(),
            (Some(Exit::Code(code)), _) => {
                results.add_problem(format!("The program exited with status {code}, with no {sought} to explain it."))
            }
            (Some(Exit::Signal(number)), _) => {
                results.add_problem(format!("The program was ended by {}, with no {sought}.", signal_name(number)))
            }
        }
    }
}
