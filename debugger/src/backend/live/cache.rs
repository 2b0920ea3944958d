//! What has been read of the warps since they last ran.
//!
//! A call that fetches all of a thread's registers costs no more than one that fetches a single one. So a thread is
//! asked once, and a second look across the GPU is free. At most this holds the GPU's register files: 34 MB.

use std::cell::RefCell;
use std::collections::HashMap;

use cuda_debugapi_sys::WarpResources;

use super::driver::Driver;
use crate::backend::{Bank, Captures};
use crate::ids::{DeviceId, GridId, LANES, LaneId, LaneMask, Space, WarpId};

#[derive(Default)]
struct WarpCache {
    resources: Option<WarpResources>,
    /// The general registers, lane by lane.
    registers: Vec<u32>,
    /// The lanes whose registers have been fetched.
    fetched: LaneMask,
}

#[derive(Default)]
pub(super) struct Cache {
    warps: RefCell<HashMap<WarpId, WarpCache>>,
    pub captures: Captures,
    /// Where the windows of each launch start. None if a look has not found one.
    pub windows: RefCell<HashMap<(DeviceId, GridId, Space), Option<u64>>>,
}

impl Cache {
    fn with<T>(&self, driver: &Driver, warp: WarpId, look: impl FnOnce(&mut WarpCache) -> T) -> T {
        let fresh = || WarpCache { resources: driver.resources(warp).ok().flatten(), ..WarpCache::default() };
        look(self.warps.borrow_mut().entry(warp).or_insert_with(fresh))
    }

    /// A warp's registers and shared memory, on drivers that report them.
    pub fn resources(&self, driver: &Driver, warp: WarpId) -> Option<WarpResources> {
        self.with(driver, warp, |known| known.resources)
    }

    /// A general register. None leaves it to a plain read.
    pub fn register(&self, driver: &Driver, thread: LaneId, number: u32) -> Option<u32> {
        self.with(driver, thread.warp, |known| {
            let count = known.resources?.numRegisters.min(255) as usize;
            known.registers.resize(count * LANES, 0);
            let own = known.registers.get_mut(thread.lane.0 as usize * count..)?.get_mut(..count)?;
            if !known.fetched.contains(thread.lane) {
                driver.registers(thread, Bank::General, 0, own).ok()?;
                known.fetched.0 |= 1 << thread.lane.0;
            }
            own.get(number as usize).copied()
        })
    }

    pub fn forget(&self, warp: WarpId) {
        self.warps.borrow_mut().remove(&warp);
    }
}
