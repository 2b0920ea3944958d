//! Detecting that a program uses CUDA graphs, whose kernels the driver launches without announcing them.

use cuda_calls::{Function, Tag, tagged};

use crate::backend::host::{HostError, Process};
use crate::ids::HostAddr;

/// Traps that wait for the first launch of a graph. Later ones cost nothing.
#[derive(Default)]
pub(crate) struct GraphWatch(Vec<HostAddr>);

impl GraphWatch {
    /// Starts to watch a program that has the driver mapped.
    pub fn arm(process: &mut Process) -> Result<Self, HostError> {
        let driver = super::find_driver(&process.libraries()).cloned();
        let symbols = tagged(Tag::LaunchesGraph).flat_map(Function::symbols);
        let traps: Vec<_> = symbols.filter_map(|name| driver.as_ref()?.symbol(&name)).collect();
        traps.iter().try_for_each(|at| process.set_trap(*at)).map(|()| Self(traps))
    }

    /// Whether the trap at `at` is one of these, in which case the watch is over.
    pub fn take(&mut self, process: &mut Process, at: HostAddr) -> Result<bool, HostError> {
        let is_ours = self.0.contains(&at);
        if is_ours {
            self.disarm(process)?;
        }
        Ok(is_ours)
    }

    pub fn disarm(&mut self, process: &mut Process) -> Result<(), HostError> {
        self.0.drain(..).try_for_each(|at| process.clear_trap(at))
    }
}
