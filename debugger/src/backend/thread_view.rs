//! Reading and writing through one GPU thread.

use std::ops::Range;

use super::{Gpu, WINDOW};
use crate::ids::{Address, LaneId, Register, Space};
use crate::symbols::{Buffer, Symbols, ThreadContext, Unavailable, names};
use crate::text::counted;
use crate::value::Writer;

/// One thread of a [`Gpu`], as expressions read and write it.
#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    /// The GPU.
    pub gpu: &'a dyn Gpu,
    /// The thread.
    pub lane: LaneId,
}

impl ThreadContext for ThreadView<'_> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        Ok(self.gpu.register(self.lane, register)?)
    }

    fn register_bytes(&self, register: Register, bytes: Range<u64>) -> Result<u32, Unavailable> {
        let captured = self.gpu.captures().and_then(|captures| captures.register(None, self.lane, register, bytes));
        captured.map_or_else(|| self.register(register), Ok)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        let captured = self.gpu.captures().and_then(|captures| captures.read(None, self.lane, address, buffer));
        Ok(captured.map_or_else(|| self.gpu.read(self.lane, address, buffer), Ok)?)
    }

    fn resolve(&self, address: Address) -> Address {
        let Address { space: Space::Generic | Space::Global, offset } = address else { return address };
        let is_constant = || {
            let grid = self.gpu.snapshot().grid(self.gpu.snapshot().warps.get(&self.lane.warp)?)?;
            Some(self.gpu.modules().get(&grid.module)?.symbols(self.gpu).ok()?.cubin().has_constant_at(offset))
        };
        let space = match self.gpu.behind_window(self.lane, address) {
            Some(inside) => return inside,
            _ if self.gpu.is_managed(offset) => Space::Managed,
            _ if is_constant() == Some(true) => Space::Constant,
            _ => Space::Global,
        };
        Address { space, offset }
    }

    fn buffer_at(&self, address: Address) -> Option<Buffer> {
        let (at, heap) = Some(address.offset).filter(|_| address.space.is_flat()).zip(self.gpu.heap())?;
        let warp = self.gpu.snapshot().warps.get(&self.lane.warp);
        let thread = warp.map(|warp| self.gpu.snapshot().thread(warp, self.lane.lane));
        if let Some(buffer) = heap.buffer_at(at, thread.as_ref().map(|thread| (self.gpu, thread))) {
            return Some(buffer);
        }
        let grid = self.gpu.snapshot().grid(warp?)?;
        let variables = self.gpu.modules().get(&grid.module)?.symbols(self.gpu).ok()?.cubin().variables();
        // The compiler's own, such as strings, have a `$` or two underscores.
        let (name, range) = variables
            .into_iter()
            .find(|(name, range)| range.contains(&at) && !name.starts_with(['$']) && !name.starts_with("__"))?;
        let description = format!("{} of `{}`", counted(range.end - range.start, "byte"), names::qualified(&name));
        Some(Buffer { range, description })
    }

    fn class_of_virtual_table(&self, address: u64) -> Option<std::sync::Arc<crate::symbols::Type>> {
        let grid = self.gpu.snapshot().grid(self.gpu.snapshot().warps.get(&self.lane.warp)?)?;
        let symbols = self.gpu.modules().get(&grid.module)?.symbols(self.gpu).ok()?;
        // A class that has only virtual bases points at the end of its table.
        let table_in = |symbols: &Symbols| symbols.cubin().variable_at(address.wrapping_sub(1));
        let original = || self.gpu.original_of(&self.gpu.code_at(self.lane.warp.device, grid.entry)?);
        let (table, _) = table_in(symbols).or_else(|| table_in(&original()?.symbols))?;
        symbols.class_named(&names::class_of_virtual_table(&table)?)
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        // In a cluster each block has a part of the window of its own.
        let is_alone = || {
            self.gpu
                .snapshot()
                .warps
                .get(&self.lane.warp)
                .and_then(|warp| self.gpu.snapshot().grid(warp))
                .is_some_and(|grid| grid.cluster_dim.volume() <= 1)
        };
        let base = match address.space {
            Space::Parameter => None,
            Space::Shared if !is_alone() => None,
            Space::Shared | Space::Local => self.gpu.window(self.lane, address.space),
            _ => return Some(address.offset),
        };
        base.filter(|base| *base != 0 && base.is_multiple_of(WINDOW) && address.offset < WINDOW)?
            .checked_add(address.offset)
    }
}

impl Writer for ThreadView<'_> {
    fn set_register(&self, register: Register, value: u32) -> Result<(), Unavailable> {
        Ok(self.gpu.set_register(self.lane, register, value)?)
    }

    fn write(&self, address: Address, bytes: &[u8]) -> Result<(), Unavailable> {
        Ok(self.gpu.write(self.lane, address, bytes)?)
    }
}
