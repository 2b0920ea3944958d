//! The finding for a race.

use cudap_checks::race::{Cause, Race};

use super::access::{ReportedAccess, direction};
use super::{Explanation, source};
use crate::backend::{Gpu, GpuThread};
use crate::diagnose::{CallSite, Finding, FindingKind, OtherAccess, phrases};
use crate::ids::{Dim3, LaneMask};

const WARP_SIZE: u64 = 32;

/// What two threads have in common.
#[derive(Clone, Copy, PartialEq)]
enum Shared {
    Thread,
    Warp,
    Block,
    Grid,
}

/// What is missing between the accesses, and how to add it.
fn remedy(cause: Cause, shared: Shared) -> (&'static str, String) {
    let fence = if shared == Shared::Grid { "`__threadfence()`" } else { "`__threadfence_block()`" };
    match (cause, shared) {
        (Cause::NotReleased, _) => (
            "no fence after it",
            format!(
                "If a flag or a lock is to order them, the other thread needs {fence} between its access and setting that, or a release store. Otherwise they need a barrier."
            ),
        ),
        (Cause::NarrowFence, _) => {
            ("a fence only for its own block", format!("The other thread needs {fence}, or a release at the scope of the device."))
        }
        (Cause::NoFenceAfterLock, _) => {
            ("no fence after the lock is taken", format!("Put {fence} after the compare-and-swap that takes the lock."))
        }
        (Cause::NarrowAtomic, _) => {
            ("an atomic that is only for one block", "Use the atomic without `_block`, or with the scope of the device.".into())
        }
        (Cause::CopyInFlight, _) => (
            "no wait for that asynchronous copy",
            "The thread that issues a copy has to wait for it, and only then meet the others at a barrier.".into(),
        ),
        (_, Shared::Thread | Shared::Warp) => {
            ("no barrier between them", "Put `__syncwarp()` between them, or make both atomic.".into())
        }
        (_, Shared::Block) => ("no barrier between them", "Put `__syncthreads()` between them, or make both atomic.".into()),
        (Cause::NotAcquired, _) => (
            "nothing that waits for it",
            "The other thread makes a fence after its access, but this one reads no flag and takes no lock first.".into(),
        ),
        _ => (
            "nothing to order the two blocks",
            "Make both atomic, or put a grid's barrier or the end of a kernel between them. `__syncthreads()` orders only one block."
                .into(),
        ),
    }
}

pub(super) fn explain(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, race: &Race) -> Explanation {
    let Race { address, kind, size, variable, other, cause } = race;
    let mut finding = Finding::stopped(gpu, FindingKind::Race, thread, lanes);
    let place = finding.place().map(|place| format!(" in {place}")).unwrap_or_default();
    if *cause == Cause::WarpSynchronous {
        return Explanation::Warning(format!(
            "Volatile accesses{place} rely on the lanes of a warp running in step, which no GPU from sm_70 on promises. Put `__syncwarp()` between them."
        ));
    }
    let access = ReportedAccess { kind: *kind, address: *address, size: *size, variable: variable.as_ref() };
    let memory = access.add_to(gpu, &thread, &mut finding);

    let row = Dim3 { x: u32::MAX, y: 1, z: 1 };
    let (blocks, threads) = gpu.snapshot().grid_of(&thread).map_or((row, row), |grid| (grid.grid_dim, grid.block_dim));
    let (block, number) = (Dim3::from_linear(other.block.into(), blocks), u64::from(other.thread));
    let theirs = GpuThread { block, thread: Dim3::from_linear(number, threads), ..thread };
    let (shared, whose) = match thread.thread.linear(threads) {
        _ if block != thread.block => (Shared::Grid, phrases::block(gpu, &theirs)),
        own if own == number => (Shared::Thread, String::new()),
        own if own / WARP_SIZE == number / WARP_SIZE => (Shared::Warp, "the same warp".into()),
        _ => (Shared::Block, "the same block".into()),
    };
    let who =
        if shared == Shared::Thread { "it".into() } else { format!("{} of {whose}", phrases::thread(gpu, &theirs)) };
    let other = OtherAccess {
        direction: direction(other.kind),
        source: other.place.as_ref().map(source),
        block,
        thread: theirs.thread,
    };
    let (at, (missing, cure)) =
        (other.source.as_ref().map(|at| format!(" at {}", CallSite::place(at))), remedy(*cause, shared));
    finding.summary = format!(
        "Race{place}: {} {} {memory}, which {who} {}{}, with {missing}",
        phrases::thread_set(gpu, &thread, lanes.count()),
        phrases::verb(direction(*kind), lanes.count()),
        phrases::verb(other.direction, 1),
        at.unwrap_or_default(),
    );
    finding.notes.push(cure);
    Explanation::Finding(Finding { other: Some(other), ..finding }.into())
}
