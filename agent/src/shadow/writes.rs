//! The writes to global memory that no check sees, as the check for uninitialised reads learns of them.

use std::ops::Range;

use super::{shadows, users_of};
use crate::directory::is_enabled;
use crate::driver::{Context, Stream};
use crate::kernels::{Signature, Word};
use crate::shared::CHECK_INIT;
use crate::state::{Agent, agent};
use crate::unwritten::{EVERYTHING, Unwritten};

/// Changes the state of each context, for work that is about to go into `stream`, if that is known. A kernel that is already
/// in another stream may wait for that work, and so is shown the writes at once.
fn change(stream: Option<Stream>, work: impl Fn(Context, &mut Unwritten)) {
    if !is_enabled(CHECK_INIT) {
        return;
    }
    let is_in_use = {
        let Agent { allocations, contexts, .. } = &mut *agent();
        allocations.unwritten.iter_mut().for_each(|(context, state)| work(*context, state));
        contexts.all.iter().any(|context| !context.shadow_users.is_empty())
    };
    if is_in_use {
        let queue = stream.and_then(|stream| Some((stream.context().ok()?, stream)));
        for shadow in shadows() {
            let is_ordered = users_of(shadow.link.context)(&mut agent()).is_none_or(|users| users.precede(queue));
            (!is_ordered).then(|| shadow.enter(|parts| parts.init.mark_writes(shadow.link)));
        }
    }
}

/// For a copy or a fill. `source` is where the bytes come from, if they lie there as they will in the target.
pub fn copy(source: Option<u64>, target: &Range<u64>, stream: Stream) {
    change(Some(stream), |_, state| match source {
        Some(source) => state.copy(source, target),
        None => state.write(target),
    });
}

/// For work that may write anywhere.
pub fn anywhere(stream: Option<Stream>) {
    change(stream, |_, state| state.write(&EVERYTHING));
}

/// For a launch with checks in `own`, which may write to the memory of its peers.
pub(super) fn in_peers(own: Context) {
    if agent().allocations.unwritten.keys().any(|context| *context != own) {
        change(None, |context, state| _ = (context != own).then(|| state.write(&EVERYTHING)));
    }
}

/// For a kernel with no checks. Only PyTorch's own are known to write just to the tensors that they are given.
pub fn by_kernel(kernel: &Signature, words: impl Iterator<Item = Word>, stream: Stream) {
    if !is_enabled(CHECK_INIT) || !kernel.is_pytorchs() {
        return anywhere(Some(stream));
    }
    let given: Vec<_> = {
        let agent = agent();
        let owner = |at| agent.tensors.owner(at).or_else(|| agent.allocations.owner(at).map(|block| block.record));
        let span = agent.allocations.span();
        words.filter(|word| span.contains(&word.value)).filter_map(|word| owner(word.value)).collect()
    };
    change(Some(stream), |_, state| given.iter().for_each(|buffer| state.write(&buffer.range())));
}

/// For the launch of a graph, which may have any of the copies and fills that have been put in graphs.
pub fn by_graph(stream: Stream) {
    let targets: Vec<_> = agent().graphs.targets.iter().collect();
    change(Some(stream), |_, state| targets.iter().for_each(|target| state.write(target)));
}

/// For the allocation at `address`, which another process or device may write to from now on.
pub fn by_others(address: u64) {
    let shared = agent().allocations.share(address);
    change(None, |_, state| shared.iter().for_each(|range| state.release(range)));
}
