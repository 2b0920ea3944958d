//! The stops of host threads: making them, and queueing them until the program can stop.

use std::time::{Duration, Instant};

use super::Inferior;
use super::host::{FINDING_FRAMES, Unwinding};
use crate::backend::host::{HostError, Signalled, own_call, signal_name};
use crate::breakpoints::{Breakpoints, HostHit};
use crate::control::step::HostStep;
use crate::control::{Reason, Stop};
use crate::diagnose::{self, Finding, FindingKind};
use crate::ids::{HostAddr, HostThreadId};
use crate::symbols::{distinct_names, names};
use crate::threads::{CpuFrame, HostFocus};
use crate::value::{Radix, display};

/// How long other threads wait at breakpoints for a step to end. After that the step may be waiting for them.
const STEP_PRIORITY: Duration = Duration::from_secs(1);

impl Inferior {
    /// The stop for those of `hits` whose rules hold.
    pub(crate) fn evaluate_hits(
        &self,
        breakpoints: &Breakpoints,
        thread: HostThreadId,
        hits: &[HostHit],
        what: &str,
    ) -> Option<Stop> {
        let focus = |hit: &HostHit| HostFocus {
            thread,
            depth: Some(hit.depth),
            line: hit.line.clone(),
            is_in_cuda: hit.api.is_some(),
            api: hit.api.clone(),
            has_unwound: false,
        };
        let verdicts = hits.iter().map(|hit| (hit, breakpoints.test_on_host(hit.id, &|| self.scope(&focus(hit)))));
        let due: Vec<_> = verdicts.filter(|(_, verdict)| *verdict != Ok(false)).collect();
        let (first, _) = due.iter().min_by_key(|(hit, _)| hit.depth)?;
        let stop = Stop::on_host(Reason::Breakpoint(due.iter().map(|(hit, _)| hit.id).collect()), focus(first), what);
        Some(Stop {
            problem: due.iter().find_map(|(_, verdict)| verdict.as_ref().err()).map(ToString::to_string),
            ..stop
        })
    }

    fn finding(&self, focus: &HostFocus, kind: FindingKind, what: &str) -> Finding {
        let (frames, view) = (self.frames_with_python(focus, FINDING_FRAMES), self.view(focus.thread));
        let stack = diagnose::calls(&CpuFrame::outlines(&frames, &view));
        let own = frames.iter().take(stack.len()).position(CpuFrame::is_users).unwrap_or_else(|| own_call(&stack));
        let place = stack.get(own).map(|call| format!(" in {call}")).unwrap_or_default();
        let locals = |frame: &CpuFrame| {
            let all = frame.variables().unwrap_or_default();
            let names = distinct_names(all.iter().map(|it| (&*it.name, it.line, it.undeclared)));
            diagnose::shown(
                all.iter().zip(names).filter_map(|(one, (name, _))| Some((name, frame.value(&view, one)?))),
                &view,
            )
        };
        let callers = frames.iter().enumerate().take(stack.len()).skip(own + 1).filter(|(_, frame)| frame.is_users());
        let is_stack_truncated = stack.len() < frames.len() || CpuFrame::is_truncated(&frames);
        let depth = format!("The stack is more than {} calls deep. The outer ones are omitted.", stack.len());
        Finding {
            kind,
            notes: is_stack_truncated.then_some(depth).into_iter().collect(),
            summary: format!("{what}{place}, by host thread {}", focus.thread),
            library_calls: own,
            stack,
            locals: frames.get(own).map(locals).unwrap_or_default(),
            callers: diagnose::nearest_callers(callers.map(|(index, frame)| (index, locals(frame)))),
            ..Finding::default()
        }
    }

    /// The stop of a thread that is at the start of one of the C++ runtime's functions.
    pub(crate) fn exception_stop(&self, thread: HostThreadId, what: Unwinding) -> Stop {
        let (memory, [first, second, ..]) = (self.process.memory(), self.process.arguments(thread).unwrap_or_default());
        // A handler is given the last part of the exception's header, which has the type 80 bytes before that.
        let ty = match what {
            Unwinding::Throw => Some(second),
            Unwinding::Catch => memory.word(HostAddr(first.wrapping_sub(80))).ok(),
            Unwinding::Rethrow => None,
        };
        let name =
            ty.and_then(|ty| memory.c_string(HostAddr(memory.word(HostAddr(ty.wrapping_add(8))).ok()?), 1024).ok());
        let name = name.map(|name| names::type_name(String::from_utf8_lossy(&name).trim_start_matches('*')));
        let verb = match what {
            Unwinding::Throw => "thrown",
            Unwinding::Rethrow => "thrown again",
            Unwinding::Catch => "caught",
        };
        let what = format!(
            "{} is {verb}",
            name.map_or("An exception".into(), |name| format!("An exception of type `{name:.200}`"))
        );
        Stop::on_host(Reason::Thrown, thread.into(), "").with(vec![self.finding(
            &thread.into(),
            FindingKind::HostException,
            &what,
        )])
    }

    /// The stop of a thread that is about to get a signal.
    pub(crate) fn signal_stop(&self, thread: HostThreadId, signal: Signalled) -> Stop {
        let at = signal.address.map(|address| {
            let buffer = self.image.heap.as_ref().and_then(|heap| heap.buffer_at(address.0, None));
            let buffer = buffer.map(|it| format!(", among the GPU's {},", it.description));
            format!(" at {address}{}", buffer.unwrap_or_default())
        });
        let what = format!("{}{}", signal_name(signal.number), at.unwrap_or_default());
        let finding = self.finding(&thread.into(), FindingKind::HostSignal, &what);
        Stop::on_host(Reason::Signal(signal), thread.into(), "").with(vec![finding])
    }

    /// Queues the stop of a thread that has trapped, or with none lets it run on.
    pub(crate) fn queue_stop(&mut self, thread: HostThreadId, stop: Option<Stop>) -> Result<(), HostError> {
        match stop {
            Some(stop) => self.image.host.pending_stops.push_back(stop),
            None => self.process.release_from_breakpoint(thread)?,
        }
        Ok(())
    }

    /// For a resume: releases the thread that the last stop was for.
    pub(crate) fn release_stopped_thread(&mut self) -> Result<(), HostError> {
        self.image.host.stopped_thread.take().map_or(Ok(()), |thread| self.process.release_from_breakpoint(thread))
    }

    /// When the first of the queued stops is due. One at a breakpoint waits a while for another thread's step to end.
    pub(crate) fn queued_stop_deadline(&self) -> Option<Instant> {
        let until = |stop: &Stop| {
            let yields = |step: &&HostStep| stop.is_breakpoint() && stop.host_thread() != Some(step.thread);
            self.image.host.step.as_ref().filter(yields).map_or(self.began, |step| step.began + STEP_PRIORITY)
        };
        self.image.host.pending_stops.iter().map(until).min()
    }

    /// Takes the next stop that is due. Those whose thread or breakpoints have gone meanwhile are dropped.
    pub(crate) fn take_queued_stop(&mut self, breakpoints: &Breakpoints) -> Result<Option<Stop>, HostError> {
        while self.queued_stop_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            let host = &mut self.image.host;
            let urgent =
                host.pending_stops.iter().position(|stop| !stop.is_breakpoint()).filter(|_| host.step.is_some());
            let Some(mut stop) = host.pending_stops.remove(urgent.unwrap_or(0)) else { break };
            if stop.host_thread().is_some_and(|thread| !self.process.is_thread_alive(thread)) {
                continue;
            }
            if let Reason::Breakpoint(ids) = &mut stop.reason {
                ids.retain(|id| breakpoints.request(*id).is_some());
                if ids.is_empty() {
                    stop.host_thread().map(|thread| self.process.release_from_breakpoint(thread)).transpose()?;
                    continue;
                }
            }
            return Ok(Some(stop));
        }
        Ok(None)
    }

    /// For a stop at the start of a CUDA function: the call with its arguments.
    pub(crate) fn describe_api_call(&self, stop: &Stop) -> Option<String> {
        let scope = self.scope(stop.host.as_ref().filter(|focus| focus.api.is_some())?)?;
        let (function, arguments) = scope.call()?;
        let shown =
            arguments.iter().map(|(name, value)| format!("{name} = {}", display(value, &scope.view, Radix::Decimal)));
        Some(format!("About to call {function}({})", shown.collect::<Vec<_>>().join(", ")))
    }
}
