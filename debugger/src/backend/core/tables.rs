//! A dump's tables, read into the model that the live GPU has too. Offsets are those of `cudacoredump.h`.

use std::collections::HashMap;

use cuda_debugapi_sys::Exception;

use super::sections::{Kind, Record, Row, Sections};
use super::{CoreDump, GridRows, WarpRows};
use crate::backend::{DeviceInfo, Gpu, Grid, Module, Modules, SmFault, Snapshot, Warp};
use crate::ids::{CodeAddr, DeviceId, Dim3, GridId, LANES, Lane, LaneMask, ModuleId, SmId, WarpId, WarpSlot};
use crate::image::MappedFile;

pub(super) fn lane_number(lane: &Record) -> Lane {
    Lane(lane.u32(16))
}

fn exception(code: u32) -> Option<Exception> {
    Some(Exception(code)).filter(|code| *code != Exception::NONE)
}

pub(super) fn read(sections: Sections, pages: &MappedFile) -> CoreDump {
    let (mut devices, mut snapshot, mut modules) = (Vec::new(), Snapshot::default(), Modules::new());
    let (mut images, mut warps, mut grids) = (HashMap::new(), HashMap::new(), HashMap::new());
    for row in sections.rows(Kind::DEVICES, Row::default()) {
        let device = DeviceId(row.u32(24));
        let arch = row.u32(56).saturating_mul(10).saturating_add(row.u32(60));
        devices.push(DeviceInfo { id: device, name: sections.string(row.u64(0)), arch, sms: row.u32(36) });

        let mut windows = HashMap::new();
        for context in sections.rows(Kind::CONTEXTS, row.row) {
            windows.insert(context.u64(0), (context.u64(8), context.u64(16)));
            for module in sections.rows(Kind::MODULES, context.row) {
                let id = ModuleId(module.u64(0));
                modules.insert(id, Module::new(id, device, false));
                images.insert(id, module.row);
            }
        }
        for grid in sections.rows(Kind::GRIDS, row.row) {
            let key = (device, GridId(grid.u64(0)));
            let (shared_window, local_window) = windows.get(&grid.u64(8)).copied().unwrap_or_default();
            grids.insert(key, GridRows { grid: grid.row, first_parameter: grid.u64(48), shared_window, local_window });
            let (module, entry) = (ModuleId(grid.u64(32)), CodeAddr(grid.u64(24)));
            snapshot.grids.insert(
                key,
                Grid { module, entry, grid_dim: grid.dim3(72), block_dim: grid.dim3(84), cluster_dim: grid.dim3(104) },
            );
        }
        for sm_row in sections.rows(Kind::SMS, row.row) {
            let sm = SmId(sm_row.u32(0));
            // The tables of lanes are spread through the whole file, and the kernel maps their neighbours with them.
            pages.release();
            for block in sections.rows(Kind::BLOCKS, sm_row.row) {
                let grid = GridId(block.u64(0));
                let shape = snapshot.grids.get(&(device, grid)).map(|grid| grid.block_dim).unwrap_or_default();
                for row in sections.rows(Kind::WARPS, block.row) {
                    let id = WarpId { device, sm, slot: WarpSlot(row.u32(8)) };
                    let warp = Warp { id, grid, block: block.dim3(8), ..read_warp(&sections, &row, shape) };
                    if warp.valid.count() > 0 {
                        warps.insert(id, WarpRows { warp: row.row, block: block.row, shared_size: row.u32(40).into() });
                        snapshot.warps.insert(id, warp);
                    }
                }
            }
            let unclaimed = |_: &Exception| snapshot.on_sm(device, sm).all(|warp| warp.exception.is_none());
            if let Some(exception) = exception(sm_row.u32(8)).filter(unclaimed) {
                let error_pc = (sm_row.u32(12) != 0).then(|| CodeAddr(sm_row.u64(16)));
                snapshot.sm_faults.push(SmFault { device, sm, exception, error_pc });
            }
        }
    }
    let mut dump = CoreDump { sections, devices, snapshot, modules, images, warps, grids };
    for key in Vec::from_iter(dump.snapshot.grids.keys().copied()) {
        if let Some(size) = (&dump as &dyn Gpu).true_grid_dim(key) {
            dump.snapshot.grids.entry(key).and_modify(|grid| grid.grid_dim = size);
        }
    }
    dump
}

fn read_warp(sections: &Sections, row: &Record, block_dim: Dim3) -> Warp {
    let mut warp = Warp {
        active: LaneMask(row.u32(16)),
        broken: row.u32(20) != 0,
        error_pc: (row.u32(24) != 0).then(|| CodeAddr(row.u64(0))),
        in_driver: LaneMask(row.u32(48)),
        ..Warp::default()
    };
    // The table lists live lanes only.
    for row in sections.rows(Kind::LANES, row.row).take(LANES).filter(|row| (lane_number(row).0 as usize) < LANES) {
        let Lane(lane) = lane_number(&row);
        warp.valid.0 |= 1 << lane;
        warp.pcs[lane as usize] = CodeAddr(row.u64(0));
        warp.first_thread = Dim3::from_linear(row.dim3(20).linear(block_dim).saturating_sub(lane.into()), block_dim);
        warp.exception = warp.exception.or(exception(row.u32(32)));
    }
    warp
}
