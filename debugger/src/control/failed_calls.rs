//! CUDA calls that fail: reporting them, or stopping at them.

use std::path::PathBuf;

use super::{Caveat, Debugger, Error, Event, OnApiError, Reason, Stop};
use crate::backend::live::{CallGroup, Failure};
use crate::diagnose::{self, Finding};
use crate::ids::{HostAddr, HostThreadId};
use crate::task::Task;
use crate::threads::HostFocus;

/// How many failed calls are examined, unless they are to stop. Each costs as much as a thousand launches.
const MAX_FAILURES: u32 = 200;

impl Debugger {
    /// Chooses what a failed call leads to, from now on.
    pub fn set_on_api_error(&mut self, action: OnApiError) {
        self.on_api_error = action;
        let Some(inferior) = self.target.alive(&self.phase) else { return };
        let watched = inferior.set_on_api_error(action).map_err(Error::from);
        self.recover(watched);
    }

    /// For a file whose copy of the runtime cannot be watched. Only those who stop at failed calls rely on seeing all.
    pub(super) fn note_hidden_runtime(&mut self, file: PathBuf) {
        if self.on_api_error == OnApiError::Stop && self.target.live().is_none() {
            self.coverage.warn_once(Caveat::HiddenRuntime(file), &mut self.events);
        }
    }

    /// Stops the program for a finding in a call of `thread`, unless it is stopped or has another reason to stop.
    pub(super) fn stop_in_call(
        &mut self,
        thread: HostThreadId,
        finding: &Finding,
        task: &dyn Task,
    ) -> Result<bool, Error> {
        let has_gpu_state = self.target.inferior().is_some_and(|inferior| inferior.has_gpu_state());
        if has_gpu_state && !self.is_unattended && self.inspect().stop().is_err() {
            self.connect(None, task)?;
        }
        if self.phase.has_ended() || self.inspect().stop().is_ok() || self.suspend_and_inspect()? {
            return Ok(false);
        }
        // The thread may be at the call's return address, which can be the start of the next line.
        let first = self.target.inferior().and_then(|inferior| {
            inferior.image.host.layout.take();
            inferior.frames(&thread.into(), 1).pop()
        });
        let line = first.and_then(|frame| {
            frame.call.module.as_ref().map(|it| it.file.line_at(it.in_file(HostAddr(frame.call.pc.0.wrapping_sub(1)))))
        });
        let host = Some(HostFocus { is_in_cuda: true, line: line.flatten(), ..thread.into() });
        self.report_stop(Stop { host, ..Stop::new(Reason::FailedCall(thread), None, "").with(vec![finding.clone()]) })
            .map(|()| true)
    }

    pub(super) fn serve_failure(
        &mut self,
        thread: HostThreadId,
        failure: &Failure,
        task: &dyn Task,
    ) -> Result<(), Error> {
        let finding = diagnose::failed_call(failure);
        if self.target.inferior().is_some_and(|inferior| inferior.image.reported.has_call(&finding))
            || self.on_api_error == OnApiError::Stop && self.stop_in_call(thread, &finding, task)?
        {
            return Ok(());
        }
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        if failure.may_be_handled() {
            inferior.image.failures.last_in_library = Some(finding.summary);
        } else if inferior.image.failures.is_new(&finding) {
            self.events.push_back(Event::Found(finding.into()));
        }
        inferior.image.failures.count += 1;
        if inferior.image.failures.count == MAX_FAILURES && self.on_api_error == OnApiError::Report {
            inferior.unwatch_calls(CallGroup::Failures)?;
            self.coverage.warn_once(Caveat::TooManyFailedCalls(MAX_FAILURES), &mut self.events);
        }
        Ok(())
    }
}
