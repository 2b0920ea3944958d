//! The finding for a read of memory that nothing has written. The thread stops later, where it uses the value.

use std::path::PathBuf;

use cudap_checks::init::{Origin, UninitializedRead, Use};
use cudap_ptx::StateSpace;
use cudap_ptx::analysis::AccessKind;

use super::access::ReportedAccess;
use super::{Explanation, source};
use crate::backend::{Gpu, GpuThread, ThreadView};
use crate::diagnose::{CallSite, Finding, FindingKind, phrases};
use crate::ids::{Address, LaneMask, Space};
use crate::symbols::ThreadContext;
use crate::symbols::libraries::is_library_source;

fn effect(usage: Use) -> &'static str {
    match usage {
        Use::Branch => "The value decides a branch",
        Use::Address => "An address is made of the value",
        Use::Result => "A result that is computed from the value is stored",
        Use::Atomic => "An atomic operation works on the value",
    }
}

/// Gives `finding` the read, and returns a phrase for its memory.
fn add_read(gpu: &dyn Gpu, thread: &GpuThread, origin: &Origin, finding: &mut Finding) -> String {
    let (space, cure) = match origin.space {
        StateSpace::Shared => (
            Space::Shared,
            "Shared memory does not start as zeros. The block has to write it, and then pass a barrier.",
        ),
        StateSpace::Local => (Space::Local, "A thread's variables do not start as zeros."),
        _ => (Space::Global, "New memory does not start as zeros. Fill it first, for example with `cudaMemset`."),
    };
    finding.notes.push(cure.into());
    let generic = ThreadView { gpu, lane: thread.lane }.generic_pointer(Address { space, offset: origin.address });
    let access = |address| ReportedAccess { kind: AccessKind::Read, address, size: origin.size, variable: None };
    generic.map_or_else(|| format!("{} memory", space.name()), |address| access(address).add_to(gpu, thread, finding))
}

pub(super) fn explain(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, read: &UninitializedRead) -> Explanation {
    let UninitializedRead { usage, origin, computed_at } = read;
    let mut finding = Finding::stopped(gpu, FindingKind::UninitializedRead, thread, lanes);
    let (stop, place) = (finding.source().cloned(), finding.place());
    let line = origin.as_ref().and_then(|origin| origin.place.as_ref()).map(source);
    let is_librarys = |line: &Option<(PathBuf, u32)>| line.as_ref().is_some_and(|(path, _)| is_library_source(path));
    // Thrust's merges compare a key past their last, and ignore the outcome.
    if *usage == Use::Branch && is_librarys(&line) && is_librarys(&stop) {
        let place = place.unwrap_or_default();
        return Explanation::Warning(format!(
            "A library has compared a value that nothing has written, in {place}. Some do so by design, but check its input."
        ));
    }
    let line = line.filter(|(path, _)| !is_library_source(path)).or_else(|| computed_at.as_ref().map(source));
    finding.origin = line.filter(|line| Some(line) != stop.as_ref());
    let place = match &finding.origin {
        Some(line) => format!(" at {}", CallSite::place(line)),
        None => place.map(|place| format!(" in {place}")).unwrap_or_default(),
    };
    let used = stop.filter(|_| finding.origin.is_some()).map(|stop| format!(" at {}", CallSite::place(&stop)));
    finding.notes.push(format!("{}{}, where the thread has stopped.", effect(*usage), used.unwrap_or_default()));

    // Each lane has read other bytes, and only the first one's are named.
    let who = phrases::thread_set(gpu, &thread, 1);
    let what = match origin {
        Some(origin @ Origin { is_own: true, .. }) => format!("reads {}", add_read(gpu, &thread, origin, &mut finding)),
        Some(origin) => format!("uses what its block has read from {}", add_read(gpu, &thread, origin, &mut finding)),
        None => "uses a value from memory".into(),
    };
    finding.summary = format!("Uninitialised read{place}: {who} {what}, which nothing has written");
    Explanation::Finding(finding.into())
}
