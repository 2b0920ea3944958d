//! A suspended GPU with one warp, for evaluating expressions in code that a test has compiled.

use std::cell::Cell;

use bytes::Bytes;

use crate::backend::{Bank, Captures, DeviceInfo, Gpu, GpuError, Grid, Module, Modules, Snapshot, Warp};
use crate::ids::*;
use crate::inspect::GpuScope;
use crate::threads::{GpuFrame, stack};

/// Where the function that the warp is in has been loaded.
pub const CODE: u64 = 0x40_0000_0000;

type ReadGlobal<'a> = Box<dyn Fn(u64, &mut [u8]) -> Option<()> + 'a>;

/// It has no register but the stack pointer, and no stack. So a local variable has a value only from a capture.
pub struct FakeGpu<'a> {
    pub snapshot: Snapshot,
    pub memory: ReadGlobal<'a>,
    /// For each thread of the block, if any has a stack: a local address, and the bytes there.
    pub stacks: Vec<(u64, Vec<u8>)>,
    pub captures: Captures,
    pub stack_pointer: u32,
    pub register_reads: Cell<usize>,
    images: Vec<Bytes>,
    modules: Modules,
}

impl FakeGpu<'_> {
    /// It has loaded `images`, and `warp` stands at `at` in the first. Its launch has these two sizes.
    pub fn new(images: Vec<Bytes>, at: ImageAddr, warp: Warp, [grid_dim, block_dim]: [Dim3; 2]) -> Self {
        let modules: Modules =
            (0..images.len() as u64).map(ModuleId).map(|id| (id, Module::new(id, DeviceId(0), false))).collect();
        modules[&ModuleId(0)].place(at.section(), CodeAddr(CODE));
        let warp = Warp { pcs: [CodeAddr(CODE + at.offset()); LANES], ..warp };
        let grid =
            Grid { module: ModuleId(0), entry: CodeAddr(CODE), grid_dim, block_dim, cluster_dim: Dim3::default() };
        let grids = [((DeviceId(0), warp.grid), grid)].into();
        let snapshot = Snapshot { warps: [(warp.id, warp)].into(), grids, sm_faults: Vec::new() };
        let (stacks, captures, stack_pointer, register_reads) = Default::default();
        Self {
            snapshot,
            memory: Box::new(|_, _| None),
            stacks,
            captures,
            stack_pointer,
            register_reads,
            images,
            modules,
        }
    }

    pub fn warp(&mut self) -> &mut Warp {
        self.snapshot.warps.values_mut().next().unwrap()
    }

    /// The frames of its first thread.
    pub fn frames(&self) -> Vec<GpuFrame> {
        stack(self, self.snapshot.warps.values().next().unwrap().leader_id(), None).unwrap()
    }

    /// The innermost of those.
    pub fn scope(&self) -> GpuScope<'_> {
        let warp = self.snapshot.warps.values().next().unwrap();
        GpuScope::new(self, self.snapshot.thread(warp, warp.leader()), self.frames().into(), 0)
    }
}

impl Gpu for FakeGpu<'_> {
    fn devices(&self) -> &[DeviceInfo] {
        &[]
    }

    fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn modules(&self) -> &Modules {
        &self.modules
    }

    fn image(&self, module: ModuleId) -> Result<Bytes, GpuError> {
        Ok(self.images[module.0 as usize].clone())
    }

    fn registers(&self, _: LaneId, _: Bank) -> Result<Vec<u32>, GpuError> {
        self.register_reads.set(self.register_reads.get() + 1);
        Ok(vec![0, self.stack_pointer])
    }

    fn return_addresses(&self, _: LaneId) -> Result<Vec<CodeAddr>, GpuError> {
        Ok(Vec::new())
    }

    fn read(&self, thread: LaneId, address: Address, buffer: &mut [u8]) -> Result<(), GpuError> {
        let stack = self.stacks.get(thread.warp.slot.0 as usize * LANES + thread.lane.0 as usize);
        if let Some((start, bytes)) = stack.filter(|_| address.space == Space::Local) {
            buffer.copy_from_slice(&bytes[(address.offset - start) as usize..][..buffer.len()]);
            return Ok(());
        }
        let is_global = matches!(address.space, Space::Global | Space::Generic);
        is_global.then(|| (self.memory)(address.offset, buffer)).flatten().ok_or(GpuError::BadAddress(address))
    }

    fn write(&self, _: LaneId, address: Address, _: &[u8]) -> Result<(), GpuError> {
        Err(GpuError::Unwritable(address))
    }

    fn set_register(&self, _: LaneId, register: Register, _: u32) -> Result<(), GpuError> {
        Err(GpuError::NoRegister(register))
    }

    fn through_window(&self, _: LaneId, _: u64) -> Option<Address> {
        None
    }

    fn window(&self, _: LaneId, _: Space) -> Option<u64> {
        None
    }

    fn is_managed(&self, _: u64) -> bool {
        false
    }

    fn shared_size(&self, _: WarpId) -> Option<u64> {
        None
    }

    fn constant_bank(&self, _: DeviceId, _: GridId, _: u32) -> Option<u64> {
        None
    }

    fn captures(&self) -> Option<&Captures> {
        Some(&self.captures)
    }
}
