//! One thread of the host, as expressions read and write it.

use std::sync::Arc;

use cudap_agent::shared::{Kind, State};

use super::host::{HostThread, Process, access_register};
use super::live::LiveGpu;
use super::{Gpu, GpuError, Heap};
use crate::ids::{Address, HostAddr, HostThreadId, LaneId, Register, Space};
use crate::symbols::host::HostLayout;
use crate::symbols::{Buffer, ThreadContext, Type, Unavailable};
use crate::value::Writer;

/// Lists the modules of a process, which is too slow to do for each view.
pub trait LoadedModules {
    /// The modules that are mapped now.
    fn layout(&self) -> HostLayout;
}

/// A stopped thread. Through its pointers it also sees the GPU's memory.
#[derive(Clone, Copy)]
pub struct HostView<'a> {
    /// Its process.
    pub process: &'a Process,
    /// The thread.
    pub thread: HostThreadId,
    /// The GPU, if the debugger is attached to it and it is suspended.
    pub gpu: Option<&'a LiveGpu>,
    /// The program's allocations, if they are recorded.
    pub heap: Option<&'a Heap>,
    /// The program's executable and libraries.
    pub modules: &'a dyn LoadedModules,
}

impl LoadedModules for HostLayout {
    fn layout(&self) -> HostLayout {
        self.clone()
    }
}

impl HostView<'_> {
    fn own(&self) -> HostThread<'_> {
        HostThread { process: self.process, thread: self.thread }
    }

    fn kind_at(&self, address: Address) -> Option<Kind> {
        let records = self.heap?.records();
        records.owner(address.offset).filter(|record| record.state != State::Released).map(|record| record.kind)
    }

    /// The GPU, and an address as it knows it, if that is not in the host's own memory. The host must not touch managed
    /// memory while a kernel is suspended: the page would have to move.
    fn on_gpu(&self, address: Address) -> Option<(&LiveGpu, Address)> {
        let is_gpus = |gpu: &&LiveGpu| {
            self.kind_at(address) == Some(Kind::Managed)
                || !self.process.memory().is_readable(HostAddr(address.offset)) && gpu.has_contexts()
        };
        self.gpu.filter(is_gpus).map(|gpu| (gpu, Address { space: Space::Global, ..address }))
    }
}

impl ThreadContext for HostView<'_> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        self.own().register(register)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        let is_read = match self.on_gpu(address) {
            Some((gpu, global)) => gpu.read(LaneId::default(), global, buffer).is_ok(),
            None => self.own().read(address, buffer).is_ok(),
        };
        match () {
            () if is_read => Ok(()),
            () if self.gpu.is_none() && self.kind_at(address).is_some() => {
                Err(Unavailable::Unreadable("it is on the GPU, which can be read only at a stop".into()))
            }
            () => Err(GpuError::BadAddress(address).into()),
        }
    }

    fn resolve(&self, address: Address) -> Address {
        let space = match self.kind_at(address) {
            Some(Kind::Managed) => Space::Managed,
            Some(Kind::Device | Kind::Pooled | Kind::Mapped) => Space::Global,
            _ if let Some((gpu, global)) = self.on_gpu(address).filter(|_| address.offset != 0) => {
                match gpu.read(LaneId::default(), global, &mut [0]) {
                    Ok(()) if gpu.is_managed(address.offset) => Space::Managed,
                    Ok(()) => Space::Global,
                    Err(_) => Space::Generic,
                }
            }
            _ => Space::Generic,
        };
        Address { space, ..address }
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        Some(address.offset)
    }

    fn buffer_at(&self, address: Address) -> Option<Buffer> {
        self.heap?.buffer_at(address.offset, None)
    }

    fn class_of_virtual_table(&self, address: u64) -> Option<Arc<Type>> {
        let layout = self.modules.layout();
        let (module, at) = layout.find(HostAddr(address))?;
        module.file.class_of_virtual_table(at)
    }
}

impl Writer for HostView<'_> {
    fn set_register(&self, register: Register, value: u32) -> Result<(), Unavailable> {
        access_register(self.thread, register, Some(value)).map(drop)
    }

    fn write(&self, address: Address, bytes: &[u8]) -> Result<(), Unavailable> {
        let (memory, at) = (self.process.memory(), HostAddr(address.offset));
        let is_written = match self.on_gpu(address) {
            Some((gpu, global)) => gpu.write(LaneId::default(), global, bytes).is_ok(),
            None if self.process.has_trap_in(at, bytes.len()) => {
                return Err(Unavailable::Unreadable("there is a breakpoint in those bytes. Remove it first".into()));
            }
            None => memory.is_readable(at) && memory.write(at, bytes).is_ok(),
        };
        if is_written { Ok(()) } else { Err(GpuError::Unwritable(address).into()) }
    }
}
