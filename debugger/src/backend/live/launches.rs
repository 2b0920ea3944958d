//! Knowing whether a kernel has been launched again.
//!
//! A launch that waits in a stream cannot be asked for, so it has to be announced. That doubles its cost. So only
//! the first launches after each stop are announced, and after those nothing is known until the next stop.

use std::collections::{HashMap, VecDeque};

use super::LiveGpu;
use super::driver::Driver;
use crate::backend::{Gpu, GpuError};
use crate::ids::{CodeAddr, DeviceId, GridId};

/// How many launches are announced after each stop. They cost about 15 ms in all.
const ANNOUNCED: u32 = 256;
/// From this release on NVIDIA no longer promises that each launch is announced.
const MAY_MISS_LAUNCHES: (u32, u32) = (13, 4);

#[derive(Default)]
pub(super) struct Launches {
    /// The newest launch of each kernel, by its first instruction, for as long as none has been missed.
    newest: HashMap<(DeviceId, CodeAddr), GridId>,
    /// The last launches that were announced, newest first.
    recent: VecDeque<(DeviceId, GridId)>,
    left: u32,
    /// The newest launch that was running when the debugger attached.
    at_attach: Option<(DeviceId, GridId)>,
    /// Whether kernels are launched in a way that is never announced.
    has_unannounced: bool,
    /// Whether announcements are turned off for good.
    is_off: bool,
}

impl Launches {
    pub fn new(driver: &Driver) -> Result<Self, GpuError> {
        let mut launches = Self { has_unannounced: driver.offered().release >= MAY_MISS_LAUNCHES, ..Self::default() };
        driver.announce_launches(false)?;
        launches.renew(driver).map(|()| launches)
    }

    fn renew(&mut self, driver: &Driver) -> Result<(), GpuError> {
        // With an older driver every event costs a look at the whole GPU.
        if !self.is_off && driver.announces_stops() && std::mem::replace(&mut self.left, ANNOUNCED) == 0 {
            driver.announce_launches(true)?;
        }
        Ok(())
    }

    pub fn note_attached(&mut self) {
        self.at_attach = self.recent.iter().max().copied();
    }

    pub fn note(&mut self, driver: &Driver, kernel: (DeviceId, CodeAddr), grid: GridId) -> Result<(), GpuError> {
        self.recent.push_front((kernel.0, grid));
        self.recent.truncate(4 * ANNOUNCED as usize);
        self.left = self.left.saturating_sub(1);
        if self.left > 0 {
            self.newest.insert(kernel, grid);
            return Ok(());
        }
        self.newest.clear();
        driver.announce_launches(false)
    }
}

impl LiveGpu {
    /// Has the next launches announced, since the user may ask to run past one.
    pub(crate) fn watch_launches(&mut self) -> Result<(), GpuError> {
        self.launches.renew(&self.driver)
    }

    /// For a suspended GPU: whether a kernel from before the attach keeps later ones from starting. It says so only once.
    pub(crate) fn holds_back_launches(&mut self) -> bool {
        let newest = self.launches.recent.front().copied();
        let is_running = self.launches.at_attach.is_some_and(|old| self.snapshot().grids.contains_key(&old));
        self.launches.at_attach.take_if(|old| is_running && newest > Some(*old)).is_some()
    }

    /// Has no more launches announced.
    pub(crate) fn ignore_launches(&mut self) -> Result<(), GpuError> {
        self.launches = Launches { is_off: true, ..Launches::default() };
        self.driver.announce_launches(false)
    }

    /// Notes that the program has begun to launch graphs.
    pub(crate) fn expect_graphs(&mut self) {
        self.launches.has_unannounced = true;
    }

    /// Whether a launch is known to have been announced. It is then no graph's, and its id does not come again.
    pub(crate) fn was_announced(&self, device: DeviceId, grid: GridId) -> bool {
        !self.launches.has_unannounced && self.launches.recent.contains(&(device, grid))
    }

    /// Whether it is certain that no launch of the kernel at `entry` has come after `grid`.
    pub(crate) fn is_newest_launch(&self, device: DeviceId, entry: CodeAddr, grid: GridId) -> bool {
        !self.launches.has_unannounced && self.launches.newest.get(&(device, entry)) == Some(&grid)
    }
}
