//! Answering another cudap that asks where the program is. That changes nothing in this run's own results.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use cudap_debugger::control::{Event, Reason, Stop};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::SourceMap;

use super::Monitor;
use super::hang_check::{host_position, unchecked};
use super::snapshot::{host_snapshot, process_record};
use crate::batch::observation;
use crate::batch::query::Depth;
use crate::batch::results::{Occurrence, Results};
use crate::batch::workers::Stage;
use crate::report::ProcessRecord;

impl Monitor<'_> {
    /// The results so far, without those of the children, which have monitors of their own.
    fn own_results(&self) -> Results {
        Results {
            children: Vec::new(),
            observations: Vec::new(),
            withheld: None,
            verdict: None,
            ..self.results.clone()
        }
    }

    /// The same, with what the paused program shows.
    fn results_at(&mut self, stop: Stop) -> Results {
        let mut results = self.own_results();
        results.observations.extend(self.observe_at(&stop));
        results.process.iter_mut().for_each(|process| process.snapshot = self.snapshot());
        let occurrence = Occurrence { process: self.pid(), found_at: Some(SystemTime::now()), ..Occurrence::default() };
        let is_hung = !stop.findings.is_empty();
        stop.findings.into_iter().for_each(|finding| results.add(finding, occurrence.clone()));
        results.verdict = (!is_hung).then(|| self.present_state());
        results
    }

    /// Pauses the program for a moment. One that a signal has stopped stays so.
    fn look_at_program(&mut self) -> io::Result<Option<Results>> {
        let mut seen = None;
        // After a fault there is no kernel left to check.
        if !self.state.has_faulted && !self.session.inspect().is_suspended() && self.session.pause().is_ok() {
            while let Some(event) = self.session.next_event() {
                match event {
                    Event::Stopped(stop) if matches!(stop.reason, Reason::Pause) => {
                        seen = Some(self.results_at(*stop));
                        // It fails only if the program has been killed, which the next event says.
                        let _ = self.session.resume();
                    }
                    other => self.on_event(other)?,
                }
            }
        }
        Ok(seen.or_else(|| Some(self.own_results()).filter(Results::has_findings)))
    }

    /// For a program that someone has a prompt on, and so must neither be paused nor resumed.
    fn look_past_visitor(&mut self) -> Option<Results> {
        let (seen, mut results) = (self.session.observe()?, self.own_results());
        results.process.iter_mut().for_each(|process| process.snapshot = Some(host_snapshot(&seen.stack)));
        results.observations.extend(self.record(&seen));
        let position = host_position(&seen.stack);
        results.verdict =
            Some(Err(format!("It was not checked for a hang, since `cudap debug` has a prompt on it.{position}")));
        Some(results)
    }

    /// For a descendant that has not started CUDA. One that has is traced by a worker, which is asked instead.
    fn look_at_child(&mut self, pid: HostThreadId, depth: Depth) -> Option<Results> {
        let seen = self.session.observe_child(pid, depth != Depth::Memory)?;
        let (snapshot, position) = (host_snapshot(&seen.stack), host_position(&seen.stack));
        let process = ProcessRecord { snapshot: Some(snapshot), ..process_record(pid) };
        let mut results = Results { process: Some(process), ..Results::default() };
        results.observations.push(observation::record(pid, &seen, self.job.stall));
        results.verdict = Some(Err(unchecked(None, &position)));
        Some(results)
    }

    pub(super) fn answer(&mut self, pid: HostThreadId, depth: Depth, mut stream: UnixStream) -> io::Result<()> {
        let seen = match depth {
            _ if self.pid() != Some(pid) => self.look_at_child(pid, depth),
            Depth::Gpu if self.visitor.is_some() => self.look_past_visitor(),
            Depth::Gpu => self.look_at_program()?,
            _ => {
                let seen = if depth == Depth::Host { self.session.observe() } else { self.session.progress() };
                let known = if depth == Depth::Host { self.own_results() } else { Results::default() };
                seen.and_then(|it| self.record(&it)).map(|it| Results { observations: vec![it], ..known })
            }
        };
        if let Some(results) = seen {
            let sources = SourceMap::default();
            let update = results.worker_update(&|path| sources.local(path), Stage::Final);
            // The other side may have left.
            let _ = stream.write_all(&serde_json::to_vec(&update)?);
        }
        Ok(())
    }
}
