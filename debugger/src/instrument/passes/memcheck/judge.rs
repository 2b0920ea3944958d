//! Whether an access that has trapped is wrong.

use cudap_ptx::StateSpace;

use crate::backend::live::LiveGpu;
use crate::backend::{Gpu, GpuThread};
use crate::diagnose::{self, AccessVerdict, IntendedObject};
use crate::ids::Space;
use crate::instrument::passes::access_checks::{AccessRecord, source_name};
use crate::instrument::shared_memory::{reserved_shared, shared_offset};

fn space_of(space: StateSpace) -> Space {
    match space {
        StateSpace::Generic => Space::Generic,
        StateSpace::Global => Space::Global,
        StateSpace::Shared => Space::Shared,
        StateSpace::Local => Space::Local,
        StateSpace::Const => Space::Constant,
        StateSpace::Param => Space::Parameter,
    }
}

/// The check has had the bounds of an object or of shared memory already. Other memory is held against the agent's records.
pub fn judge(gpu: &LiveGpu, thread: &GpuThread, access: &AccessRecord) -> AccessVerdict {
    let bytes = access.address..access.address.saturating_add(access.size.into());
    AccessVerdict::Wrong(match (&access.object, gpu.heap()) {
        (Some((object, range)), _) => IntendedObject::Variable {
            name: source_name(object),
            space: space_of(object.space),
            range: range.clone(),
            is_dynamic: object.size.is_none(),
        },
        (None, _) if access.is_shared => {
            let window = bytes.start - shared_offset(bytes.start);
            let start = window + reserved_shared(gpu.devices().first().map_or(0, |device| device.arch));
            let end = (window + gpu.shared_size(thread.lane.warp).unwrap_or(0)).max(start);
            IntendedObject::Variable { name: None, space: Space::Shared, range: start..end, is_dynamic: false }
        }
        (None, Some(heap)) => return diagnose::judge(gpu, heap, thread, bytes, access.origin),
        (None, None) => return AccessVerdict::Unknown(0..u64::MAX),
    })
}
