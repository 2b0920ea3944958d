//! Running past the breakpoints of one launch, without losing those of any other.
//!
//! Stopping for each hit and resuming would cost a stop for every wave of blocks. So the breakpoints of the kernel's
//! module are removed, and the first instruction of each of its kernels gets one instead, to detect when they are
//! needed again. The skipped kernel gets none for as long as it is certain that it has not been launched again.
//!
//! Where all those breakpoints are on probes, none is needed: the probes let this launch pass, and have any other wait.

use crate::backend::live::{self, LiveGpu};
use crate::backend::{Gpu, GpuThread, Grid, Warp};
use crate::ids::{DeviceId, GridId, ModuleId};

pub struct LaunchSkip {
    device: DeviceId,
    id: GridId,
    grid: Grid,
    /// Whether no other launch has run the same module's code.
    alone: bool,
    /// Whether a kernel of that module can launch others, for which the driver sends no event.
    launches_others: bool,
    /// Whether its first warp has trapped at the kernel's entry, or never will.
    has_begun: bool,
    /// The mailbox of its probes, if those do the skipping.
    mailbox: Option<u64>,
}

impl LaunchSkip {
    /// Starts to skip the launch of `thread`.
    pub fn new(gpu: &dyn Gpu, thread: &GpuThread, mailbox: Option<u64>) -> Option<Self> {
        let grid = *gpu.snapshot().grid_of(thread)?;
        let kernel = gpu.kernel(thread.lane.warp.device, thread.grid)?;
        let launches_others = kernel.symbols.cubin().launches_kernels();
        let mut launch_skip = Self {
            device: thread.lane.warp.device,
            id: thread.grid,
            grid,
            alone: true,
            launches_others,
            has_begun: false,
            mailbox,
        };
        launch_skip.note_other_launches(gpu);
        launch_skip.has_begun = launch_skip.first_at_entry(gpu).is_none_or(|warp| warp.broken);
        Some(launch_skip)
    }

    fn first_at_entry<'a>(&self, gpu: &'a dyn Gpu) -> Option<&'a Warp> {
        gpu.snapshot().of_grid(self.device, self.id).find(|warp| warp.is_first() && warp.active_pc() == self.grid.entry)
    }

    fn note_other_launches(&mut self, gpu: &dyn Gpu) {
        let others = gpu.snapshot().grids.iter().filter(|(key, _)| **key != (self.device, self.id));
        self.alone &= others.into_iter().all(|(_, grid)| grid.module != self.grid.module);
    }

    /// Updates it after the GPU has run. None once the launch has ended.
    pub(crate) fn review(mut self, gpu: &dyn Gpu) -> Option<Self> {
        self.note_other_launches(gpu);
        let is_at_start = self.first_at_entry(gpu).is_some_and(|warp| warp.broken);
        let is_replay = is_at_start && std::mem::replace(&mut self.has_begun, true);
        gpu.snapshot().of_grid(self.device, self.id).next().filter(|_| !is_replay).map(|_| self)
    }

    pub fn has(&self, warp: &Warp) -> bool {
        (warp.id.device, warp.grid) == (self.device, self.id)
    }

    /// Whether each wave of the launch's blocks has to be stopped, since another launch may be among them.
    pub(crate) fn is_slow(&self, gpu: &LiveGpu) -> bool {
        let is_newest = || gpu.is_newest_launch(self.device, self.grid.entry, self.id);
        self.mailbox.is_none() && (!self.alone || self.launches_others || !is_newest())
    }

    /// Its module, its id, and the mailbox for as long as the module has no breakpoints, if probes do the skipping.
    pub fn by_probes(&self) -> Option<(ModuleId, GridId, Option<u64>)> {
        self.mailbox.map(|mailbox| (self.grid.module, self.id, self.alone.then_some(mailbox)))
    }

    /// The instructions to stop at in place of the user's `sites`.
    pub fn sites(&self, gpu: &LiveGpu, mut sites: live::Breakpoints) -> live::Breakpoints {
        let module = gpu.modules().get(&self.grid.module).filter(|_| self.alone);
        let Some((module, symbols)) = module.and_then(|module| Some((module, module.symbols(gpu).ok()?))) else {
            return sites;
        };
        if sites.extract_if(.., |_, owner| *owner == module.id).count() > 0 && self.mailbox.is_none() {
            let kernels = symbols.cubin().functions().iter().filter(|function| function.is_kernel);
            let entries = kernels.filter_map(|kernel| module.address(kernel.range.start));
            let wanted = entries.filter(|entry| *entry != self.grid.entry || self.is_slow(gpu));
            sites.extend(wanted.map(|entry| ((self.device, entry), module.id)));
        }
        sites
    }
}
