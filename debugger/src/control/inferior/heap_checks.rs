//! The memory checker's findings on the host: bad copies, bad frees, damaged canaries, the NaNs of operations, and leaks.

use std::collections::{HashMap, HashSet};

use cudap_agent::shared::{BadLaunch, BadOutput, Class};

use super::Inferior;
use crate::backend::host::HostError;
use crate::backend::host::is_cuda;
use crate::backend::live::AgentReport;
use crate::diagnose::{self, Finding};
use crate::ids::HostThreadId;

impl Inferior {
    /// The finding for a call of `thread` that the agent has reported, unless one like it has been reported.
    pub(crate) fn bad_call(&mut self, thread: HostThreadId, report: AgentReport) -> Option<Finding> {
        let (heap, calls) = self.image.heap.as_ref().zip(self.image.calls.as_ref())?;
        let frames = calls.symbols.frames(&self.process, &calls.symbols.return_addresses(&self.process, thread));
        let finding = diagnose::bad_call(heap, report, &calls.symbols.with_python(&self.process, thread, frames));
        self.image.reported.calls.insert(format!("{:?}", finding.stack));
        self.image.reported.is_new(&finding).then_some(finding)
    }

    /// The findings for what the agent's own kernels have left in the mailbox since the last call.
    pub(crate) fn mailed_findings(&mut self) -> Vec<Finding> {
        let mut all = self.damaged_canaries();
        if let Some(agent) = &self.image.agent {
            let finding = |bad: BadOutput| (diagnose::bad_output(&agent.records, &bad), bad.inputs == Class::Infinite);
            all.extend(self.image.reported.new_outputs(agent.take_bad_outputs().into_iter().map(finding)));
        }
        all
    }

    /// The findings for the canaries that have been damaged since the last call. After one bad write, only a canary that was
    /// intact just before a launch counts: the same write may have run on through others.
    fn damaged_canaries(&mut self) -> Vec<Finding> {
        let (Some(agent), reported) = (&self.image.agent, &mut self.image.reported) else { return Vec::new() };
        let mut all = agent.take_damage();
        all.sort_by_key(|damage| damage.is_fresh == 0);
        let finding = |damage: BadLaunch| {
            let is_first = reported.writers.is_empty() && reported.damaged.is_empty();
            let is_new = reported.damaged.insert((damage.buffer.end(), damage.buffer.allocation_stack));
            let finding = (is_new && (is_first || damage.is_fresh != 0))
                .then(|| diagnose::damaged_canary(&agent.records, &damage))?;
            let is_known = finding.kernel.as_ref().is_some_and(|kernel| reported.writers.contains(kernel));
            (!is_known && reported.is_new(&finding)).then_some(finding)
        };
        all.into_iter().filter_map(finding).collect()
    }

    /// For a program that is about to run its destructors: what those try to free is no leak.
    pub(crate) fn watch_exit_frees(&mut self) -> Result<(), HostError> {
        let Some((heap, calls)) = self.image.heap.as_ref().zip(self.image.calls.as_mut()) else {
            return Ok(());
        };
        let stacks: HashSet<_> =
            heap.records().by_address.iter().filter(|it| it.is_usable()).map(|it| it.allocation_stack).collect();
        let callee = |stack| heap.stack(stack).iter().rfind(|frame| is_cuda(frame))?.library.clone();
        let runtimes: HashMap<_, _> = stacks.into_iter().filter_map(callee).map(|it| (it.path.clone(), it)).collect();
        runtimes.values().try_for_each(|runtime| calls.watch_exit_frees(&mut self.process, runtime))
    }

    /// The leaks of a program that has run all of its own code. After a fault it has had no chance to free anything.
    pub fn leaks(&self) -> Vec<Finding> {
        let both = self.image.heap.as_deref().zip(self.image.calls.as_ref()).filter(|_| !self.has_failed());
        both.map(|(heap, calls)| diagnose::leaks(heap, &calls.exit_frees)).unwrap_or_default()
    }
}
