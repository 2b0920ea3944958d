//! The finding for an index that has landed in another allocation.

use cudap_agent::shared::Kind;
use cudap_checks::provenance::StrayAccess;

use super::Explanation;
use super::access::direction;
use crate::backend::{Gpu, GpuThread};
use crate::diagnose::{IntendedObject, MemoryViolation};
use crate::ids::LaneMask;

/// An access that is in no allocation is left to the memory checker. Mappings of virtual memory may be parts of one array.
pub(super) fn explain(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, access: &StrayAccess) -> Option<Explanation> {
    let heap = gpu.heap()?;
    let owner = |address| heap.owner(address, Some((gpu, &thread))).filter(|it| it.is_usable() && address < it.end());
    let (meant, hit) = (owner(access.origin)?, owner(access.address)?);
    (meant.start != hit.start && [meant.kind, hit.kind] != [Kind::Mapped; 2]).then_some(())?;
    let (direction, bytes) = (direction(access.kind), access.address..access.address.saturating_add(access.size));
    let mut finding =
        MemoryViolation { direction, bytes, target: IntendedObject::Allocation(meant) }.in_kernel(gpu, thread, lanes);
    finding.notes.push(format!("That is inside the {}.", heap.describe(&hit)));
    Some(Explanation::Finding(finding.into()))
}
