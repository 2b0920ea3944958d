//! Naming the memory of an access that is within its bounds.

use cudap_ptx::analysis::{AccessKind, Object};

use crate::backend::{Gpu, GpuThread, ThreadView};
use crate::diagnose::{Allocation, BadAccess, Finding};
use crate::ids::{Address, Space};
use crate::image::Direction;
use crate::symbols::{ThreadContext, names};
use crate::text::grouped;

pub(super) fn direction(kind: AccessKind) -> Direction {
    match kind {
        AccessKind::Read => Direction::Read,
        AccessKind::Write => Direction::Write,
        AccessKind::Atomic => Direction::Atomic,
    }
}

/// An access that a check has reported.
pub(super) struct ReportedAccess<'a> {
    pub kind: AccessKind,
    /// Its generic address.
    pub address: u64,
    pub size: u64,
    /// The variable that the PTX shows it to be in.
    pub variable: Option<&'a Object>,
}

impl ReportedAccess<'_> {
    /// The symbol and the size of the variable at `address`. Optimised code has no symbols for shared memory.
    fn variable(&self, gpu: &dyn Gpu, thread: &GpuThread, address: Address) -> Option<(String, u64)> {
        if let Some(Object { symbol, size, .. }) = self.variable {
            return Some((symbol.clone(), size.unwrap_or(0)));
        }
        let kernel = gpu.kernel(thread.lane.warp.device, thread.grid)?;
        let mut all = match address.space {
            Space::Shared => kernel.symbols.cubin().shared_variables(),
            space if space.is_flat() => kernel.symbols.cubin().variables(),
            _ => return None,
        };
        all.retain(|(_, range)| range.contains(&address.offset));
        // Each kernel of a module has its own shared variables at the same addresses.
        all.pop().filter(|_| all.is_empty()).map(|(symbol, range)| (symbol, range.end - range.start))
    }

    /// Gives `finding` the access, with its variable or allocation. Returns a phrase for those, such as
    /// ``the shared variable `tile` ``.
    pub fn add_to(&self, gpu: &dyn Gpu, thread: &GpuThread, finding: &mut Finding) -> String {
        let generic = Address { space: Space::Generic, offset: self.address };
        let address = ThreadView { gpu, lane: thread.lane }.resolve(generic);
        let space = if address.space.is_flat() { Space::Global } else { address.space };
        let variable = self.variable(gpu, thread, address).map(|(symbol, size)| (names::unqualified(&symbol), size));
        let heap = gpu.heap().filter(|_| space == Space::Global && variable.is_none());
        let owner = heap.and_then(|heap| Some((heap, heap.owner(self.address, Some((gpu, thread)))?)));
        let near = match (&variable, &owner, space) {
            (Some((name, _)), _, Space::Global) => format!("the device variable `{name}`"),
            (Some((name, _)), ..) => format!("the {} variable `{name}`", space.name()),
            (_, Some((heap, record)), _) => {
                format!("byte {} of the {}", grouped(self.address - record.start), heap.describe(record))
            }
            _ => format!("{} memory at {:#x}", space.name(), address.offset),
        };
        (finding.variable, finding.allocation) = (variable, owner.map(|(heap, record)| Allocation::of(heap, &record)));
        let (direction, size) = (direction(self.kind), self.size as u32);
        finding.access = Some(BadAccess { direction, size, space, address: Some(generic), near: Some(near.clone()) });
        near
    }
}
