//! Choosing the buffers whose canaries go with a launch.
//!
//! A word of the parameters that the program has not set may be a stale pointer to a buffer which the launch has nothing to
//! do with. Its canary can be used only if that memory is sure to be the buffer's when the launch runs.

use super::Guarded;
use super::kernel::Entry;
use crate::kernels::Word;
use crate::shared::{Kind, Record};
use crate::state::{Agent, agent};

/// Whether another thread's launch is using the canary of the buffer at `address`. It may have yet to queue the writing of that.
fn is_held(agent: &Agent, address: u64) -> bool {
    agent.tensors.quarantine.held.iter().any(|buffer| buffer.owns(address))
}

impl Guarded {
    fn entry(&self, buffer: Record, was_written_here: bool) -> Option<Entry> {
        let is_fresh = !was_written_here || self.stream.is_per_thread();
        (buffer.extent > buffer.size).then_some(Entry { buffer, is_fresh: is_fresh.into(), writes: 0 })
    }

    /// A free of plain device memory waits for all kernels. Stream-ordered memory belongs to a buffer only in some streams.
    fn allocation(&self, agent: &mut Agent, word: &Word) -> Option<Entry> {
        let block = agent.allocations.owner(word.value).filter(|it| it.context == self.context && !self.is_captured)?;
        let buffer = block.record;
        let is_safe = buffer.kind == Kind::Device || buffer.kind == Kind::Pooled && word.points_to(&buffer);
        (is_safe && buffer.is_usable() && !buffer.has(Record::SEGMENT)).then_some(())?;
        agent.allocations.set_canary(buffer.start, self.stream);
        self.entry(buffer, block.canary == Some(self.stream) && !is_held(agent, word.value))
    }

    fn buffer(&self, agent: &mut Agent, word: &Word) -> Option<Entry> {
        let (graph_events, stream, is_held) =
            (agent.tensors.graph_events, Some(self.stream), is_held(agent, word.value));
        let Some((buffer, live)) = agent.tensors.owner_mut(word.value) else { return self.allocation(agent, word) };
        let is_given = word.points_to(&buffer);
        (live.context == self.context && (is_given || live.stream == stream)).then_some(())?;
        match live.pool {
            // Graphs reuse the memory of their pool unseen.
            Some(made_after) if made_after != graph_events || live.stream.is_none() => None,
            // The graph may outlive it, so it must not write there.
            None if self.is_captured => {
                self.entry(buffer, !is_held).filter(|it| is_given && live.canary.is_some() && it.is_fresh == 0)
            }
            _ => self.entry(buffer, std::mem::replace(&mut live.canary, stream) == stream && !is_held),
        }
    }

    /// Those that `words` point into. The allocator does not get any of them back until [`release`].
    pub(super) fn hold(&self, words: impl Iterator<Item = Word>) -> Vec<Entry> {
        let (agent, mut entries) = (&mut *agent(), Vec::<Entry>::new());
        let span = agent.allocations.span();
        for word in words.filter(|word| span.contains(&word.value)) {
            if !entries.iter().any(|known| known.buffer.owns(word.value)) {
                entries.extend(self.buffer(agent, &word));
            }
        }
        agent.tensors.quarantine.held.extend(entries.iter().map(|entry| entry.buffer));
        entries
    }
}

/// For buffers whose reading has been queued, or will be before any other work.
pub(super) fn release(entries: &[Entry]) {
    let held = &mut agent().tensors.quarantine.held;
    for entry in entries {
        held.iter().rposition(|buffer| buffer.start == entry.buffer.start).map(|index| held.swap_remove(index));
    }
}
