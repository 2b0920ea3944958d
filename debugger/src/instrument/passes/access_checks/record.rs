//! Reading what has made an access check trap.

use std::ops::Range;

use cudap_checks::Violation;
use cudap_ptx::analysis::Object;

use super::layout::{self, READS, REPORT_BIT, SHARED, WRITES};
use super::plan::CheckPlan;
use crate::backend::{Code, Gpu, GpuError};
use crate::ids::{Address, LaneId, Register, Space};
use crate::image::{Direction, integer_at};

/// An access that a check has trapped before.
pub(crate) struct AccessRecord {
    /// Its generic address.
    pub address: u64,
    /// How many bytes.
    pub size: u32,
    /// What it is to do.
    pub direction: Direction,
    /// Whether it is to shared memory.
    pub is_shared: bool,
    /// The object that its address comes from, and the generic addresses of that.
    pub object: Option<(Object, Range<u64>)>,
    /// The kernel's parameter that its address comes from.
    pub origin: Option<u64>,
    /// If it is no access, but another check's report: what that has found.
    pub violation: Option<Violation>,
    /// Its site.
    pub site: u32,
    /// Whether the site stands for one line of the user's, and is not in a function that others call too.
    pub is_one_place: bool,
    /// The number of its launch, plus 1.
    pub(super) launch: u64,
}

impl AccessRecord {
    /// That of a thread which stands just past the `trap` of the routine.
    pub fn read(gpu: &dyn Gpu, thread: LaneId, trap: &Code, plan: &CheckPlan) -> Result<Self, GpuError> {
        let register = trap.symbols.trap_record_register(trap.at).ok_or(GpuError::Malformed)?;
        let (offset, mut bytes) = (gpu.register(thread, Register::General(register))?, [0; layout::RECORD_SIZE]);
        gpu.read(thread, Address { space: Space::Local, offset: offset.into() }, &mut bytes)?;
        Self::decode(&bytes, plan)
    }

    /// That which the routine has left on its stack as `bytes`.
    pub fn decode(bytes: &[u8], plan: &CheckPlan) -> Result<Self, GpuError> {
        let [address, start, extent, last, launch] = [0, 8, 16, 24, 32].map(|at| integer_at(bytes, at, 8).unwrap_or(0));
        let how = (last >> 32) as u32;
        let object =
            (extent >> layout::OBJECT_SHIFT).checked_sub(1).and_then(|number| plan.objects.get(number as usize));
        let site = how >> layout::SITE_SHIFT;
        let reported = || plan.reports.as_ref()?.violation(site, [address, start, extent]);
        Ok(Self {
            violation: (how & REPORT_BIT != 0).then(|| reported().ok_or(GpuError::Malformed)).transpose()?,
            address,
            size: last as u32,
            direction: match how & (READS | WRITES) {
                READS => Direction::Read,
                WRITES => Direction::Write,
                _ => Direction::Atomic,
            },
            is_shared: how & SHARED != 0,
            object: object
                .map(|object| (object.clone(), start..start.wrapping_add(extent % (1 << layout::OBJECT_SHIFT)))),
            origin: (extent >> layout::OBJECT_SHIFT == layout::ALLOCATION).then_some(start),
            site,
            is_one_place: *plan.sites.get(site as usize).ok_or(GpuError::Malformed)?,
            launch,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_names_its_object_and_its_site() {
        let (symbol, space) = ("tile".into(), cudap_ptx::StateSpace::Shared);
        let tile = Object { symbol, offset: 0, space, size: Some(64), slot_name: None };
        let plan = CheckPlan { objects: vec![tile.clone()], sites: vec![true, false], ..CheckPlan::default() };
        let decode = |site: u32| {
            let how = u64::from(site << layout::SITE_SHIFT | SHARED | READS | WRITES);
            let words = [1064, 1000, 1 << layout::OBJECT_SHIFT | 64, how << 32 | 4, 3];
            AccessRecord::decode(words.map(u64::to_le_bytes).as_flattened(), &plan)
        };
        let access = decode(1).unwrap();
        assert_eq!((access.address, access.size, access.direction), (1064, 4, Direction::Atomic));
        assert_eq!((access.object, access.is_shared, access.is_one_place), (Some((tile, 1000..1064)), true, false));
        assert_eq!(decode(2).err(), Some(GpuError::Malformed));
    }
}
