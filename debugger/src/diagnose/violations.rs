//! The memory checker's findings: accesses and copies that are out of bounds or follow a free, and invalid frees.

use std::ops::Range;

use cudap_agent::shared::{Record, Report, State};

use super::bad_launches::stale_tensor;
use super::bounds::IntendedObject;
use super::{Allocation, BadAccess, CallSite, Finding, FindingKind, launch_site, nearest, phrases};
use crate::backend::host::{HostFrame, called_function, own_call};
use crate::backend::live::AgentReport;
use crate::backend::{Gpu, GpuThread, Heap};
use crate::ids::{Address, LaneMask, Space};
use crate::image::Direction;
use crate::text::counted;
use crate::threads::FaultKind;

/// An invalid access that was caught before it happened.
pub struct MemoryViolation {
    /// Whether it would read, write or do both.
    pub direction: Direction,
    /// Its generic addresses.
    pub bytes: Range<u64>,
    /// What it was meant for.
    pub target: IntendedObject,
}

impl Allocation {
    pub(super) fn of(heap: &Heap, record: &Record) -> Self {
        // A stream-ordered free has not happened until its stream reaches it.
        let [made, freed] =
            [record.allocation_stack, if record.is_usable() { 0 } else { record.free_stack }].map(|stack| {
                Some(launch_site(&heap.stack(stack))).filter(|it| !it.is_empty()).unwrap_or_else(|| heap.forward(stack))
            });
        Self { start: record.start, size: record.size, kind: record.kind, tensor: heap.type_of(record), made, freed }
    }
}

impl MemoryViolation {
    /// The kind of its finding.
    pub fn kind(&self) -> FindingKind {
        match &self.target {
            IntendedObject::Allocation(record) if !record.is_usable() => FindingKind::UseAfterFree,
            IntendedObject::Nothing => FindingKind::Fault(FaultKind::IllegalAddress),
            _ => FindingKind::Fault(FaultKind::OutOfBounds),
        }
    }

    /// The address space that it was meant for.
    pub fn space(&self) -> Space {
        if let IntendedObject::Variable { space, .. } = self.target { space } else { Space::Global }
    }

    fn size(&self) -> u64 {
        self.bytes.end.wrapping_sub(self.bytes.start)
    }

    /// Where it lies, as `0 bytes past the end of the 4,000 bytes allocated at faults.cu:54`.
    fn describe_location(&self, heap: Option<&Heap>) -> Option<String> {
        let (range, what) = match &self.target {
            IntendedObject::Nothing => return None,
            IntendedObject::Allocation(record) => (record.start..record.end(), heap?.describe(record)),
            IntendedObject::Variable { name, space, range, is_dynamic } => {
                let noun = match (name, space) {
                    (Some(name), _) if *is_dynamic => format!("dynamic shared memory (`{name}`)"),
                    (Some(name), Space::Global) => format!("the device variable `{name}`"),
                    (Some(name), _) => format!("the {} variable `{name}`", space.name()),
                    (None, Space::Local) => "the function's local memory".into(),
                    (None, _) => "the block's shared memory".into(),
                };
                (range.clone(), format!("{} of {noun}", counted(range.end.wrapping_sub(range.start), "byte")))
            }
        };
        let (offset, room) = (self.bytes.start.wrapping_sub(range.start), range.end.wrapping_sub(range.start));
        Some(match offset.checked_sub(room) {
            _ if (offset as i64) < 0 => {
                format!("{} before the start of the {what}", phrases::bytes(offset.wrapping_neg()))
            }
            Some(past) => format!("{} past the end of the {what}", phrases::bytes(past)),
            None if self.size() > room - offset => {
                format!(
                    "the last {} of them past the end of the {what}",
                    crate::text::grouped(self.size() - (room - offset))
                )
            }
            None => format!("{} into the {what}", phrases::bytes(offset)),
        })
    }

    /// Completes a finding that already has its stack. `who` names the thread or the call that makes the access.
    fn explain(
        &self,
        heap: Option<&Heap>,
        who: &str,
        near: Option<String>,
        address: Address,
        finding: Finding,
    ) -> Finding {
        let title = match self.kind() {
            FindingKind::UseAfterFree => "Use after free",
            FindingKind::Fault(FaultKind::IllegalAddress) => "Illegal address",
            _ => "Out of bounds",
        };
        let verb = phrases::verb(self.direction, finding.lanes.count());
        let at = if let IntendedObject::Nothing = self.target {
            format!(" at {:#x}", address.offset)
        } else {
            String::new()
        };
        let place = finding.place().map(|place| format!(" in {place}")).unwrap_or_default();
        let beside = near.as_ref().map(|near| format!(", {near}")).unwrap_or_default();
        let size = self.size().try_into().unwrap_or(u32::MAX);
        Finding {
            summary: format!("{title}{place}: {who} {verb} {}{at}{beside}", counted(self.size(), "byte")),
            access: Some(BadAccess {
                direction: self.direction,
                size,
                space: self.space(),
                address: Some(address),
                near,
            }),
            allocation: if let IntendedObject::Allocation(record) = &self.target {
                heap.map(|heap| Allocation::of(heap, record))
            } else {
                None
            },
            variable: match &self.target {
                IntendedObject::Variable { name, range, .. } => {
                    name.clone().map(|name| (name, range.end.wrapping_sub(range.start)))
                }
                _ => None,
            },
            ..finding
        }
    }

    /// The finding for `thread`, which is the first of the offending `lanes` of its warp.
    pub(crate) fn in_kernel(&self, gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask) -> Finding {
        let address = Address { space: Space::Generic, offset: self.bytes.start };
        let near = self.describe_location(gpu.heap()).or_else(|| nearest::describe(gpu, &thread, address, None).1);
        let mut finding = Finding::stopped(gpu, self.kind(), thread, lanes);
        if let (IntendedObject::Allocation(meant), Some(heap)) = (&self.target, gpu.heap()) {
            let is_other = |it: &Record| it.start != meant.start && it.is_usable() && self.bytes.start < it.end();
            let hit = heap.owner(self.bytes.start, Some((gpu, &thread))).filter(is_other);
            finding.notes.extend(hit.map(|hit| format!("That is inside the {}.", heap.describe(&hit))));
        }
        self.explain(gpu.heap(), &phrases::thread_set(gpu, &thread, lanes.count()), near, address, finding)
    }
}

/// The finding for a call that the agent has reported. `frames` is the stack of that call.
pub(crate) fn bad_call(
    heap: &Heap,
    AgentReport { what, bytes, function }: AgentReport,
    frames: &[HostFrame],
) -> Finding {
    let (who, stack) = (called_function(frames).unwrap_or(function), launch_site(frames));
    let direction = match what {
        Report::Read => Direction::Read,
        Report::Write => Direction::Write,
        Report::StaleTensor if let Some(launch) = heap.bad_launch(bytes.start) => {
            return stale_tensor(heap, &launch, stack);
        }
        _ => return bad_free(heap, bytes.start, &who, stack),
    };
    let address = Address { space: Space::Global, offset: bytes.start };
    // The agent reports an in-bounds copy only if it follows the free in its stream.
    let seen = |record: &Record| match record.state {
        State::FreePending if bytes.end <= record.end() => Record { state: State::Quarantined, ..*record },
        _ => *record,
    };
    let target =
        heap.owner(bytes.start, None).map_or(IntendedObject::Nothing, |it| IntendedObject::Allocation(seen(&it)));
    let violation = MemoryViolation { direction, bytes, target };
    let finding = Finding { kind: violation.kind(), library_calls: own_call(&stack), stack, ..Finding::default() };
    violation.explain(Some(heap), &who, violation.describe_location(Some(heap)), address, finding)
}

fn bad_free(heap: &Heap, address: u64, who: &str, stack: Vec<CallSite>) -> Finding {
    let records = heap.records();
    let owner = records.owner(address);
    let (title, what) = match owner {
        Some(record) if record.start != address => {
            let offset = phrases::bytes(address - record.start);
            ("Invalid free", format!("{address:#x}, {offset} into the {}", heap.describe(record)))
        }
        Some(record) if record.state == State::Live => {
            ("Invalid free", format!("the {}, which another function has to free", heap.describe(record)))
        }
        Some(record) => ("Double free", format!("the {}", heap.describe(record))),
        None => ("Invalid free", format!("{address:#x}, which is no allocation of CUDA's")),
    };
    let allocation = owner.map(|record| Allocation::of(heap, record));
    let finding = Finding {
        kind: FindingKind::InvalidFree,
        library_calls: own_call(&stack),
        stack,
        allocation,
        ..Finding::default()
    };
    let place = finding.place().map(|place| format!(" in {place}")).unwrap_or_default();
    Finding { summary: format!("{title}{place}: {who} is given {what}"), ..finding }
}
