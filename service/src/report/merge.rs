//! Merging the reports of a program's descendants into its own.

use cudap_debugger::control::Child;

use super::finding::FindingRecord;
use super::format::{ProcessRecord, Report};

/// `known` is what the child's own report says of it.
fn identity(child: &Child, known: Option<ProcessRecord>) -> ProcessRecord {
    ProcessRecord {
        process: child.pid.0,
        program: child.program.clone(),
        rank: child.rank,
        ..known.unwrap_or_default()
    }
}

impl Report {
    /// Adds the reports of `children`, which come in the order in which they failed. Their findings go before this
    /// report's own, each with its child's rank: a launcher mostly fails because one of its ranks has.
    pub fn merge<'a>(
        self,
        children: impl IntoIterator<Item = (&'a Child, &'a Report)>,
        first_failure: Option<&Child>,
    ) -> Self {
        let (mut findings, mut processes, mut observations) = (Vec::new(), self.children, self.observations);
        for (child, report) in children {
            observations.extend(report.observations.iter().cloned());
            findings.extend(report.findings.iter().map(|it| FindingRecord { rank: child.rank, ..it.clone() }));
            let (coverage, exit_code) = (report.coverage.clone(), report.exit_code);
            let problems = report.problems.iter().map(|problem| problem.message.clone()).collect();
            processes.push(ProcessRecord { coverage, exit_code, problems, ..identity(child, report.process.clone()) });
        }
        findings.extend(self.findings);
        Self {
            children: processes,
            findings,
            first_failure: self.first_failure.or(first_failure.map(|child| identity(child, None))),
            observations,
            ..self
        }
        .with_collective_hangs()
    }

    /// The same report, with the hangs in collectives that follow from its observations. Those are its last findings.
    pub(crate) fn with_collective_hangs(mut self) -> Self {
        self.findings.retain(|finding| finding.collective.is_none());
        self.findings.extend(super::collective_hangs(&self.observations));
        self
    }
}
