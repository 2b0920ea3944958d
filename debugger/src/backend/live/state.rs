//! Keeping the snapshot current, with one bulk read for each GPU at each stop.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use cuda_debugapi_sys::{self as sys, Exception, Response};

use super::{LiveGpu, device_info};
use crate::backend::{Gpu, GpuError, Grid, SmFault};
use crate::ids::{CodeAddr, DeviceId, ModuleId, WarpId};

/// The buffer for one GPU's answers.
pub(super) struct Reader {
    sizes: sys::DeviceInfoSizes,
    buffer: Vec<u8>,
}

impl LiveGpu {
    /// Reads every GPU. The driver gives a full answer only once for each suspension: a second one has no warps.
    pub(super) fn read_all(&mut self, kind: Response) -> Result<(), GpuError> {
        for device in self.devices_in_use() {
            self.read_device(device, kind)?;
        }
        self.trapped.clear();
        let all: Vec<_> = self.snapshot.warps.keys().copied().collect();
        self.note_stops(&all, None);
        Ok(())
    }

    /// Reads what changed, after only `moved` have run. That costs next to nothing even on a full GPU.
    pub(super) fn read_moved(
        &mut self,
        device: DeviceId,
        moved: &[WarpId],
        until: Option<CodeAddr>,
    ) -> Result<(), GpuError> {
        moved.iter().for_each(|warp| *self.moves.entry(*warp).or_default() += 1);
        // The driver clears the mark of every warp that it did not run, though they are still at their breakpoints.
        let kept = |warp: &&crate::backend::Warp| warp.broken && !moved.contains(&warp.id);
        let sms: BTreeSet<_> = moved.iter().map(|warp| warp.sm).collect();
        let near = sms.iter().flat_map(|sm| self.snapshot.on_sm(device, *sm));
        let still_broken: Vec<_> = near.filter(kept).map(|warp| warp.id).collect();
        self.read_device(device, Response::UPDATE)?;
        for id in still_broken {
            self.snapshot.warps.entry(id).and_modify(|warp| warp.broken = true);
        }
        self.note_stops(moved, until);
        Ok(())
    }

    /// Notes what stopped each of the warps that ran: a planted breakpoint, the target of their resume, or neither.
    fn note_stops(&mut self, moved: &[WarpId], until: Option<CodeAddr>) {
        for id in moved {
            self.trapped.remove(id);
            let Some(warp) = self.snapshot.warps.get_mut(id) else { continue };
            let planted = warp.broken && self.planted.contains_key(&(id.device, warp.active_pc()));
            warp.at_breakpoint = planted || warp.broken && Some(warp.active_pc()) == until;
            (warp.released, warp.counted) = Default::default();
            self.trapped.extend(planted.then_some(*id));
        }
    }

    fn read_device(&mut self, device: DeviceId, kind: Response) -> Result<(), GpuError> {
        self.cache = Default::default();
        let reader = match self.readers.entry(device) {
            Entry::Occupied(reader) => reader.into_mut(),
            Entry::Vacant(room) => {
                let sizes = self.driver.info_sizes(device)?;
                room.insert(Reader { sizes, buffer: vec![0; sizes.requiredBufferSize as usize] })
            }
        };
        let sms = self.devices.iter().find(|info| info.id == device).ok_or(GpuError::Malformed)?.sms;
        let answer = self.driver.info(device, kind, &mut reader.buffer)?;
        let snapshot = &mut self.snapshot;
        let faulted =
            device_info::apply(answer, &reader.sizes, (device, sms), &mut snapshot.warps).ok_or(GpuError::Malformed)?;

        snapshot.sm_faults.retain(|fault| fault.device != device);
        for sm in faulted {
            if snapshot.on_sm(device, sm).all(|warp| warp.exception.is_none()) {
                let (exception, error_pc) = self.driver.sm_exception(device, sm).unwrap_or((Exception(u32::MAX), None));
                snapshot.sm_faults.extend((exception != Exception::NONE).then_some(SmFault {
                    device,
                    sm,
                    exception,
                    error_pc,
                }));
            }
        }
        if kind == Response::FULL {
            // That answer leaves out an SM whose last warp has exited. Its record of a trap or an assert is not a new
            // fault.
            for sm in self.driver.faulted_sms(device, sms).unwrap_or_default() {
                let is_reported = snapshot.on_sm(device, sm).next().is_some()
                    || snapshot.sm_faults.iter().any(|it| (it.device, it.sm) == (device, sm));
                let found = (!is_reported).then(|| self.driver.sm_exception(device, sm).ok()).flatten();
                let is_real = |(code, _): &(Exception, _)| {
                    ![Exception::NONE, Exception::WARP_ASSERT, Exception(u32::MAX)].contains(code)
                };
                snapshot.sm_faults.extend(found.filter(is_real).map(|(exception, error_pc)| SmFault {
                    device,
                    sm,
                    exception,
                    error_pc,
                }));
            }
            self.read_grids(device)?;
        }
        Ok(())
    }

    /// Adds the grids that are new on a GPU.
    fn read_grids(&mut self, device: DeviceId) -> Result<(), GpuError> {
        let resident = self.snapshot.warps.values().filter(|warp| warp.id.device == device).map(|warp| warp.grid);
        for key in BTreeSet::from_iter(resident).into_iter().map(|grid| (device, grid)) {
            if let Entry::Vacant(room) = self.snapshot.grids.entry(key) {
                let info = self.driver.grid(device, key.1)?;
                room.insert(Grid {
                    module: ModuleId(info.module),
                    entry: CodeAddr(info.functionEntry),
                    grid_dim: info.gridDim.into(),
                    block_dim: info.blockDim.into(),
                    cluster_dim: info.clusterDim.into(),
                });
                if let Some(size) = (self as &dyn Gpu).true_grid_dim(key) {
                    self.snapshot.grids.entry(key).and_modify(|grid| grid.grid_dim = size);
                }
            }
        }
        Ok(())
    }
}
