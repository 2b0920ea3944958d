//! A run that ends at its first finding, with the program stopped there for a user.

use std::io;
use std::os::fd::AsFd;

use cudap_debugger::backend::host::{StartMode, Streams};
use cudap_debugger::control::{OnApiError, Reason, Stop};
use nix::libc::SIGINT;

use super::Monitor;
use crate::batch::inputs::HangCheck;
use crate::{Config, Debuggee};

impl Monitor<'_> {
    /// `config` as a prompt needs it, if one may follow.
    pub(super) fn for_user(&self, mut config: Config) -> io::Result<Config> {
        if !self.reporter.is_attended() {
            return Ok(config);
        }
        if let Debuggee::Program(_, streams) = &mut config.debuggee
            && let Streams::Inherited { output, .. } = streams
        {
            *streams = Streams::sharing_terminal(output.as_fd())?;
        }
        (config.on_api_error, config.debugger.sources) = (OnApiError::Stop, self.reporter.source_map());
        let is_own = !matches!(self.job.process, Some((_, StartMode::Attached)));
        (config.debugger.is_unattended, config.debugger.techniques.device_conditions) = (false, is_own);
        Ok(config)
    }

    /// Whether the user is to get the program at `stop`. A signal that ends the job leaves no time for that.
    pub(super) fn is_for_user(&mut self, stop: &Stop) -> bool {
        let is_ending = matches!(self.hang_check, Some(HangCheck::Signal(number)) if number != SIGINT);
        let is_brkpt = matches!(stop.reason, Reason::Breakpoint(_));
        self.reporter.is_attended()
            && !is_ending
            && (is_brkpt || !stop.findings.iter().all(|it| (self.is_suppressed)(it)))
    }

    pub(super) fn hold(&mut self, stop: Stop) {
        stop.findings.into_iter().for_each(|finding| self.add(finding));
        (self.state.is_held, self.state.is_over) = (true, true);
    }
}
